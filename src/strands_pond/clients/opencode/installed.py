"""The opencode on this machine: where it keeps things, which version it is, and which models it can use."""

import os
import re
import shutil
import subprocess
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

from ...errors import InvalidInputError
from ...log import codec
from ..shared.fields import Json, as_object, obj, objects, text
from ..shared.lines import read_whole

_SECONDS_TO_ANSWER = 60
_OFFLINE = {"OPENCODE_DISABLE_MODELS_FETCH": "1", "OPENCODE_DISABLE_AUTOUPDATE": "1", "npm_config_offline": "true"}
"""Asking it a question must not make it download anything."""
_FAVOURITES = ("gemini-3-pro", "big-pickle", "claude-sonnet-4", "gpt-5")
_SETTINGS = ("opencode.json", "opencode.jsonc", ".opencode/opencode.json", ".opencode/opencode.jsonc")


def data_folder() -> Path:
    return _folder("XDG_DATA_HOME", ".local/share")


def database() -> Path:
    return data_folder() / (os.environ.get("OPENCODE_DB") or "opencode.db")


def version() -> int | None:
    """1 or 2, by the files that it imports. None if there is no `opencode` that runs."""
    program = shutil.which("opencode")
    return _version_of(program, _changed(Path(program))) if program else None


def lacks(model: str, cwd: str) -> bool:
    """Whether it lists its models, and this `provider/model` is not among them."""
    listed = _models(cwd)
    return bool(listed) and model not in listed


def chosen_model(cwd: str) -> str | None:
    """The user's choice in opencode 1: the model in the settings, the latest used, or a configured provider's."""
    settings = _settings(cwd)
    if "/" in text(settings, "model"):
        return text(settings, "model")
    recent = (model for model in _recent_models() if not lacks(model, cwd))
    configured = [model for model in _models(cwd) if _provider(model) in obj(settings, "provider")]
    return next(recent, None) or _best(configured)


def any_model(cwd: str) -> str | None:
    """opencode lists its own free service for everyone, so a provider that the user has a key for comes first."""
    listed = _models(cwd)
    return _best([model for model in listed if _provider(model) != "opencode"] or listed)


def _provider(model: str) -> str:
    return model.partition("/")[0]


def _best(models: list[str]) -> str | None:
    """The one that opencode would start with, of the first provider's."""

    def rank(model: str) -> tuple[list[bool], bool, str]:
        return [family in model for family in _FAVOURITES], "latest" in model, model

    return max((model for model in models if _provider(model) == _provider(models[0])), key=rank, default=None)


def _settings(cwd: str) -> Json:
    with suppress(InvalidInputError):
        return as_object(codec.parse_input(_ask(cwd, "debug", "config")))
    return {}


def _folder(variable: str, usual: str) -> Path:
    return Path(os.environ.get(variable) or Path.home() / usual) / "opencode"


def _recent_models() -> list[str]:
    with suppress(OSError, InvalidInputError):
        state = as_object(read_whole(_folder("XDG_STATE_HOME", ".local/state") / "model.json"))
        return [f"{text(model, 'providerID')}/{text(model, 'modelID')}" for model in objects(state, "recent")]
    return []


def _models(cwd: str) -> list[str]:
    # Otherwise opencode 2 would leave a server running.
    listing = _ask(cwd, "models", *(["--standalone"] if version() == 2 else []))
    return [line for line in listing.decode(errors="replace").splitlines() if "/" in line]


@lru_cache
def _version_of(program: str, _changed_at: int) -> int | None:
    found = re.search(rb"(\d+)\.\d+\.\d+", _run(program, None, "--version"))
    return None if found is None else 2 if int(found[1]) >= 2 else 1


def _ask(cwd: str, *arguments: str) -> bytes:
    """It takes seconds to start, so an answer is remembered until the settings that bear on it change."""
    if not (program := shutil.which("opencode")):
        return b""
    own = [path for folder in (Path(cwd), *Path(cwd).parents) for name in _SETTINGS if _changed(path := folder / name)]
    shared = [*_folder("XDG_CONFIG_HOME", ".config").glob("*.json*"), data_folder() / "auth.json", Path(program)]
    changes = [f"{path} {_changed(path)}" for path in (*own, *shared)]
    state = codec.digest(*changes, str(_changed(Path(os.environ.get("OPENCODE_CONFIG", program)))), str(os.environ))
    return _remembered(state, program, cwd if own and os.path.isdir(cwd) else os.path.abspath(os.sep), *arguments)


@lru_cache(maxsize=8)
def _remembered(_state: str, program: str, cwd: str, *arguments: str) -> bytes:
    return _run(program, cwd, *arguments)


def _run(program: str, cwd: str | None, *arguments: str) -> bytes:
    """What it prints, or nothing if it fails. The session can still be written, as for another machine."""
    with suppress(OSError, subprocess.SubprocessError):
        return subprocess.check_output(
            [program, *arguments],
            cwd=cwd,
            env={**os.environ, **_OFFLINE, "PWD": cwd or ""},
            stdin=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            timeout=_SECONDS_TO_ANSWER,
        )
    return b""


def _changed(path: Path) -> int:
    with suppress(OSError, ValueError):
        return path.stat().st_mtime_ns
    return 0
