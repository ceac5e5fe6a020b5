"""Writing a session for Strands."""

from collections.abc import Iterator
from pathlib import Path

from msgspec.structs import replace

from ...log import MAIN, Record, View, codec, value_of
from ...model import Message
from ..resumer import Resumer, Target
from ..shared.fields import IMAGE_TYPES
from ..shared.ids import new_uuid
from . import agent, slots
from .messages import from_turn


class StrandsResumer(Resumer):
    name = "strands"
    file_types = IMAGE_TYPES | {"application/pdf"}
    is_library = True

    def write(self, turns: list[Message], target: Target) -> list[Record]:
        agent_id = target.agent_id or slots.DEFAULT_AGENT
        records = [Record(agent_id, name, codec.encode({})) for name in (slots.STATE, slots.INTERNALS)]
        for position, turn in enumerate(_results_apart(turns)):
            assert turn.created_at is not None
            message = from_turn(turn, new_uuid(f"{target.session_id}/{position}"))
            records.append(slots.entry(agent_id, position, message, turn.created_at.isoformat()))
        return records

    def branch(self, view: View, before: Record | None, target: Target) -> list[Record]:
        """Each agent's messages up to that point, with its state as it is now."""
        records = [
            record for name in view.names(MAIN, slots.MULTI_AGENT) if not before and (record := view.get(MAIN, name))
        ]
        for stream in filter(None, view.streams()):
            live = [record for record in view.entries(stream) if not record.is_rewound]
            later = (record for record in live if before and record.seq >= before.seq)
            cut = next(later, None)
            window, saved = agent.window_before(view, stream, cut)
            kept = {placed.position for placed in window}
            entries = [record for record in live if not cut or record.seq < cut.seq or record.slot in kept]
            current = saved or agent.load(view, stream)
            internals = saved.internals if saved else {}
            if cut:
                # An interrupt, or a server's response id, belongs to the turns that are being left behind.
                internals = {
                    name: internals[name] for name in (agent.MANAGER_STATE, agent.COUNTED) if name in internals
                }
            values = {
                slots.STATE: current.state if current else {},
                slots.INTERNALS: internals,
                slots.GAPS: slots.gaps_in(record.position for record in entries),
                slots.WINDOW: agent.layout_of(window, entries[-1].position + 1 if entries else 0, saved),
                **{f"{slots.EDIT}{placed.position}": placed.message for placed in window if placed.edited},
                **{name: value_of(view, stream, name) for name in view.names(stream, slots.ARCHIVE)},
            }
            records += entries + [Record(stream, name, codec.encode(value)) for name, value in values.items()]
        return sorted(records, key=lambda record: record.seq)

    def next_step(self, target: Target, paths: list[Path], url: str) -> str:
        return f"Agent(session_manager=PondSessionManager({target.session_id!r}, {url!r}, project={target.project!r}))"


def _results_apart(turns: list[Message]) -> Iterator[Message]:
    """Llama refuses a result and a prompt in one message. Strands repairs that only if they come as two."""
    for turn in turns:
        results = [part for part in turn.parts if part.type == "tool_result"]
        yield from (replace(turn, parts=parts) for parts in (results, turn.parts[len(results) :]) if parts)
