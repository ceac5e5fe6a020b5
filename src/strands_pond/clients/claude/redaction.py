"""Keeping an entry fit to send once text has been taken out of it."""

from ..shared.fields import Json, obj, objects, text

UNSENT = "unsent_content"
"""Beside a message's content: thinking that was changed, and so no longer matches its signature."""


def mend(old: Json, new: Json, replacement: str) -> Json:
    source = obj(new, "source") if new.get("type") in ("image", "document") else {}
    if source.get("data") == "":
        return {"type": "text", "text": replacement}
    if "url" in source and source != obj(old, "source"):
        # No file is at what is left of its address.
        return {"type": "text", "text": text(source, "url") or replacement}
    blocks = objects(new, "content") if new.get("role") == "assistant" else []
    stale = [block for block in blocks if _is_signed(block) and block not in objects(old, "content")]
    if not stale:
        return new
    unsent = [{"type": "thinking", "thinking": text(block, "thinking") or replacement} for block in stale]
    content = [block for block in blocks if block not in stale]
    return {**new, "content": content, UNSENT: objects(new, UNSENT) + unsent}


def _is_signed(block: Json) -> bool:
    return block.get("type") in ("thinking", "redacted_thinking")
