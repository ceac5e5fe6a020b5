"""A converted session works on its first turn: the model is told of the move, and no API refuses what it is sent."""

import pytest
from strands import Agent
from strands.agent import NullConversationManager

from strands_pond import PondSessionManager
from strands_pond.testing import ScriptedModel

from ..support.agents import agent_on, chat, repository_manager, said, texts
from ..support.clients import (
    Bedrock,
    Claude,
    ClaudeCode,
    Codex,
    Gemini,
    Llama,
    Mistral,
    Opencode,
    Pi,
    Strands,
    StrandsRepository,
)
from ..support.media import pdf, picture
from .sources import CODEX, OPENCODE, call, document, image, result, spoken, store_messages, turn

NOTE = "strands-pond moved this conversation"


def notes(sent):
    return [item.text for item in sent if NOTE in item.text]


@pytest.mark.parametrize("client", [Claude, ClaudeCode, Codex, Opencode, Pi, Gemini, Strands, StrandsRepository])
def test_the_note_reaches_the_model_and_no_reader(filled, start, client):
    client = start(client)
    source, name = (OPENCODE, "opencode") if client.name == "codex" else (CODEX, "Codex")
    resumed = client.resume(filled, source)
    (note,) = notes(client.carry_on(filled, resumed))
    if client.name != "strands" and client.sessions.exists():
        assert not filled.import_path(client.sessions).problems

    assert f"from {name}." in note and "may not exist here" in note
    assert all(f"({count})" in note for count in resumed.omitted.values())
    assert ("nothing" in note) == (not resumed.omitted)
    assert not [text for text in spoken(filled, resumed.session_id) if NOTE in text]
    assert NOTE not in filled.session(resumed.session_id).title and not filled.search(f'"{NOTE}"', tools=True)


def test_notes_do_not_pile_up(pond, start):
    chat(pond, "chat", "Hello", "Hi")
    session_id = "chat"
    for to in ("claude", "codex", "opencode", "strands"):
        resumed = pond.resume(session_id, to)
        session_id = resumed.session_id
        assert resumed.omitted == {}

    sent = start(Strands).carry_on(pond, resumed)

    assert [item.text for item in sent] == ["Hello", *notes(sent), "Hi", "What next?"]
    assert len(notes(sent)) == 1 and "from opencode." in sent[1].text and "nothing" in sent[1].text


def test_a_note_that_a_client_joined_to_the_request_is_still_found(pond):
    chat(pond, "chat", "Hello", "Hi")
    request, note = pond.history(pond.resume("chat", "codex").session_id)[0].parts
    store_messages(pond, "joined", said("user", request.text + note.text + "And more"))

    assert spoken(pond, "joined") == ["Hello\nAnd more"]
    assert len(notes(pond.history(pond.resume("joined", "codex").session_id)[0].parts)) == 1


def by_way_of_claude(pond, *messages):
    """So that it is converted for Strands too."""
    store_messages(pond, "source", *messages)
    return pond.resume("source", "claude", max_tokens=10**6)


@pytest.mark.parametrize(
    ("data", "media_type"),
    [
        (picture("JPEG"), "image/jpeg"),
        (picture("WEBP"), "image/webp"),
        (picture("GIF"), "image/gif"),
        (picture(width=8000), "image/png"),
        (pdf(), "application/pdf"),
        (picture(width=8001), None),
        (picture() + bytes(3_750_000), None),
        (pdf() + bytes(4_500_000), None),
        (picture(width=4000)[:50], None),
        (picture("BMP"), None),
        (b"<svg></svg>", None),
    ],
    ids=lambda value: len(value) if isinstance(value, bytes) else value,
)
def test_a_file_is_what_its_bytes_are_or_is_left_out(pond, data, media_type):
    resumed = by_way_of_claude(
        pond,
        turn("user", {"text": "Look"}, image(data)),
        turn("assistant", call("a")),
        turn("user", result("a", "seen", image(data))),
    )
    parts = [part for message in pond.history(resumed.session_id) for part in message.parts]
    files = [(file.media_type, file.data) for part in parts for file in (part, *part.files) if file.type == "file"]

    assert (files, resumed.omitted) == (([(media_type, data)] * 2, {}) if media_type else ([], {"file": 2}))


