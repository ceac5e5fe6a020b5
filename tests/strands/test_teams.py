"""Graph and Swarm, with an image in the task and an interrupt."""

import pytest
from strands import Agent
from strands.hooks import BeforeNodeCallEvent, HookProvider
from strands.multiagent import GraphBuilder, Status, Swarm

from strands_pond import ConflictError, PondSessionManager
from strands_pond.testing import Call, ScriptedModel

from ..support.agents import repository_manager

IMAGE = {"image": {"format": "png", "source": {"bytes": b"\x89PNG\0\xff"}}}


class ApproveTheWriter(HookProvider):
    def register_hooks(self, registry):
        registry.add_callback(
            BeforeNodeCallEvent, lambda event: event.node_id == "writer" and event.interrupt("approve")
        )


def members(*reader_steps):
    models = {"reader": ScriptedModel(*reader_steps), "writer": ScriptedModel("Written.")}
    return [Agent(model, name=name, callback_handler=None) for name, model in models.items()]


def graph(manager):
    builder = GraphBuilder()
    reader, writer = members("Read.")
    builder.add_edge(builder.add_node(reader, "reader"), builder.add_node(writer, "writer"))
    builder.set_max_node_executions(5).set_session_manager(manager).set_hook_providers([ApproveTheWriter()])
    return builder.build(), reader, writer


def swarm(manager):
    reader, writer = members(Call("handoff_to_agent", {"agent_name": "writer", "message": "Yours"}))
    return Swarm([reader, writer], session_manager=manager, hooks=[ApproveTheWriter()]), reader, writer


@pytest.mark.parametrize("team", [graph, swarm])
@pytest.mark.parametrize("manager", [repository_manager, PondSessionManager])
def test_a_team_resumes_after_a_restart(store, manager, team):
    [interrupt] = team(manager("job", store.open()))[0]([{"text": "Describe this"}, IMAGE]).interrupts
    answer = [{"interruptResponse": {"interruptId": interrupt.id, "response": "yes"}}]
    (resumed, reader, writer), (stale, _, _) = (team(manager("job", store.open())) for _ in range(2))

    assert resumed(answer).status == Status.COMPLETED
    assert reader.model.requests == []
    assert IMAGE in writer.model.requests[0][0]["content"]
    with pytest.raises(ConflictError):
        stale(answer)
