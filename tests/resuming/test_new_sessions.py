"""Where a resumed session goes, and what it leaves untouched."""

import asyncio
import uuid

import pytest
from claude_agent_sdk import project_key_for_directory

from strands_pond import InvalidInputError, NotFoundError, UnavailableError
from strands_pond.claude import PondSessionStore
from strands_pond.clients.shared.projects import project_key

from ..support.agents import chat
from ..support.stores import TRANSCRIPTS
from .sources import CLAUDE, CODEX, OPENCODE, STRANDS, import_lines, spoken

CLIENTS = ["claude", "codex", "opencode", "pi", "gemini"]
PROMPT = {"type": "user", "uuid": "a", "parentUuid": None, "message": {"role": "user", "content": "Hi"}}


def files_under(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def append(pond, session_id, **key):
    asyncio.run(PondSessionStore(pond).append({"project_key": "p", "session_id": session_id, **key}, [PROMPT]))


@pytest.mark.parametrize("to", CLIENTS)
def test_on_every_backend_it_points_at_its_source_and_twice_is_harmless(store, cwd, to):
    pond = store.open()
    chat(pond, "chat", "Count the ducks", "Three")
    resumed = pond.resume("chat", to, cwd, write_files=True)
    content = resumed.paths[0].read_bytes()

    assert store.open().resume("chat", to, cwd, write_files=True) == resumed
    assert resumed.paths[0].read_bytes() == content
    session = store.open().session(resumed.session_id)
    assert (session.parent, session.project, resumed.fidelity) == ("chat", project_key_for_directory(cwd), "foreign")
    assert spoken(pond, resumed.session_id) == ["Count the ducks", "Three"]
    assert len(pond.sessions()) == 2


@pytest.mark.parametrize(
    ("source", "to"), [(STRANDS, "strands"), (CLAUDE, "claude"), (CODEX, "codex"), (OPENCODE, "opencode")]
)
def test_back_in_its_own_client_and_folder_it_is_the_same_session(filled, source, to):
    sessions = filled.sessions()
    resumed = filled.resume(source, to, write_files=True)

    assert (resumed.session_id, resumed.fidelity, resumed.omitted) == (source, "native", {})
    assert filled.resume(source, to, write_files=True) == resumed
    assert filled.sessions() == sessions


def test_claudes_files_come_back_with_their_subagents(filled, tmp_path):
    main, subagent, sidecar = filled.resume(CLAUDE, "claude", folder=tmp_path, write_files=True).paths

    for path in (main, subagent):
        assert path.read_bytes() == (TRANSCRIPTS / "claude" / "projects" / path.relative_to(tmp_path)).read_bytes()
    assert sidecar == subagent.with_suffix(".meta.json")


@pytest.mark.parametrize("to", [*CLIENTS, "strands"])
@pytest.mark.parametrize(("source", "before"), [(CODEX, "23"), (CLAUDE, "34"), (OPENCODE, "6")])
def test_inherited_messages_double_neither_hits_nor_tokens(filled, cwd, source, before, to):
    def totals():
        hits = sorted((hit.session_id, hit.message_id) for hit in filled.search("ducks", 100, tools=True))
        return hits, filled.sql("SELECT sum(input_tokens), sum(output_tokens) FROM messages")

    earlier = totals()
    history = filled.history(filled.resume(source, to, cwd, before).session_id)

    assert history and all(message.inherited for message in history)
    assert totals() == earlier


def test_a_source_that_has_grown_gives_a_fresh_session(pond):
    agent = chat(pond, "chat", "One", "1")
    first = pond.resume("chat", "codex")
    agent("Two")
    second = pond.resume("chat", "codex")

    assert spoken(pond, first.session_id) == ["One", "1"]
    assert spoken(pond, second.session_id) == ["One", "1", "Two", "ok"]
    assert first.paths != second.paths


def test_a_result_that_was_continued_gives_a_fresh_session(filled):
    first = filled.resume(CODEX, "strands")
    chat(filled, first.session_id, "More", "ok", project=first.project)
    second = filled.resume(CODEX, "strands")

    assert spoken(filled, first.session_id) == [*spoken(filled, second.session_id), "More", "ok"]
    assert filled.resume(CODEX, "strands") == second


@pytest.mark.parametrize("allow_reuse", [False, True])
def test_a_result_that_was_erased_can_be_made_again(filled, allow_reuse):
    first = filled.resume(CODEX, "claude")
    filled.erase(first.session_id, allow_reuse=allow_reuse)
    second = filled.resume(CODEX, "claude")

    assert (second.session_id == first.session_id) == allow_reuse
    assert spoken(filled, second.session_id) == spoken(filled, CODEX)


def test_erasing_the_source_takes_the_result_and_names_its_file(filled):
    resumed = filled.resume(STRANDS, "codex")

    assert filled.erase(STRANDS).files == resumed.paths
    for session_id in (STRANDS, resumed.session_id):
        with pytest.raises(NotFoundError):
            filled.resume(session_id, "claude")


@pytest.mark.parametrize(
    ("source", "to"),
    [*((STRANDS, to) for to in CLIENTS), (CLAUDE, "claude"), (CODEX, "codex"), (OPENCODE, "opencode")],
)
def test_a_file_that_is_in_the_way_is_never_overwritten(filled, source, to):
    first = filled.resume(source, to, write_files=True)
    first.paths[0].write_text('{"mine": true}\n')
    second = filled.resume(source, to, write_files=True)

    assert first.paths[0].read_text() == '{"mine": true}\n'
    assert second.session_id != first.session_id
    assert second.paths[0].stat().st_mode & 0o077 == 0


@pytest.mark.parametrize(("source", "to"), [(CLAUDE, "claude"), (CODEX, "codex")])
def test_a_clients_own_file_that_has_grown_is_used_as_it_is(filled, home, source, to):
    first = filled.resume(source, to, write_files=True)
    with first.paths[0].open("a") as file:
        file.write('{"type": "later"}\n')
    files = files_under(home)

    assert filled.resume(source, to, write_files=True) == first
    assert files_under(home) == files


@pytest.mark.parametrize("session_id", ["../../escape", "/absolute", "*", "x" * 300, "not-a-uuid"])
@pytest.mark.parametrize("to", CLIENTS)
def test_an_id_that_the_client_cannot_take_is_replaced(pond, tmp_path, session_id, to):
    source = tmp_path / "source.json"
    if to == "claude":
        append(pond, session_id)
    elif to == "codex":
        item = {"type": "message", "role": "user", "content": [{"type": "input_text", "text": "Hi"}]}
        lines = [{"type": "session_meta", "payload": {"id": session_id}}, {"type": "response_item", "payload": item}]
        import_lines(pond, source.with_suffix(".jsonl"), lines)
    elif to == "pi":
        entry = {"type": "message", "message": {"role": "user", "content": "Hi"}}
        import_lines(pond, source.with_suffix(".jsonl"), [{"type": "session", "id": session_id, "cwd": "/p"}, entry])
    elif to == "gemini":
        lines = [{"sessionId": session_id, "projectHash": "x"}, {"id": "a", "type": "user", "content": "Hi"}]
        import_lines(pond, source.with_suffix(".jsonl"), lines)
    else:
        session_id = f"ses_{session_id}"
        message = {"info": {"id": "msg_1", "role": "user"}, "parts": [{"type": "text", "text": "Hi"}]}
        import_lines(pond, source, [{"info": {"id": session_id}, "messages": [message]}])
    folder = tmp_path / "a" / "b" / "client"

    resumed = pond.resume(session_id, to, folder=folder, write_files=True)

    assert (resumed.fidelity, spoken(pond, resumed.session_id)) == ("native", ["Hi"])
    assert [path for path in files_under(tmp_path / "a") if path.name != ".project_root"] == resumed.paths
    assert resumed.paths[0].is_relative_to(folder) and resumed.session_id[:8] in resumed.paths[0].name


def test_a_subpath_cannot_lead_out_of_the_folder(pond, home):
    session_id = str(uuid.uuid4())
    append(pond, session_id)
    append(pond, session_id, subpath="../../escape")

    with pytest.raises(InvalidInputError, match="escape"):
        pond.resume(session_id, "claude", write_files=True)
    assert not files_under(home)


def test_a_folder_that_cannot_be_written(filled, cwd):
    (cwd / "file").touch()
    with pytest.raises(UnavailableError, match="Cannot write"):
        filled.resume(STRANDS, "codex", folder=cwd / "file")


def test_an_unknown_client(filled):
    with pytest.raises(InvalidInputError, match="strands, claude, codex, opencode"):
        filled.resume(STRANDS, "emacs")


def test_for_strands_it_stays_in_its_sources_project(filled, cwd):
    assert filled.resume(CODEX, "strands", cwd).project == filled.session(CODEX).project


def test_a_confined_handle_keeps_the_result_in_its_project(pond, cwd):
    acme = pond.project("acme")
    chat(acme, "chat", "One", "1")

    assert acme.resume("chat", "claude", cwd).project == "acme"
    with pytest.raises(InvalidInputError):
        acme.resume("chat", "claude", project="rival")
    with pytest.raises(NotFoundError):
        pond.project("rival").resume("chat", "claude")


def test_a_source_that_ran_behind_a_symbolic_link_goes_where_the_sdk_looks(pond, cwd, tmp_path):
    link = tmp_path / "link"
    link.symlink_to(cwd)
    rollout = next(TRANSCRIPTS.rglob(f"*{CODEX}.jsonl"))
    (tmp_path / rollout.name).write_text(rollout.read_text().replace("/home/dev/project", str(link)))
    pond.import_path(tmp_path / rollout.name)

    assert pond.resume(CODEX, "claude").project == project_key_for_directory(link)


@pytest.mark.parametrize(
    "folder", ["/", "/t/a_b c.d", "/t/张三😀", "/t/e\u0301", "/t/\udcff", "/" + "a" * 199, "/" + "a" * 200, "/é" * 150]
)
def test_the_project_key_is_the_sdks(folder):
    assert project_key(folder) == project_key_for_directory(folder)
