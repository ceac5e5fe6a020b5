"""What to take out of the records that hold a message, or repeat it."""

import re
from collections.abc import Iterator, Sequence
from typing import Any, Protocol

from ...clients.shared.ledger import Ledger
from ...clients.shared.rewriting import DISTINCTIVE, Edit, Editor, Place, Span, merged
from ...log import Record, codec
from ...model import Part, leaves
from .secrets import uncut

_SHORTEST_PIECE = 8
_TEXT_FIELDS = frozenset(
    """
    text content message output error thinking prompt summary result query description data url uri image_url
    stdout stderr aggregated_output formatted_output command cmd last_agent_message
    """.split()  # noqa: SIM905
)
_LABELS = "custom"
"""What an application notes on a Strands message, such as a pin. It is free, but no part of the content."""


class Removal(Protocol):
    takes_whole_parts: bool
    """Whether what is attached to a message goes with it, such as a result that was offloaded."""

    def may_be_in(self, record: Record) -> bool:
        """False if neither editor could change the record."""

    def of_parts(self, parts: Sequence[Part], doomed: set[int]) -> Editor:
        """For a record that was traced: its message has these parts, of which these have to go."""

    def of_repeats(self, only_distinctive: bool) -> Editor:
        """For a record that may repeat the text without saying where it is from."""

    def of_results(self) -> Editor:
        """For the result of a call that was edited. Its client may keep the call's input beside it."""

    def of_quotes(self) -> Editor:
        """For a record that is known to repeat a traced message, so that a text counts however short it is."""


class Blanking:
    """The removal that `redact` makes: all the content of some parts."""

    takes_whole_parts = True

    def __init__(self, replacement: str) -> None:
        self._replacement = replacement
        self._texts: dict[str, str] = {}
        """Each text that has gone so far, and the same on one line."""
        self._inputs: list[Any] = []
        """The input of each call that has gone so far."""
        self._owners = {""}
        """The ids of the messages that they were in. A text with no owner may be from any."""
        self._was_unnamed = False
        """Whether one of those messages had no id."""

    def may_be_in(self, record: Record) -> bool:
        return True

    def of_parts(self, parts: Sequence[Part], doomed: set[int]) -> Editor:
        going = {text for ordinal, part in enumerate(parts) if ordinal in doomed for text in _contents(part)}
        kept = [part for ordinal, part in enumerate(parts) if ordinal not in doomed]
        all_going, all_kept = "\n".join(going), "\n".join(text for part in kept for text in _contents(part))
        self._texts.update((text, _on_one_line(text)) for text in going if text.strip() and text != self._replacement)
        self._inputs += [part.params for ordinal, part in enumerate(parts) if ordinal in doomed and part.params]

        def edit(value: Any, place: Place) -> Edit | None:
            self._owners.add(place.owner)
            self._was_unnamed |= not place.owner and isinstance(value, str) and value in going
            if value in (self._replacement, {"redacted": self._replacement}) or place.is_setting:
                return None
            if place.is_whole_value:
                if place.field == _LABELS:
                    return None
                is_kept = bool(kept) and all(text in all_kept for text in _texts_in(value))
                return None if is_kept and not going.issuperset(_texts_in(value) or [""]) else self._whole(value)
            if value not in going and value in all_kept:
                return None
            # No id, name or setting has white space in it.
            is_content = place.is_file or _is_text(place) or " " in value or "\n" in value or value in going
            return self._whole(value) if is_content or (len(value) >= _SHORTEST_PIECE and value in all_going) else None

        return edit

    def of_repeats(self, only_distinctive: bool) -> Editor:
        def edit(value: Any, place: Place) -> Edit | None:
            if not isinstance(value, str) or place.is_setting or value == self._replacement:
                return None
            is_text = _is_text(place)
            short_too = not only_distinctive and (self._was_unnamed or place.owner in self._owners)
            if len(value) < DISTINCTIVE:
                counts = is_text and (place.is_title or short_too)
                return self._whole(value) if counts and _on_one_line(value) in self._texts.values() else None
            # A preview or a title is the start of the text, on one line. An event may have one piece of a result.
            opening = uncut(_on_one_line(value)) if is_text else ""
            if value in self._texts or (
                len(opening) >= DISTINCTIVE and any(opening in t for t in self._texts.values())
            ):
                return self._whole(value)
            spans = [span for text in self._texts for span in _occurrences(text, value, is_text and short_too)]
            return Edit(self._replacement, merged(spans)) if spans else None

        return edit

    def of_results(self) -> Editor:
        def edit(value: Any, place: Place) -> Edit | None:
            has_input = place.is_whole_value and not self._texts.keys().isdisjoint(leaves(value))
            return self._whole(value) if has_input else None

        return edit

    def of_quotes(self) -> Editor:
        repeats = self.of_repeats(only_distinctive=True)

        def edit(value: Any, place: Place) -> Edit | None:
            if place.owner not in self._owners:
                return repeats(value, place)
            if place.is_whole_value and value in self._inputs:
                return self._whole(value)
            if not isinstance(value, str) or not _is_text(place):
                return repeats(value, place)
            if value in self._texts:
                return self._whole(value)
            spans = [span for text in self._texts for span in _quotations(text, value)]
            is_distinctive = not place.owner or len(value) >= DISTINCTIVE
            return Edit(self._replacement, merged(spans), is_distinctive) if spans else repeats(value, place)

        return edit

    def _whole(self, value: Any) -> Edit:
        return Edit(self._replacement, None, is_distinctive=len(str(value)) >= DISTINCTIVE)


