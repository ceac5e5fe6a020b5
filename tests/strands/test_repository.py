"""`PondRepository`, called directly and shared between managers."""

import pickle

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, precondition, rule, run_state_machine_as_test
from strands.session import RepositorySessionManager
from strands.types.exceptions import SessionException
from strands.types.session import Session, SessionAgent, SessionMessage, SessionType

from strands_pond import ConflictError, InvalidInputError, NotFoundError, PondRepository
from strands_pond.log.limits import MAX_NESTING, MAX_RECORD_BYTES

from ..support.agents import agent_on, said, texts

any_text = st.text(st.characters(exclude_categories=()), max_size=20)
any_value = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | any_text | st.binary(max_size=20),
    lambda inner: (
        st.lists(inner, max_size=4)
        | st.dictionaries(any_text | st.sampled_from(["__bytes_encoded__", "data"]) | st.integers(), inner, max_size=4)
    ),
)
any_message = st.fixed_dictionaries(
    {"role": st.sampled_from(["user", "assistant"]), "content": st.lists(any_value, max_size=3)}
)


def with_agent(pond, session_id="chat"):
    repository = PondRepository(pond)
    repository.create_session(Session(session_id, SessionType.AGENT))
    repository.create_agent(session_id, SessionAgent("a", {}, {}))
    return repository


def test_any_message_comes_back_as_it_went_in(pond):
    repository, positions = with_agent(pond), iter(range(10_000))

    @given(any_message, any_value)
    @settings(max_examples=300)
    def check(message, state):
        sent = SessionMessage(message, next(positions))
        repository.create_message("chat", "a", sent)
        repository.update_agent("chat", SessionAgent("a", {"value": state}, {"value": state}))

        other = PondRepository(pond)
        assert repr(other.read_message("chat", "a", sent.message_id)) == repr(sent)
        agent = other.read_agent("chat", "a")
        assert repr(agent.state) == repr(agent.conversation_manager_state) == repr({"value": state})
        assert pond.history("chat", limit=1)[0].id == f"a:{sent.message_id}"

    check()


def test_it_behaves_like_a_dictionary(store):
    pond, names = store.open(), iter(range(10_000))
    ids, words = st.integers(0, 8), st.sampled_from(["heron", "otter", "newt"])

    class Machine(RuleBasedStateMachine):
        def __init__(self):
            super().__init__()
            self.session = f"chat-{next(names)}"
            self.repository = with_agent(pond, self.session)
            self.model, self.state = {}, {}

        @rule(position=ids, word=words)
        def create(self, position, word):
            message = SessionMessage(said("user", word), position)
            if self.model.setdefault(position, word) == word:
                self.repository.create_message(self.session, "a", message)
            else:
                with pytest.raises(ConflictError):
                    self.repository.create_message(self.session, "a", message)
                self.reload()

        @precondition(lambda self: self.model)
        @rule(data=st.data(), word=words, as_redaction=st.booleans())
        def update(self, data, word, as_redaction):
            position = data.draw(st.sampled_from(sorted(self.model)))
            new = said("user", word)
            message = (
                SessionMessage(said("user", "original"), position, new)
                if as_redaction
                else SessionMessage(new, position)
            )
            self.repository.update_message(self.session, "a", message)
            self.model[position] = word
            stored = self.repository.read_message(self.session, "a", position)
            assert (stored.message, stored.redact_message) == (new, new if as_redaction else None)

        @rule(value=st.integers())
        def set_state(self, value):
            self.state = {"value": value}
            self.repository.update_agent(self.session, SessionAgent("a", self.state, {}))

        @rule()
        def reload(self):
            assert self.repository.read_agent(self.session, "a").state == self.state

        @rule(offset=ids, limit=st.none() | ids)
        def page(self, offset, limit):
            listed = PondRepository(pond).list_messages(self.session, "a", limit, offset)
            assert [(m.message_id, *texts([m.to_message()])) for m in listed] == sorted(self.model.items())[offset:][
                :limit
            ]

    effort = {"max_examples": 100} if store.kind == "sqlite" else {"max_examples": 4, "phases": ["generate"]}
    run_state_machine_as_test(Machine, settings=settings(stateful_step_count=20, **effort))


