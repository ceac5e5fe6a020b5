"""The project that a session belongs to, unless the caller names one."""

import re
import unicodedata

DEFAULT_PROJECT = "default"

_LONGEST_KEY = 200
_FOLDER_KEY = re.compile(r"(-|[A-Za-z]--)[A-Za-z0-9-]*")


def is_folder_key(project: str) -> bool:
    """Whether a project is named for a working folder, rather than by a person."""
    return bool(_FOLDER_KEY.fullmatch(project))


def project_key(cwd: str) -> str:
    """Claude's name for a working folder, which is also the project of every coding session in it."""
    cwd = unicodedata.normalize("NFC", cwd)
    # One dash for an emoji, as the SDK has it when it loads a session. The CLI writes two, but looks in every folder.
    key = "".join(character if character.isascii() and character.isalnum() else "-" for character in cwd)
    if len(key) <= _LONGEST_KEY:
        return key
    checksum = 0
    for character in cwd:
        checksum = (checksum * 31 + ord(character)) % 2**32
    checksum, digits = min(checksum, 2**32 - checksum), ""
    while checksum:
        checksum, digit = divmod(checksum, 36)
        digits = "0123456789abcdefghijklmnopqrstuvwxyz"[digit] + digits
    return f"{key[:_LONGEST_KEY]}-{digits or 0}"
