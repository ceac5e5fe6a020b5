"""Fitting a conversation into the window of a model whose tokenizer is not known."""

import re
import string
from collections import Counter
from collections.abc import Iterable
from typing import Any

from msgspec.structs import replace

from ...log import codec
from ...model import Message, Part
from . import media

FILE_LEFT_OUT = "(A file was left out here.)"

_DENSE = (string.ascii_uppercase + string.digits + string.punctuation).encode()
_GAP = re.compile(r"\n\[(\d[\d,]{,19}) characters left out\]\n")
_IN_A_WORD = string.ascii_letters + string.digits + "_-+/=."
_LONGEST_WORD = 256
_TOKENS_A_PART = 8
_TOKENS_A_PAGE = 1600
_FILE_BYTES_A_TOKEN = 150
"""APIs limit a request's size too. At this rate, the files in 100,000 tokens take at most 20 MB as base64."""
_SHORTEST = 100
"""Nothing is shortened to fewer tokens than this."""

Step = list[Part]
"""What is kept or dropped as one: a prompt, or a response with the results of its calls."""


def fit(turns: list[Message], max_tokens: int) -> tuple[list[Message], Counter[str]]:
    """Mended turns, within the budget; and what that cost. The opening of the first request stays, whatever it is."""
    fitter = _Fitter(turns, max_tokens)
    fitter.shorten_results()
    fitter.shorten_what_could_never_fit()
    fitter.drop_oldest()
    kept = {id(part) for step in fitter.steps for part in step}
    turns = [replace(turn, parts=[part for part in turn.parts if id(part) in kept]) for turn in turns]
    omitted = sum((loss for part_id, loss in fitter.losses.items() if part_id in kept), Counter(turn=fitter.dropped))
    return [turn for turn in turns if turn.parts], +omitted


