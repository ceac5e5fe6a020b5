"""Keeping an entry fit to send once text has been taken out of it."""

from ..shared.fields import Json, objects, text
from .entries import UNSENT


def mend(old: Json, new: Json, replacement: str) -> Json:
    if new.get("type") == "image" and new.get("data") == "":
        return {"type": "text", "text": replacement}
    # pi would send thinking that has no signature as if the model had said it.
    blocks, unchanged = objects(new, "content"), objects(old, "content")
    if stale := [block for block in blocks if block.get("type") == "thinking" and block not in unchanged]:
        unsent = [{"type": "thinking", "thinking": text(block, "thinking") or replacement} for block in stale]
        return {**new, "content": [b for b in blocks if b not in stale], UNSENT: objects(new, UNSENT) + unsent}
    return new