def test_what_does_not_exist(pond):
    repository = with_agent(pond)

    assert repository.read_session("none") is repository.read_agent("chat", "none") is None
    assert repository.read_message("chat", "a", 0) is repository.read_multi_agent("chat", "none") is None
    for call in (
        lambda: repository.list_messages("none", "a"),
        lambda: repository.list_messages("chat", "none"),
        lambda: repository.update_agent("chat", SessionAgent("none", {}, {})),
        lambda: repository.update_message("chat", "a", SessionMessage(said("user", "x"), 0)),
    ):
        with pytest.raises(NotFoundError) as error:
            call()
        assert isinstance(pickle.loads(pickle.dumps(error.value)), SessionException)


def test_an_exact_retry_changes_nothing(store):
    session, agent = Session("chat", SessionType.AGENT), SessionAgent("a", {"n": 1}, {})
    message = SessionMessage(said("user", "hello"), 0)
    for repository in (PondRepository(store.open()), PondRepository(store.open())):
        assert repository.create_session(session) == repository.read_session("chat")
        repository.create_agent("chat", agent)
        repository.create_message("chat", "a", message)

    assert repository.read_agent("chat", "a") == agent
    assert repository.list_messages("chat", "a") == [message]
    with pytest.raises(ConflictError, match="already exists"):
        repository.create_session(Session("chat", SessionType.AGENT))


def test_one_repository_tells_its_managers_apart(pond):
    repository = PondRepository(pond)

    def start(*steps):
        return agent_on(RepositorySessionManager("chat", session_repository=repository), *steps)

    winner, loser = start(), start()
    winner.state.set("by", "winner")
    winner("mine")
    for _ in range(4):
        start()
        loser.state.set("by", "loser")
        with pytest.raises(ConflictError):
            loser("no, mine")
    winner("still mine")

    assert start().state.get("by") == "winner"
    assert texts(pond.history("chat"))[::2] == ["mine", "still mine"]


def test_a_redaction_from_outside_does_not_stop_the_agent(pond):
    agent = agent_on(RepositorySessionManager("chat", session_repository=PondRepository(pond)))
    agent("swordfish")

    PondRepository(pond).update_message("chat", "default", SessionMessage(agent.messages[0], 0, said("user", "gone")))
    agent("next")

    assert texts(pond.history("chat")) == ["gone", "ok", "next", "ok"]


def test_rewriting_state_keeps_one_copy(own_store):
    pond, rounds = own_store.open(fsync=False), 1000 if own_store.kind == "sqlite" else 100
    repository = with_agent(pond)
    for number in range(rounds):
        repository.update_agent("chat", SessionAgent("a", {"number": number, "filler": "x" * 5000}, {}))
    pond.close()

    assert len(own_store.raw()) < 200_000


def nested(depth):
    value = []
    for _ in range(depth):
        value = [value]
    return value


@pytest.mark.parametrize(
    ("message", "position", "cause"),
    [
        (said("user", "x"), -1, "message id"),
        (said("user", "x"), "0", "message id"),
        ("just text", 0, "'role'"),
        ({"role": "user", "content": nested(MAX_NESTING + 1)}, 0, "nested"),
        ({"role": "user", "content": nested(100_000)}, 0, "nested"),
        ({"role": "user", "content": [{(1, 2): 3}]}, 0, "keys"),
        ({"role": "user", "content": [10**5000]}, 0, "digits"),
        ({"role": "user", "content": [memoryview(bytearray(MAX_RECORD_BYTES))]}, 0, "limit is 128 MiB"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_input_is_named_and_writes_nothing(pond, message, position, cause):
    repository = with_agent(pond)

    with pytest.raises(InvalidInputError, match=cause):
        repository.create_message("chat", "a", SessionMessage(message, position))
    assert repository.list_messages("chat", "a") == []


def test_projects_keep_apart(pond):
    with_agent(pond.project("ann"))

    assert PondRepository(pond, project="ann").read_session("chat")
    assert PondRepository(pond).read_session("chat") is None
    for project in (None, "", "bob"):
        with pytest.raises(InvalidInputError, match="project"):
            PondRepository(pond.project("ann"), project=project)


def test_seams_given_one_path_share_a_handle_until_the_file_is_replaced(tmp_path):
    path = tmp_path / "pond.db"
    first = with_agent(path)
    assert PondRepository(str(path))._writer is first._writer

    first.close()
    path.unlink()
    assert PondRepository(path).read_session("chat") is None
