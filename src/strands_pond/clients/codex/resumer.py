"""Resuming a session in Codex."""

from pathlib import Path

from ...errors import InvalidInputError
from ...log import MAIN, Record, View, clock, codec
from ...model import Message
from ..resumer import Resumer, Target
from ..shared.fields import IMAGE_TYPES, as_object, count, obj
from ..shared.ids import PLAIN, UUID
from ..shared.lines import has_lines
from ..shared.shell import in_folder
from .files import ARCHIVE, Catalogue, Ids, home_folder, ids_in, new_path, rollouts_in
from .lines import META, Line, line_in, parse
from .threads import Thread
from .writing import branched, converted


class CodexResumer(Resumer):
    name = "codex"
    file_types = IMAGE_TYPES
    id_form = UUID
    follows_folder = False
    # Its window is 272,000 tokens, and it compacts well before that is full.
    max_tokens = 120_000

    def write(self, turns: list[Message], target: Target) -> list[Record]:
        return converted(turns, target)

    def branch(self, view: View, before: Record | None, target: Target) -> list[Record]:
        return branched(Thread.of(view), before, target)

    def files(self, view: View, cwd: str, folder: Path | None) -> dict[Path, bytes]:
        """Each of the thread's rollouts, the current one first. None at all if one's id was not kept."""
        home, thread = folder or home_folder(), Thread.of(view)
        if not PLAIN.fullmatch(thread.id):
            raise InvalidInputError(f"{thread.id!r} is not an id that Codex can keep in a file name.")
        present, files = Catalogue(rollouts_in(home, thread.id)), {}
        for rollout in reversed(thread.rollouts):
            if not PLAIN.fullmatch(name := thread.name(rollout)):
                return {}
            started = clock.parse(rollout.started[0]) or clock.to_datetime(view.head.info.created_at)
            path = present.by_rollout.get(name) or new_path(home, Ids(thread.id, name), started)
            files[path] = b"".join(codec.to_line(record.body) for _, record in rollout.records)
        return files

    def is_complete(self, path: Path, content: bytes) -> bool:
        return has_lines(path, content, "payload")

    def needs_parent(self, view: View) -> bool:
        return any(line_in(record).base_id for record in view.entries(MAIN, stop=1))

    def can_load(self, own: dict[Path, bytes], inherited: dict[Path, bytes]) -> bool:
        if not own:
            return False
        current, *earlier = own
        # Codex refuses an archived thread, and keeps to the rollout that it last knew as a thread's current one.
        if current.parent.name == ARCHIVE or (not current.exists() and any(path.exists() for path in earlier)):
            return False
        files = own | inherited
        by_id = {ids_in(path.name).rollout: content for path, content in files.items()}
        if not all(_is_sound(content, by_id) for content in files.values()):
            return False
        return all(self.is_complete(path, files[path]) for path in (*earlier, *inherited) if path.exists())

    def next_step(self, target: Target, paths: list[Path], url: str) -> str:
        return in_folder(target.cwd, ["codex", "resume", target.session_id])


def _is_sound(content: bytes, by_id: dict[str, bytes]) -> bool:
    """Whether a rollout has a header of today's form, and any line that it goes on from is at the byte that it says."""
    header = _line_at(content, 0)
    if header.kind != META or header.is_bare:
        return False
    if not header.base_id:
        return True
    base = by_id.get(header.base_id, b"")
    if not (end := count(obj(header.payload, "history_base"), "end_byte_offset")):
        return bool(base)
    return (
        base[end - 1 : end] == b"\n" and _line_at(base, base.rfind(b"\n", 0, end - 1) + 1).ordinal == header.start - 1
    )


def _line_at(content: bytes, start: int) -> Line:
    return parse(as_object(codec.parse_json(content[start : content.index(b"\n", start)])))
