"""Commands for the user to run."""

import shlex


def in_folder(cwd: str, *commands: list[str]) -> str:
    return " && ".join(map(shlex.join, [["cd", cwd], *commands]))
