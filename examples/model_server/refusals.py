"""What the real APIs refuse."""

import re


def fault_in(conversation):
    """Why a real API would refuse this conversation, or None."""
    seen, awaited, previous = set(), set(), None
    for item in conversation:
        if item.kind in ("user", "assistant") and not item.text.strip():
            return "text must not be empty"
        if item.kind == "thinking" and not item.text:
            return "thinking has no signature"
        is_new_turn = item.kind == "user" or (item.kind in ("assistant", "call") and previous == "result")
        if awaited and is_new_turn:
            break
        if item.kind == "call":
            if not all(re.fullmatch(r"[A-Za-z0-9_-]{1,64}", name) for name in (item.call_id, item.text)):
                return f"bad tool id or name: {item.call_id!r}, {item.text!r}"
            if item.call_id in seen:
                return f"repeated tool id: {item.call_id}"
            seen.add(item.call_id)
            awaited.add(item.call_id)
        if item.kind == "result":
            if item.call_id not in awaited:
                return f"result without its call: {item.call_id}"
            awaited.remove(item.call_id)
        previous = previous if item.kind == "file" else item.kind
    return f"call without its result: {min(awaited)}" if awaited else None