class Replaying:
    """The edits that a ledger records, made again in a session that did not get them."""

    takes_whole_parts = False

    def __init__(self, ledger: Ledger) -> None:
        self._ledger = Ledger(ledger.edits, identities=set(ledger.identities))
        self._replacement = next((edit.replacement for edit in ledger.edits.values()), "")

    def may_be_in(self, record: Record) -> bool:
        return True

    def of_parts(self, parts: Sequence[Part], doomed: set[int]) -> Editor:
        again = self._ledger.editor(is_traced=True)
        # A conversion may have joined or shortened the text, and the ledger then does not know it.
        going = {part.text for ordinal, part in enumerate(parts) if ordinal in doomed and part.type == "tool_result"}

        def edit(value: Any, place: Place) -> Edit | None:
            self._ledger.note_identity(place.owner)
            is_unknown = isinstance(value, str) and value in going and self._replacement not in value
            return again(value, place) or (Edit(self._replacement) if is_unknown else None)

        return edit

    def of_repeats(self, only_distinctive: bool) -> Editor:
        return self._ledger.editor(only_distinctive)

    def of_results(self) -> Editor:
        return self._ledger.editor(only_distinctive=True)

    def of_quotes(self) -> Editor:
        return self._ledger.editor()


def _is_text(place: Place) -> bool:
    return place.is_title or place.field in _TEXT_FIELDS


def _contents(part: Part) -> Iterator[str]:
    yield from filter(None, [part.text, *leaves(part.params)])
    for file in (part, *part.files) if part.type != "tool_call" else ():
        yield from filter(
            None, [file.name if file.type == "file" else "", (file.data or b"").decode(errors="surrogateescape")]
        )


def _texts_in(free_value: Any) -> list[str]:
    """Codex keeps a tool's input as a string of JSON."""
    if isinstance(free_value, str) and free_value.startswith("{"):
        try:
            return list(leaves(codec.parse_json(codec.to_bytes(free_value))))
        except (ValueError, RecursionError):
            pass
    return list(leaves(free_value))


def _occurrences(text: str, value: str, whole_lines_too: bool) -> Iterator[Span]:
    """A short text counts only where it is a line of its own, as when a turn's texts are joined for display."""
    if len(text) >= DISTINCTIVE:
        padding = ""
    elif whole_lines_too and text == text.strip():
        padding = "\n"
    else:
        return
    haystack, needle = padding + value + padding, padding + text + padding
    start = haystack.find(needle)
    while start >= 0:
        yield Span(start, start + len(text))
        start = haystack.find(needle, start + len(text))


def _quotations(text: str, value: str) -> Iterator[Span]:
    """A short text counts only where it fills a line, but for a label such as its speaker's name."""
    if len(text) >= DISTINCTIVE:
        return _occurrences(text, value, whole_lines_too=False)
    return (Span(*found.span()) for found in re.finditer(rf"(?:^|(?<=: )){re.escape(text)}$", value, re.MULTILINE))


def _on_one_line(text: str) -> str:
    return " ".join(codec.well_formed(text).split())
