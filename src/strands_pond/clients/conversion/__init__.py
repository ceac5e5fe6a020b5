"""Turning one client's conversation into one that works in another, on its first turn."""

from collections import Counter

from ...model import Message
from . import budget, note, turns


def convert(
    context: list[Message], client_name: str, file_types: frozenset[str], max_tokens: int
) -> tuple[list[Message], Counter[str]]:
    """The turns for the target to write, and what was left out of them."""
    mended, omitted = turns.mend(context, file_types)
    if not mended:
        return mended, omitted
    fitted, cut = budget.fit(mended, max_tokens - note.MAX_TOKENS)
    omitted += cut
    fitted[0].parts.append(note.write(client_name, omitted))
    return fitted, omitted
