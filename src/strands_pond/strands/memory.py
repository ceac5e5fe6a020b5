"""Strands' `MemoryStore`: recall of a project's earlier conversations."""

from collections.abc import Iterable
from itertools import islice
from typing import Any

from strands import tool
from strands.memory import MemoryEntry, SearchOptions
from strands.types.tools import AgentTool

from ..adapter import UNSET, Adapter
from ..errors import InvalidInputError, NotFoundError
from ..log import Record, View, codec, existing, find_message, stream_backwards, stream_forwards
from ..log.limits import MAX_QUERY_LENGTH, check_count
from ..model import Hit, Message
from ..operations.reading import messages_of
from ..pond import PondLike
from ..search.index import Mode
from ..search.query import parse
from ..search.snippets import snippet
from . import quotes
from .internals import require_async
from .workers import off_the_loop

_MOST_RESULTS = 50
_SMALLEST_RESULT = 400
_LOOK_AROUND = 50
"""How many records to look through for the turn on each side of a hit: tool traffic may lie between."""


class PondMemoryStore(Adapter):
    """Lets an agent recall what was said in one project's sessions, whichever client they came from.

    Args:
        pond: A `Pond`, or its URL or path.
        project: The only project that recall reaches. It may be left out if `pond` is confined.
        exclude_session: A session not to recall, such as the one that the agent is in.
        name: The store's name, which also starts the name of its tool.
        max_search_results: How many results a search gives, unless the caller asks for another number.
        max_chars: The most characters in one result. The tool that reads on gives four times as many.
        mode: How to search.
    """

    writable = False
    extraction = None

    def __init__(
        self,
        pond: PondLike = None,
        *,
        project: str = UNSET,
        exclude_session: str | None = None,
        name: str = "conversations",
        max_search_results: int = 5,
        max_chars: int = 1500,
        mode: Mode = "keyword",
    ) -> None:
        require_async()
        super().__init__(pond, project, None)
        if self._scope.project is None:
            raise InvalidInputError("PondMemoryStore needs a project, so that no user recalls another's conversations.")
        if check_count(max_chars, "max_chars") < _SMALLEST_RESULT:
            raise InvalidInputError(f"max_chars must be at least {_SMALLEST_RESULT}.")
        self.name = name
        self.description: str | None = "What was said in earlier conversations."
        self.max_search_results: int | None = max_search_results
        self._exclude = exclude_session
        self._max_chars = max_chars
        self._mode: Mode = mode

    async def search(self, query: str, options: SearchOptions | None = None) -> list[MemoryEntry]:
        limit = (options or {}).get("max_search_results")
        limit = self.max_search_results or 5 if limit is None else limit
        return await off_the_loop(self._recall, query[:MAX_QUERY_LENGTH], max(0, min(limit, _MOST_RESULTS)))

    def get_tools(self) -> list[AgentTool]:
        @tool(name=f"{self.name}_read_on")
        async def read_on(session_id: str, message_id: str, offset: int = 0) -> str:
            """Read on in an earlier conversation, from a message that a memory search found.

            Args:
                session_id: The session that the search result names.
                message_id: The message to start at.
                offset: How many characters of that message to skip.
            """
            return await off_the_loop(self._read_on, session_id, message_id, max(offset, 0))

        return [read_on]

    def _recall(self, query: str, limit: int) -> list[MemoryEntry]:
        entries: list[MemoryEntry] = []
        shown: set[tuple[str, str]] = set()
        # More than are needed, since a hit's neighbours are often hits too.
        for hit in self._hits(query, 3 * limit):
            if len(entries) == limit:
                break
            if (hit.session_id, hit.message_id) in shown:
                continue
            with self._scope.store.read(self._scope.key(hit.session_id)) as view:
                if view and (around := _around(view, hit)):
                    shown.update((hit.session_id, message.id) for message in around)
                    entries.append(self._entry(hit, around, query))
                    quotes.remember(self._writer, view, [message.id for message in around], entries[-1].content)
        return entries

    def _hits(self, query: str, wanted: int) -> list[Hit]:
        """The best hits outside the excluded session, which may have any number of better ones."""
        asked = wanted + (_MOST_RESULTS if self._exclude else 0)
        while True:
            found = self.pond.search(query, asked, self._mode)
            hits = [hit for hit in found if hit.session_id != self._exclude]
            if len(hits) >= wanted or len(found) < asked:
                return hits
            asked *= 4

    def _entry(self, hit: Hit, around: list[Message], query: str) -> MemoryEntry:
        when = f"{hit.created_at:%Y-%m-%d %H:%M} UTC"
        heading = f"{when}, {hit.source}, session {hit.session_id}, message {hit.message_id}"[: self._max_chars // 2]
        # Each line also has its role, a line break, and perhaps two ellipses.
        room = self._max_chars - len(heading) - 16 * len(around)
        widths = {m.id: min(len(m.text), room // 4) for m in around if m.id != hit.message_id}
        widths[hit.message_id] = room - sum(widths.values())
        lines = [f"{message.role}: {snippet(message.text, parse(query), widths[message.id])[0]}" for message in around]
        metadata: dict[str, Any] = {
            "session_id": hit.session_id,
            "message_id": hit.message_id,
            "source": hit.source,
            "created_at": hit.created_at.isoformat(),
        }
        return MemoryEntry(codec.well_formed("\n".join([heading, *lines])), self.name, metadata)

    def _read_on(self, session_id: str, message_id: str, offset: int) -> str:
        key = self._scope.key(session_id)
        room, lines, message_ids = 4 * self._max_chars, [], []
        with self._scope.store.read(key) as found:
            if session_id == self._exclude:
                raise NotFoundError(f"Session {session_id!r} is not one to recall.")
            view = existing(found, key)
            start = find_message(view, message_id)
            if start.is_rewound:
                raise NotFoundError(f"Message {message_id!r} was taken back.")
            for message in _spoken(view, stream_forwards(view, start.stream, start.position)):
                text = message.text[offset:]
                message_ids.append(message.id)
                lines.append(f"{message.role}: {text[:room]}")
                if len(text) > room:
                    lines.append(f"(More: message_id={message.id!r}, offset={offset + room})")
                    break
                room, offset = max(room - len(lines[-1]), 0), 0
            result = codec.well_formed("\n".join(lines))
            quotes.remember(self._writer, view, message_ids, result)
        return result or "(Nothing more was said.)"


def _spoken(view: View, records: Iterable[Record]) -> Iterable[Message]:
    return (message for message in messages_of(view, records) if message.text)


def _around(view: View, hit: Hit) -> list[Message]:
    """The hit, with the turn before it and the turn after."""
    record = find_message(view, hit.message_id)
    if record.is_rewound:
        return []
    kept = (entry for entry in stream_backwards(view, record.stream, record.position) if not entry.is_rewound)
    earlier = islice(kept, _LOOK_AROUND)
    return [
        *islice(_spoken(view, earlier), 1),
        *islice(_spoken(view, stream_forwards(view, record.stream, record.position)), 2),
    ]