def tokens_in(part: Part) -> int:
    if part.type == "file":
        return max(media.pages_in(part) * _TOKENS_A_PAGE, len(part.data or b"") // _FILE_BYTES_A_TOKEN)
    text = part.name + codec.to_json(part.params) if part.type == "tool_call" else part.text
    return _TOKENS_A_PART + _tokens(text) + sum(map(tokens_in, part.files))


def _tokens(text: str) -> int:
    """An estimate that errs high: three bytes a token, and half that in digits, capitals and punctuation."""
    data = text.encode()
    dense = len(data) - len(data.translate(None, _DENSE))
    return (len(data) + dense + 2) // 3


class _Fitter:
    def __init__(self, turns: list[Message], max_tokens: int) -> None:
        self.steps: list[Step] = []
        self.dropped = 0
        self.losses: dict[int, Counter[str]] = {}
        """By the id of the part that was shortened."""
        self._budget = max_tokens
        self._costs = {id(part): tokens_in(part) for turn in turns for part in turn.parts}
        self._excess = sum(self._costs.values()) - max_tokens
        self._prompts: set[int] = set()
        for turn in turns:
            if results := [part for part in turn.parts if part.type == "tool_result"]:
                self.steps[-1] += results
            if step := turn.parts[len(results) :]:
                self.steps.append(step)
                if turn.role == "user":
                    self._prompts.add(id(step))

    def shorten_results(self) -> None:
        """The oldest first. The newest may keep a quarter of the budget between them."""
        results = [part for step in self.steps for part in step if part.type == "tool_result"]
        spare, shares = self._budget // 4, []
        for result in reversed(results):
            shares.append(min(self._cost_of([result]), spare))
            spare -= shares[-1]
        for result, share in zip(results, reversed(shares), strict=True):
            self._shorten([result], share)

    def shorten_what_could_never_fit(self) -> None:
        """So that one huge prompt or tool input does not push out everything else."""
        first, *later = self.steps
        if self._cost_of(first) > self._budget * 9 // 10:
            self._shorten(first, self._budget // 2)
        room = self._budget - self._cost_of(first)
        for step in later:
            if self._cost_of(step) > room:
                self._shorten(step, room // 2)

    def drop_oldest(self) -> None:
        """A prompt stays for as long as any response to it does."""
        first, *later = self.steps
        prompt: list[Step] = []
        start = 0
        while start < len(later) and self._excess > 0:
            step, is_last = later[start], start + 1 == len(later)
            if is_last:
                self._shorten([part for kept in (*prompt, step) for part in kept], 0)
                if self._excess <= 0:
                    break
            start += 1
            if id(step) in self._prompts and not is_last:
                prompt = [step]
            elif is_last or id(later[start]) in self._prompts:
                self._drop(*prompt, step)
                prompt = []
            else:
                self._drop(step)
        self.steps = [first, *prompt, *later[start:]]
        self._shorten(first, 0)

    def _drop(self, *steps: Step) -> None:
        self.dropped += len(steps)
        self._excess -= sum(map(self._cost_of, steps))

    def _shorten(self, parts: list[Part], least: int) -> None:
        """Take the excess out of these parts, the largest first, but leave them `least` tokens."""
        spare = self._cost_of(parts) - least
        for part in sorted(parts, key=lambda part: self._costs[id(part)], reverse=True):
            cost = self._costs[id(part)]
            room = max(cost - min(self._excess, spare), _SHORTEST)
            if room < cost:
                self.losses[id(part)] = _add_loss(self.losses.get(id(part), Counter()), _cut_part(part, room))
                self._costs[id(part)] = tokens_in(part)
                saved = cost - self._costs[id(part)]
                self._excess -= saved
                spare -= saved

    def _cost_of(self, parts: Iterable[Part]) -> int:
        return sum(self._costs[id(part)] for part in parts)


def _add_loss(earlier: Counter[str], loss: Counter[str]) -> Counter[str]:
    """Files add up, but a part that is shortened twice counts once."""
    return (earlier | loss) | Counter(file=earlier["file"] + loss["file"])


def _cut_part(part: Part, room: int) -> Counter[str]:
    """Shorten the part in place. Returns what was lost."""
    if part.type == "file":
        part.type, part.text, part.name, part.media_type, part.data = "text", FILE_LEFT_OUT, "", "", None
        return Counter(file=1)
    loss = Counter[str]()
    while part.files and tokens_in(part) > room:
        part.files.pop()
        loss["file"] += 1
    if (excess := tokens_in(part) - room) > 0:
        loss["shortened_output" if part.type == "tool_result" else "shortened_text"] = 1
        if part.type == "tool_call":
            part.params = _cut_input(part.params, excess)
        else:
            part.text = _cut(part.text, _tokens(part.text) - excess)
    return loss


def _cut_input(params: dict[str, Any], excess: int) -> dict[str, Any]:
    """A call's input with its longest values shortened, so that it still shows what was done to what."""
    written = {name: codec.to_json(value) for name, value in params.items()}
    params = dict(params)
    for name in sorted(written, key=lambda name: len(written[name]), reverse=True):
        cost = _tokens(written[name])
        if excess > 0 and cost > _SHORTEST // 2:
            text = params[name] if isinstance(params[name], str) else written[name]
            # In JSON, its quotes and newlines take more room.
            room = max(cost - excess, _SHORTEST // 2) * _tokens(text) // _tokens(codec.to_json(text))
            params[name] = _cut(text, room * 9 // 10)
            excess -= cost - _tokens(codec.to_json(params[name]))
    return params


def _cut(text: str, room: int) -> str:
    """The start and the end of a text, which is where a request or an error usually is."""
    start, end, length = text, text, len(text)
    if gap := _GAP.search(text):
        start, end = text[: gap.start()], text[gap.end() :]
        length = len(start) + int(gap[1].replace(",", "")) + len(end)
    half = len(text) * room // _tokens(text) // 2
    while True:
        # Half of a key or a password could not be found again, to be taken out.
        head, tail = _whole_words(start[:half]), _whole_words(end[max(len(end) - half, 0) :][::-1])[::-1]
        cut = f"{head}\n[{length - len(head) - len(tail):,} characters left out]\n{tail}"
        if half <= 0 or _tokens(cut) <= room:
            return cut
        half = half * 19 // 20


def _whole_words(start: str) -> str:
    whole = start.rstrip(_IN_A_WORD)
    return whole if whole and len(start) - len(whole) <= _LONGEST_WORD else start
