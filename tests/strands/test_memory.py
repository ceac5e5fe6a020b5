from asyncio import run

import pytest
from strands.memory import MemoryManager

from strands_pond import InvalidInputError, PondMemoryStore, PondSessionManager
from strands_pond.testing import Call

from ..support.agents import agent_on, chat, said


@pytest.fixture
def memory(store):
    pond = store.open()
    chat(
        pond,
        "trip",
        "Where shall I book for June?",
        "The Mill House.",
        "Good, and the train?",
        "At nine.",
        project="ann",
    )
    chat(pond, "private", "Where shall I book for June?", "The secret cabin.", project="bob")
    return PondMemoryStore(pond, project="ann")


def result_of(memory, name, **arguments):
    agent = agent_on(None, Call(name, arguments), memory_manager=MemoryManager(stores=[memory], injection=False))
    agent("Remind me")
    return agent.messages[2]["content"][0]["toolResult"]


def test_a_result_has_its_surroundings_and_says_when_and_where(memory):
    [entry] = run(memory.search("house"))

    heading, *lines = entry.content.splitlines()
    assert heading.endswith("UTC, strands, session trip, message default:1")
    assert lines == ["user: Where shall I book for June?", "assistant: The Mill House.", "user: Good, and the train?"]


def test_an_agent_recalls_and_reads_on_within_its_project(memory):
    recalled = str(result_of(memory, "search_memory", query="book for June project:bob"))
    assert "Mill House" in recalled and "cabin" not in recalled
    assert "At nine." in str(result_of(memory, "conversations_read_on", session_id="trip", message_id="default:1"))

    refused = result_of(memory, "conversations_read_on", session_id="private", message_id="default:0", project="bob")
    assert refused["status"] == "error" and "cabin" not in str(refused)


def test_long_messages_fit_the_stated_size_and_can_be_read_to_the_end(pond):
    long = "filler " * 2000 + "the heron flew " + "filler " * 2000 + "THE END"
    chat(pond, "long", long, long, long, long, project="ann")
    memory = PondMemoryStore(pond, project="ann", max_chars=500)

    entries = run(memory.search("heron", {"max_search_results": 10**9}))
    assert entries and all(len(entry.content) <= 500 and "heron" in entry.content for entry in entries)
    page = str(result_of(memory, "conversations_read_on", session_id="long", message_id="default:3"))
    assert "offset=2000" in page and len(page) < 2300
    assert "THE END" in str(
        result_of(memory, "conversations_read_on", session_id="long", message_id="default:3", offset=27000)
    )


def test_the_current_session_can_be_left_out(pond):
    chat(pond, "now", "heron", "ok", project="ann")
    assert run(PondMemoryStore(pond.project("ann"), exclude_session="now").search("heron")) == []


@pytest.mark.parametrize("options", [{}, {"project": None}, {"project": ""}])
def test_it_needs_a_project(pond, options):
    with pytest.raises(InvalidInputError, match="project"):
        PondMemoryStore(pond, **options)


def test_a_long_excluded_session_does_not_crowd_out_the_others(pond):
    chat(pond, "earlier", "I once saw a heron by the old mill on the river", "Lovely.")
    agent_on(PondSessionManager("now", pond), messages=[said("user", "heron") for _ in range(200)])

    found = run(PondMemoryStore(pond, project="default", exclude_session="now").search("heron"))
    assert [entry.metadata["session_id"] for entry in found] == ["earlier"]
