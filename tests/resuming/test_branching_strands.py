"""`before=` as "edit and regenerate" for a Strands chat."""

import pytest
from strands.agent.conversation_manager import SlidingWindowConversationManager, SummarizingConversationManager

from strands_pond import InvalidInputError, NotFoundError, PondSessionManager

from ..support.agents import agent_on, repository_manager, texts
from .sources import CODEX, spoken


@pytest.fixture(params=[PondSessionManager, repository_manager])
def agent(request, pond):
    return lambda session_id, *steps, **options: agent_on(request.param(session_id, pond), *steps, **options)


def count_to(agent, last, first=1):
    for number in range(first, last + 1):
        agent(f"Q{number}")


def branch(pond, text, to="strands"):
    message = next(message for message in pond.history("chat") if message.text == text)
    return pond.resume("chat", to, before=message).session_id


def test_edit_a_prompt(pond, agent):
    original = agent("chat", "A1", "A2")
    original("Q1")
    original.state.set("plan", "pro")
    original("Q2")

    edited = agent(branch_id := branch(pond, "Q2"), "A2 again")
    edited("Q2 edited")

    assert texts(edited.model.requests[0]) == ["Q1", "A1", "Q2 edited"]
    assert edited.state.get("plan") == "pro"
    assert texts(agent(branch_id).messages) == ["Q1", "A1", "Q2 edited", "A2 again"]
    assert [message.inherited for message in pond.history(branch_id)] == [True, True, False, False]
    assert spoken(pond, "chat") == ["Q1", "A1", "Q2", "A2"]


def test_regenerate_a_reply_twice(pond, agent):
    agent("chat", "A1")("Q1")
    for reply in ("second try", "third try"):
        agent(branch_id := branch(pond, "A1"), reply)()
        assert spoken(pond, branch_id) == ["Q1", reply]


def test_edit_the_first_prompt(pond, agent):
    agent("chat", "A1")("Q1")
    agent(branch_id := branch(pond, "Q1"), "Hello")("Hi")

    assert texts(agent(branch_id).messages) == ["Hi", "Hello"]


@pytest.mark.parametrize(
    ("before", "window"), [("Q4", ["Q3", "A3"]), ("Q3", ["Q1", "A1", "Q2", "A2"]), ("Q2", ["Q1", "A1"])]
)
def test_inside_and_outside_a_sliding_window(pond, agent, before, window):
    def sliding(session_id, *steps):
        return agent(session_id, *steps, conversation_manager=SlidingWindowConversationManager(window_size=4))

    count_to(sliding("chat", "A1", "A2", "A3", "A4"), 4)
    edited = sliding(branch_id := branch(pond, before))
    assert texts(edited.messages) == window

    count_to(edited, 7, first=5)
    assert texts(sliding(branch_id).messages) == ["Q6", "ok", "Q7", "ok"]


@pytest.fixture
def summarizing(agent):
    def make(session_id, *steps):
        manager = SummarizingConversationManager(summary_ratio=0.5, preserve_recent_messages=2)
        return agent(session_id, *steps, conversation_manager=manager)

    original = make("chat", "A1", "A2", "A3", "A4", "Summary", "A5")
    count_to(original, 4)
    original.conversation_manager.reduce_context(original)
    original("Q5")
    return make


@pytest.mark.parametrize(
    ("before", "window"),
    [("Q5", ["Summary", "Q3", "A3", "Q4", "A4"]), ("Q4", ["Summary", "Q3", "A3"]), ("Q2", ["Q1", "A1"])],
)
def test_a_summary_is_kept_only_if_all_that_it_covers_is(pond, summarizing, before, window):
    edited = summarizing(branch_id := branch(pond, before))
    assert texts(edited.messages) == window

    edited("Q6")
    assert texts(summarizing(branch_id).messages) == [*window, "Q6", "ok"]


def test_a_branch_from_behind_two_summaries_has_neither(pond, summarizing):
    original = summarizing("chat", "A6", "A7", "A8", "Second summary")
    count_to(original, 8, first=6)
    original.conversation_manager.reduce_context(original)
    original("Q9")

    assert texts(summarizing(branch(pond, "Q5")).messages) == ["Q1", "A1", "Q2", "A2", "Q3", "A3", "Q4", "A4"]


def test_a_summary_goes_to_another_client(pond, summarizing):
    assert spoken(pond, pond.resume("chat", "claude").session_id) == ["Summary\nQ3", "A3", "Q4", "A4", "Q5", "A5"]


@pytest.fixture
def team(agent):
    for number in (1, 2):
        for name in ("writer", "critic"):
            agent("chat", agent_id=name)(f"{name} {number}")


def test_every_agent_is_cut_at_the_same_moment(pond, agent, team):
    branch_id = branch(pond, "critic 2")

    assert texts(agent(branch_id, agent_id="writer").messages) == ["writer 1", "ok", "writer 2", "ok"]
    assert texts(agent(branch_id, agent_id="critic").messages) == ["critic 1", "ok"]
    assert spoken(pond, branch_id)[::2] == ["writer 1", "critic 1", "writer 2"]


def test_another_client_takes_one_agent(pond, team):
    with pytest.raises(InvalidInputError, match="'critic', 'writer'"):
        pond.resume("chat", "claude")

    assert spoken(pond, pond.resume("chat", "claude", agent_id="writer").session_id)[::2] == ["writer 1", "writer 2"]
    assert spoken(pond, branch(pond, "critic 2", to="claude")) == ["critic 1", "ok"]


def test_a_converted_session_is_written_for_a_named_agent_and_project(filled, agent):
    resumed = filled.resume(CODEX, "strands", project="default", agent_id="helper")

    assert agent(resumed.session_id, agent_id="helper").messages[0]["content"][0] == {"text": "Count the ducks"}


@pytest.mark.parametrize("before", ["default:9", "nobody:0", "", "-1"])
def test_an_unknown_message(pond, agent, before):
    agent("chat")("Q1")
    with pytest.raises(NotFoundError, match="no message"):
        pond.resume("chat", "strands", before=before)
