"""Mending tool calls in a window that was restored by counting messages, which can cut or miss half of a pair."""

from typing import Any

from ..clients.conversion.turns import NO_RESULT


def mend_pairs(messages: list[Any]) -> list[Any]:
    """The messages with each call answered next, and no result that answers nothing. The last may await its results."""
    mended: list[Any] = []
    calls: list[str] = []
    for message in messages:
        results = {block["toolResult"]["toolUseId"]: block for block in message["content"] if "toolResult" in block}
        if results.keys() != set(calls):
            answers = [results.get(call) or _failure(call) for call in calls]
            if results:
                message["content"] = answers + [block for block in message["content"] if "toolResult" not in block]
            else:
                mended.append({"role": "user", "content": answers})
        if message["content"] or not results:
            mended.append(message)
        calls = [block["toolUse"]["toolUseId"] for block in message["content"] if "toolUse" in block]
    return mended


def _failure(call_id: str) -> dict[str, Any]:
    return {"toolResult": {"toolUseId": call_id, "status": "error", "content": [{"text": NO_RESULT}]}}
