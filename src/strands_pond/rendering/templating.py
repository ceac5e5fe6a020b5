"""The Jinja environment that has the transcript's templates."""

from contextlib import suppress
from functools import lru_cache
from pathlib import Path, PureWindowsPath

import jinja2
from jinja2.bccache import Bucket

from ..clients import CLIENTS
from ..clients.shared.projects import project_key
from .files import is_image
from .turns import turns_of

_GREY = 7


class _CompiledTemplates(jinja2.FileSystemBytecodeCache):
    """Compiling takes longer than the rest of a short export. Jinja keeps the result in a private temporary folder."""

    def dump_bytecode(self, bucket: Bucket) -> None:
        # The folder may be full, or have been cleared away since the viewer started.
        with suppress(OSError):
            super().dump_bytecode(bucket)


def environment(folder: Path) -> jinja2.Environment:
    """For the templates in this folder."""
    templates = jinja2.Environment(
        loader=jinja2.FileSystemLoader([folder, Path(__file__).with_name("templates")]),
        autoescape=True,
        auto_reload=False,
        trim_blocks=True,
        lstrip_blocks=True,
        undefined=jinja2.StrictUndefined,
    )
    with suppress(OSError, RuntimeError):
        templates.bytecode_cache = _CompiledTemplates()
    templates.globals.update(project_label=project_label, turns_of=turns_of)
    templates.tests["image"] = is_image
    return templates


def source_colour(source: str) -> int:
    """Each known client has its own, and other sources share the last."""
    return next((number for number, client in enumerate(CLIENTS[:_GREY]) if client.source == source), _GREY)


@lru_cache(1000)
def project_label(project: str, cwd: str | None) -> str:
    """A project that is named for a folder goes by that folder's own name."""
    # This class takes either kind of slash.
    return (cwd and project_key(cwd) == project and PureWindowsPath(cwd).name) or project
