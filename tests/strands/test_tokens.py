"""Each response has its model, and is counted once."""

import pytest
from strands import Agent
from strands.agent.conversation_manager import SummarizingConversationManager
from strands.hooks import AfterModelCallEvent
from strands.models.routing import FallbackStrategy, ModelRouter
from strands.multiagent import GraphBuilder
from strands.types.exceptions import ContextWindowOverflowException

from strands_pond import PondSessionManager
from strands_pond.testing import Call, ScriptedModel

from ..support.agents import agent_on, repository_manager

pytestmark = pytest.mark.parametrize("manager", [PondSessionManager, repository_manager])


class Small(ScriptedModel):
    def get_config(self):
        return {**super().get_config(), "model_id": "small"}


def overflow(_):
    raise ContextWindowOverflowException("Too long")


def responses(pond):
    """By session and model. A scripted response has 5 output tokens."""
    rows = pond.sql(
        "SELECT session_id, model, sum(output_tokens) / 5 AS n FROM messages "
        "GROUP BY 1, 2 HAVING sum(output_tokens) > 0"
    )
    return {(row["session_id"], row["model"]): row["n"] for row in rows}


def summarising(**options):
    return SummarizingConversationManager(summary_ratio=0.5, preserve_recent_messages=1, **options)


def test_a_response_has_its_model_even_after_a_redaction(own_store, manager):
    agent_on(manager("chat", own_store.open()), "A secret of some length")("Hi")
    agent = Agent(Small(), session_manager=manager("chat", own_store.open()), callback_handler=None)
    agent("Again")
    pond = own_store.open()
    pond.redact("chat", "default:1")

    assert [message.model for message in pond.history("chat")] == [None, "scripted", None, "small"]


@pytest.mark.parametrize("is_an_agent", [False, True])
def test_a_summarisers_tokens_are_counted(own_store, manager, is_an_agent):
    pond = own_store.open()
    summaries = summarising(summarization_agent=Agent(Small(), callback_handler=None) if is_an_agent else None)
    agent = agent_on(manager("chat", pond), "1", "2", overflow, conversation_manager=summaries, aux_model=Small())
    for prompt in ("One", "Two", "Three", "Four"):
        agent(prompt)

    assert responses(pond) == {("chat", "scripted"): 4, ("chat", "small"): 1}


def test_a_summary_after_the_last_message_is_counted(pond, manager):
    class AfterEachTurn(SummarizingConversationManager):
        def apply_management(self, agent, **kwargs):
            self.reduce_context(agent, **kwargs)

    summaries = AfterEachTurn(summary_ratio=0.5, preserve_recent_messages=1)
    agent = agent_on(manager("chat", pond), conversation_manager=summaries, aux_model=Small())
    for turns, prompt in enumerate(("One", "Two"), 1):
        agent(prompt)
        assert responses(pond) == {("chat", "scripted"): turns, ("chat", "small"): len(agent.aux_model.requests)}


def test_a_response_has_the_model_that_a_router_chose(pond, manager):
    def fail(_):
        raise RuntimeError("Down")

    router = ModelRouter([ScriptedModel(fail), Small()], strategy=FallbackStrategy())
    Agent(router, session_manager=manager("chat", pond), callback_handler=None)("Hi")

    assert pond.history("chat")[-1].model == "small"
    assert responses(pond) == {("chat", "small"): 1}


def test_a_response_that_a_hook_retried_is_counted(pond, manager):
    def retry_once(event: AfterModelCallEvent):
        event.retry = event.attempt_count == 1

    agent_on(manager("chat", pond), hooks=[retry_once])("Hi")

    assert responses(pond) == {("chat", "scripted"): 2}


@pytest.mark.parametrize("counted_in", ["chat", "own"])
def test_a_nested_agent_is_counted_once(pond, manager, counted_in):
    own = manager("own", pond) if counted_in == "own" else None
    helper = Agent(Small(), name="helper", session_manager=own, callback_handler=None)
    agent_on(manager("chat", pond), Call("helper", {"input": "Help"}), tools=[helper.as_tool(preserve_context=True)])(
        "Hi"
    )

    assert responses(pond) == {("chat", "scripted"): 2, (counted_in, "small"): 1}


def test_an_agent_that_a_node_calls_is_counted(pond, manager):
    helper = Agent(Small(), name="helper", callback_handler=None)
    builder = GraphBuilder().set_max_node_executions(5).set_session_manager(manager("job", pond))
    builder.add_node(agent_on(None, Call("helper", {"input": "Help"}), tools=[helper.as_tool()]), "node")
    builder.build()("Go")

    assert responses(pond) == {("job", "scripted"): 2, ("job", "small"): 1}
