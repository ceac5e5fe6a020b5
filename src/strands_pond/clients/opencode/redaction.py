"""Keeping a message fit to send once text has been taken out of it."""

import base64

from ...log import codec
from ..shared.fields import Json, objects, text
from .entries import created, fields_of, version_of
from .writing import is_written_here


def mend(new: Json, replacement: str) -> Json:
    if new.get("type") == "file" and _is_emptied(new, replacement):
        ids: Json = {name: new[name] for name in ("id", "sessionID", "messageID") if name in new}
        return {"type": "text", **ids, "text": replacement}
    if new.get("data") == "" and "mime" in new:
        # In opencode 2, a prompt's files are a list of their own.
        return {**new, "mime": "text/plain", "data": base64.b64encode(codec.to_bytes(replacement)).decode()}
    if new.get("type") == "reasoning":
        # Its signature is in there, and opencode sends no provider unsigned reasoning as if it were signed.
        return {name: value for name, value in new.items() if name not in ("metadata", "state", "native")}
    if "attachments" in new:
        # An attachment can only be a file.
        return {**new, "attachments": [file for file in objects(new, "attachments") if file.get("type") != "text"]}
    return new


def owner_of(holder: Json) -> str:
    """A message's time, which its copies keep in either version. A summary may repeat any message."""
    fields = fields_of(holder)
    role = fields.get("role" if version_of(holder) == 1 else "type")
    is_own = role in ("user", "assistant") and fields.get("summary") is not True and not is_written_here(holder)
    return str(created(holder) or "") if is_own else ""


def _is_emptied(file: Json, replacement: str) -> bool:
    return (text(file, "url") or text(file, "uri")) in ("", replacement)