@pytest.mark.parametrize("client", [Bedrock, Llama, Mistral, ClaudeCode, Codex, Opencode, Pi, Gemini])
def test_no_api_refuses_it(pond, start, client):
    jpeg = image(picture("JPEG"))
    messages = [
        turn("user", {"text": "Compare"}, *[jpeg] * 23),
        turn("assistant", call("toolu_01AAAAAAAAAAAA1"), call("toolu_01AAAAAAAAAAAA2")),
        turn(
            "user", result("toolu_01AAAAAAAAAAAA1", "a", jpeg), result("toolu_01AAAAAAAAAAAA2", "b"), {"text": "Stop"}
        ),
        said("assistant", "Stopped."),
        turn("user", *[document(pdf(), "a  b.pdf " * 40)] * 7),
        turn("assistant", call("cut-off")),
    ]
    source = by_way_of_claude(pond, *messages)
    client = start(client)
    resumed = client.resume(pond, source.session_id if client.name == "strands" else "source")
    sent = client.carry_on(pond, resumed)

    assert source.omitted == {"file": 5}
    assert len({item.call_id for item in sent if item.kind == "result"}) == 3
    assert "Stop" in [item.text.strip() for item in sent]
    assert [item.media_type for item in sent].count("image/jpeg") == 21
    if client.name == "strands":
        assert [item.media_type for item in sent].count("application/pdf") == 5


def test_a_documents_name_is_one_that_bedrock_takes(pond, start):
    names = ["résumé  (final).pdf", "x" * 300, "", "same", "same"]
    store_messages(pond, "source", turn("user", {"text": "Read"}, *(document(pdf(), name) for name in names)))
    bedrock = start(Bedrock)
    # Of the other clients, only opencode keeps a file's name.
    bedrock.carry_on(pond, bedrock.resume(pond, pond.resume("source", "opencode").session_id))

    blocks = bedrock.model.conversations[0].request["messages"][0]["content"]
    assert len({block["document"]["name"] for block in blocks if "document" in block}) == 5


class Stateful(ScriptedModel):
    """As OpenAI's Responses API with `store`: it has the earlier turns if it is given the last response's id."""

    stateful = True

    async def stream(self, *arguments, model_state=None, **options):
        async for event in super().stream(*arguments, **options):
            yield event
        model_state["response_id"] = "resp_1"


def ask_stateful(manager, prompt, *steps):
    agent = Agent(Stateful(*steps), session_manager=manager, callback_handler=None)
    agent(prompt)
    return [text.partition("<system-reminder>")[0] for text in texts(agent.model.requests[0])]


@pytest.mark.parametrize("manager", [PondSessionManager, repository_manager])
class TestAStatefulModel:
    @pytest.fixture
    def converted(self, pond):
        chat(pond, "chat", "Hello", "Hi")
        return pond.resume(pond.resume("chat", "codex", project="default").session_id, "strands").session_id

    def test_gets_the_history_until_it_has_a_response_id(self, pond, manager, converted):
        assert ask_stateful(manager(converted, pond), "One") == ["Hello", "Hi", "One"]
        assert ask_stateful(manager(converted, pond), "Two") == ["Two"]
        assert spoken(pond, converted) == ["Hello", "Hi", "One", "ok", "Two", "ok"]

    def test_gets_it_after_a_first_turn_that_failed(self, pond, manager, converted):
        with pytest.raises(Exception, match="division by zero"):
            ask_stateful(manager(converted, pond), "One", lambda messages: 1 / 0)

        assert ask_stateful(manager(converted, pond), "Again") == ["Hello", "Hi", "One", "Again"]

    def test_gets_it_in_a_branch(self, pond, manager):
        for prompt in ("One", "Two"):
            ask_stateful(manager("chat", pond), prompt)
        branch = pond.resume("chat", "strands", before=pond.history("chat")[2])

        assert ask_stateful(manager(branch.session_id, pond), "Other") == ["One", "ok", "Other"]

    def test_gets_what_was_said_to_another_model(self, pond, manager):
        agent_on(manager("chat", pond), "Hi", conversation_manager=NullConversationManager())("Hello")

        assert ask_stateful(manager("chat", pond), "One") == ["Hello", "Hi", "One"]
