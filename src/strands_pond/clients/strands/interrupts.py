"""Interrupts, as the saved state of an agent or a team has them."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from operator import attrgetter
from typing import Any

from ...log import MAIN, Record, View, codec, value_of
from ..shared.fields import Json, as_object, obj, objects, text
from . import agent, slots

UNKNOWN_OUTCOME = (
    "Outcome unknown: the answer to this call's interrupt was accepted, but the run stopped before a result was saved. "
    "The tool may or may not have run. Check before calling it again."
)

_STATE = "interrupt_state"
_REMEMBERED_CLAIMS = 100


def waiting(before: Sequence[Json], records: Iterable[Record]) -> Sequence[Json]:
    """The interrupts that have no answer, once these records are written."""
    for record in records:
        name = record.slot
        if name == slots.INTERNALS or (isinstance(name, str) and name.startswith(slots.MULTI_AGENT)):
            owner = record.stream or name.removeprefix(slots.MULTI_AGENT)
            found = _unanswered(owner, as_object(codec.decode(record.body))) if b'"reason"' in record.body else []
            if found != [item for item in before if item["stream"] == owner]:
                before = [item for item in before if item["stream"] != owner] + found
    return before


def waiting_in(view: View) -> Sequence[Json]:
    return waiting((), sorted(saved_states(view), key=attrgetter("seq")))


def saved_states(view: View) -> Iterator[Record]:
    """The records of each agent and team that may have an interrupt in them."""
    names = [(stream, slots.INTERNALS) for stream in view.streams()]
    names += [(MAIN, name) for name in view.names(MAIN, slots.MULTI_AGENT)]
    return filter(None, (view.get(*name) for name in names))


def _unanswered(owner: str, saved: Json) -> list[Json]:
    state = obj(obj(saved, agent.INTERNAL_STATE) or saved, _STATE)
    items = map(as_object, obj(state, "interrupts").values() if state.get("activated") else ())
    return [
        {"id": text(item, "id"), "name": text(item, "name"), "reason": item.get("reason"), "stream": owner}
        for item in items
        if item.get("response") is None
    ]


def claim(view: View, stream: str, answers: Mapping[str, Any], claim_id: str) -> list[Record]:
    """What takes these answers for one writer. Its id keeps a second, equal answer from passing for a retry."""
    ids = [*claimed_ids(view, stream), *answers][-max(_REMEMBERED_CLAIMS, len(answers)) :]
    claimed = Record(stream, slots.CLAIM, codec.encode({"id": claim_id, "interrupt_ids": ids}))
    if (stored := view.get(stream, slots.CLAIM)) and codec.decode(stored.body)["id"] == claim_id:
        claimed = stored
    return [claimed, *answered(view, stream, answers)]


def claimed_ids(view: View, stream: str) -> list[str]:
    ids: list[str] = value_of(view, stream, slots.CLAIM, {}).get("interrupt_ids", [])
    return ids


def answered(view: View, stream: str, answers: Mapping[str, Any]) -> list[Record]:
    """The saved state with these answers, and with no interrupt left open.

    One that is not answered is raised again if the run lives. If it dies, nothing may start those tools again.
    """
    name = slots.MULTI_AGENT + stream
    if team := value_of(view, MAIN, name):
        team[agent.INTERNAL_STATE] = _with_answers(obj(team, agent.INTERNAL_STATE), answers)
        return [Record(MAIN, name, codec.encode(team, "The answer"))]
    if (saved := agent.load(view, stream)) is None:
        return []
    internals = Record(stream, slots.INTERNALS, codec.encode(_with_answers(saved.internals, answers), "The answer"))
    # An agent that came from a snapshot has no state of its own yet.
    state = [] if view.get(stream, slots.STATE) else [Record(stream, slots.STATE, codec.encode(saved.state))]
    return [internals, *state]


def _with_answers(internals: Json, answers: Mapping[str, Any]) -> Json:
    if not (state := obj(internals, _STATE)):
        return internals
    responses = {name: answers.get(name, item.get("response")) for name, item in state["interrupts"].items()}
    items = {name: {**state["interrupts"][name], "response": r} for name, r in responses.items() if r is not None}
    return {**internals, _STATE: {**state, "interrupts": items}}


def closing(message: Any, known: Iterable[Any] = ()) -> Json | None:
    """The results that close a message's calls, if it has any: those that are known, and otherwise that none is."""
    results = {result["toolUseId"]: result for result in known}
    calls = [text(call, "toolUseId") for block in objects(message, "content") if (call := obj(block, "toolUse"))]
    unknown = ({"toolUseId": call, "status": "error", "content": [{"text": UNKNOWN_OUTCOME}]} for call in calls)
    content = [{"toolResult": results.get(result["toolUseId"], result)} for result in unknown]
    return {"role": "user", "content": content} if content else None


def with_reasons_edited(value: Any, edit: Any) -> Any:
    """Edit each interrupt's reason. It is the application's text, though elsewhere a field of that name never is."""
    if isinstance(value, dict):
        is_interrupt = value.keys() == {"id", "name", "reason", "response"}
        new = {k: edit(v) if is_interrupt and k == "reason" else with_reasons_edited(v, edit) for k, v in value.items()}
        return value if all(new[name] is item for name, item in value.items()) else new
    if isinstance(value, list):
        items = [with_reasons_edited(item, edit) for item in value]
        return value if all(new is old for new, old in zip(items, value, strict=True)) else items
    return value
