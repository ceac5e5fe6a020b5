"""Everything in a handle's scope as one zip, for "export my data"."""

import json
import mimetypes
import re
import time
from collections.abc import Iterable
from functools import partial
from typing import IO
from zipfile import ZIP_DEFLATED, ZipFile, ZipInfo

from ... import clients
from ...log import LOOSE, View, all_records, codec
from ...model import Part
from ...stores.base import Listing
from ..scope import Scope
from .documents import Transcript, as_json_lines, as_markdown, messages_in

_UNSAFE = re.compile(r"[^A-Za-z0-9_.-]+")
_LONGEST_NAME = 60


def write_archive(scope: Scope, file: IO[bytes]) -> None:
    with ZipFile(file, "w", ZIP_DEFLATED, compresslevel=1) as archive:
        keys = [head.key for head in scope.store.heads(Listing(scope.project, hidden=True)) if not head.info.cleared]
        for key in keys:
            with scope.store.read(key) as view:
                if view:
                    _write_session(archive, view)


def _write_session(archive: ZipFile, view: View) -> None:
    project, session_id = view.head.key
    folder = _name(project) if session_id == LOOSE else f"{_name(project)}/sessions/{_name(session_id)}"
    for name, content in clients.of(view.head.format).exported_values(view):
        archive.writestr("/".join([folder, *map(_name, name.split("/"))]), content)
    if session_id == LOOSE:
        return
    session = view.head.session()
    archive.writestr(f"{folder}/session.json", json.dumps(dict(session), indent=2))
    if not clients.is_known(view.head.format):
        _stream(archive, f"{folder}/records", (record.body + b"\n" for record in all_records(view)))
        return
    _stream(archive, f"{folder}/transcript.md", as_markdown(Transcript(session, messages_in(view), _path_of)))
    everything = partial(messages_in, view, rewound=True)
    _stream(archive, f"{folder}/messages.jsonl", as_json_lines(Transcript(session, everything(), _path_of)))
    # A zip takes one member at a time, so the files have a pass of their own.
    written = set()
    for file in (file for message in everything() for part in message.parts for file in (part, *part.files)):
        if file.data and (path := _path_of(file)) not in written:
            written.add(path)
            archive.writestr(f"{folder}/{path}", file.data)


def _stream(archive: ZipFile, name: str, chunks: Iterable[bytes]) -> None:
    # Given only a name, `open` dates the member 1980.
    info = ZipInfo(name, time.localtime()[:6])
    info.compress_type, info.external_attr = archive.compression, 0o600 << 16
    info._compresslevel = archive.compresslevel  # type: ignore[attr-defined]  # it has a public name from Python 3.13
    with archive.open(info, "w", force_zip64=True) as member:
        member.writelines(chunks)


def _path_of(file: Part) -> str:
    extension = mimetypes.guess_extension(file.media_type) or ".bin"
    return f"attachments/{codec.digest(file.data or b'')[:16]}{extension}"


def _name(text: str) -> str:
    """A name that any system can unpack. One that had to be changed, or could clash by its case, gets a digest."""
    safe = _UNSAFE.sub("_", text).strip(".")[:_LONGEST_NAME]
    return text if safe and safe == text and text.lower() == text else f"{codec.digest(text)[:8]}~{safe}"
