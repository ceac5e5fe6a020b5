"""Which model gave each response, and the tokens that no message reports: a summariser's, a retry's, a nested agent's.

Strands adds up a whole request, nested agents included. What is left of that sum, after the responses that are stored
as messages, is noted once, by the last stored agent or team that is still at work on the request.
"""

import secrets
from collections import Counter
from dataclasses import dataclass, field
from typing import Any
from weakref import WeakKeyDictionary

from strands.middleware import InvokeModelStage

from ..clients.shared.fields import Json, count, obj
from ..clients.strands import slots
from ..clients.strands.messages import TOKEN_FIELDS
from ..system import forks
from .internals import model_id_of, whole_request

_Tokens = dict[tuple[str | None, str], int]
"""By model and by kind."""


@dataclass
class _Account:
    counted: _Tokens = field(default_factory=dict)
    members: int = 0


_accounts: "WeakKeyDictionary[Any, _Account]" = WeakKeyDictionary()
_lock = forks.new_lock()


class Meter:
    """For one agent or team."""

    def __init__(self) -> None:
        self._request: Any = None
        self._call: tuple[str | None, Any] | None = None
        """The model that was last called, and the request that it was called in, until its response is stored."""
        self._context: Any = None

    def watch(self, agent: Any) -> None:
        """Follow an agent's model calls. A router may give each to another model."""

        def note_call(call: Any) -> Any:
            self._call = (model_id_of(call.model), self._context)
            return call

        agent.add_middleware(InvokeModelStage.Input, note_call)

    def work_in(self, context: Any) -> None:
        self._context, self._call = context and whole_request(context), None

    def join(self, context: Any) -> None:
        """Work in a request, and be one of those that note what is left of it."""
        self.work_in(context)
        if self._request is None and self._context is not None:
            self._request = self._context
            with _lock:
                account = _accounts.setdefault(self._request, _Account())
                if not account.members:
                    account.counted = _used(self._request)
                account.members += 1

    def leave(self) -> list[Json]:
        with _lock:
            rest = self._rest()
            if self._request is not None:
                _accounts[self._request].members -= 1
            self._request = None
        return rest

    def rest(self) -> list[Json]:
        with _lock:
            return self._rest()

    def notes_for(self, message: Any) -> Json:
        """What to store beside a message that has just been added."""
        if self._call is None or not slots.is_message(message) or message["role"] != "assistant":
            return {}
        (model, request), self._call = self._call, None
        with _lock:
            if request is not None and (account := _accounts.get(request)):
                _add(account.counted, model, obj(obj(message, "metadata"), "usage"))
            notes = {slots.MODEL: model, slots.OTHERS: self._rest()}
        return {name: value for name, value in notes.items() if value}

    def _rest(self) -> list[Json]:
        account = None if self._request is None else _accounts[self._request]
        if account is None or account.members > 1:
            return []
        used = _used(self._request)
        # Nearly always nothing is left, and a Counter is slow even to make.
        if used == account.counted:
            return []
        rest = Counter(used) - Counter(account.counted)
        account.counted = dict(Counter(account.counted) + rest)
        return [
            {"id": secrets.token_hex(8), "model": model, "usage": {kind: rest[model, kind] for kind in TOKEN_FIELDS}}
            for model in dict.fromkeys(model for model, _ in rest)
        ]


def _used(request: Any) -> _Tokens:
    tokens: _Tokens = {}
    for used in request.usage_by_model:
        _add(tokens, used.model_id, used.usage)
    return tokens


def _add(tokens: _Tokens, model: str | None, usage: Any) -> None:
    for kind in TOKEN_FIELDS:
        if kind in usage and (number := count(usage, kind)):
            tokens[model, kind] = tokens.get((model, kind), 0) + number
