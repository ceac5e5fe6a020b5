"""What a session holds besides its client's records: its titles and metadata, and the package's own values."""

from typing import Any

from ...clients.shared.ledger import LEDGER
from ...clients.shared.rewriting import Editor, Rewriter
from ...log import MAIN, Info

ORIGINS = "origins"
"""The value in which a conversion notes the messages that each of its entries was made from."""
RECALLED = "recalled/"

DESCRIPTIONS = ("title", "generated_title", "cwd", "metadata")


def is_bookkeeping(stream: str, slot: int | str) -> bool:
    """Whether it is one of the package's own values, which hold nothing but ids and digests."""
    return stream == MAIN and isinstance(slot, str) and (slot in (LEDGER, ORIGINS) or slot.startswith(RECALLED))


def rewrite_info(info: Info, editor: Editor) -> tuple[Info, Rewriter]:
    rewriter = Rewriter(editor)
    changes: dict[str, Any] = {
        name: rewriter.visit(getattr(info, name), "title" if "title" in name else name, is_free=name == "metadata")
        for name in DESCRIPTIONS
    }
    # The SDK's summary has prompts and titles in it, and is made again when it is next needed.
    rewriter.visit(info.summary)
    return info.but(**changes, summary=None) if rewriter.edits else info, rewriter
