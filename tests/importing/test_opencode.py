import json
import subprocess
import sys
from contextlib import closing

import apsw
import pytest

from strands_pond import InvalidInputError

from ..support import programs
from ..support.stores import bytes_under
from .opencode_databases import COLUMNS, SECRET, child_of, create, sample_export, save
from .samples import EXPORT, PROJECT, contents, copied, said_in

SESSION = sample_export()["info"]["id"]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "open code #1" / "opencode.db"


def restored(pond, folder):
    (file,) = pond.resume(SESSION, "opencode", folder=folder).paths
    return json.loads(file.read_bytes())


def written(export, path):
    path.write_text(json.dumps(export))
    return path


def half_done():
    export = sample_export()
    reply = export["messages"][-1]
    del reply["info"]["time"]["completed"], reply["parts"][2:]
    reply["parts"][1]["text"] = "halfway"
    return export


def test_an_export_comes_back_as_it_was(store, tmp_path):
    pond = store.open()
    pond.import_path(EXPORT)

    assert [(s.id, s.project, s.title) for s in pond.sessions()] == [(SESSION, PROJECT, "Duck count summary")]
    assert restored(pond, tmp_path / "out") == sample_export()


def test_an_export_that_powershell_redirected(pond, tmp_path):
    (tmp_path / "export.json").write_text(EXPORT.read_text(), encoding="utf-16")
    pond.import_path(tmp_path / "export.json")
    assert restored(pond, tmp_path / "out") == sample_export()


def test_the_real_programs_database_gives_what_it_exports(pond, tmp_path):
    features = ("AUTOUPDATE", "MODELS_FETCH", "DEFAULT_PLUGINS", "LSP_DOWNLOAD", "CLAUDE_CODE")
    environment = programs.bare_environment(tmp_path / "home", **{f"OPENCODE_DISABLE_{name}": "1" for name in features})

    def opencode(*arguments):
        command = [programs.require("opencode"), "--pure", *map(str, arguments)]
        return subprocess.run(command, env=environment, cwd=tmp_path, capture_output=True, check=True).stdout

    opencode("import", EXPORT)
    exported = json.loads(opencode("export", SESSION))
    folder = tmp_path / "home" / ".local" / "share" / "opencode"
    before = contents(folder)

    assert pond.import_path(folder).problems == []
    assert restored(pond, tmp_path / "out") == exported
    assert contents(folder) == before
    with closing(apsw.Connection(str(folder / "opencode.db"))) as database:
        for table, columns in COLUMNS.items():
            real = [name for _, name, *_ in database.execute(f"PRAGMA table_info({table})")]
            assert real == [column.split()[0] for column in columns.split(",")]


@pytest.mark.parametrize("state", ["closed", "in use", "crashed", "copied without its index", "linked"])
def test_a_database_is_read_whole_and_left_as_it_was(sqlite_store, path, tmp_path, state):
    with closing(create(path, sample_export())) as database:
        if state == "closed":
            database.close()
        elif state == "linked":
            (tmp_path / "link.db").symlink_to(path)
        elif state != "in use":
            path = copied(path.parent, tmp_path / "backup") / path.name
            if state != "crashed":
                path.with_name("opencode.db-shm").unlink()
        before = sorted(path.parent.iterdir()), bytes_under(path.parent)

        # In one process, SQLite's connections would share the writer's index.
        named = tmp_path / "link.db" if state == "linked" else path
        subprocess.run([sys.executable, "-m", "strands_pond", "--url", sqlite_store.url, "import", named], check=True)

        assert (sorted(path.parent.iterdir()), bytes_under(path.parent)) == before
    assert restored(sqlite_store.open(), tmp_path / "out")["messages"] == sample_export()["messages"]
    assert SECRET.encode() not in sqlite_store.raw()


@pytest.mark.parametrize("secret", ["value FROM credential", "access_token FROM account"])
def test_the_credential_tables_cannot_be_read(pond, path, secret):
    with closing(create(path, sample_export())) as database:
        database.execute(
            f"DROP TABLE part; CREATE VIEW part (id, message_id, session_id, time_updated, data) AS "
            f"SELECT 1, 1, '{SESSION}', 1, {secret}"
        )
    with pytest.raises(InvalidInputError, match=r"prohibited|not authorized"):
        pond.import_path(path)


def test_an_export_and_the_database_are_one_session(pond, path):
    create(path, sample_export()).close()
    pond.import_path(EXPORT)
    report = pond.import_path(path)
    assert (report.records, report.unchanged) == (0, 1)


@pytest.mark.parametrize("child_first", [False, True])
def test_a_child_session_is_erased_with_its_parent(pond, path, tmp_path, child_first):
    child = child_of(sample_export())
    if child_first:
        pond.import_path(written(child, tmp_path / "child.json"))
    create(path, sample_export(), *([] if child_first else [child])).close()
    pond.import_path(path)

    assert (pond.session("ses_child").parent, pond.session("ses_child").title) == (SESSION, "Subtask")
    pond.erase(SESSION)
    pond.import_path(path)
    assert pond.sessions() == []


def test_a_message_that_was_half_done_is_completed(pond, path, tmp_path):
    create(path, half_done()).close()
    pond.import_path(path)
    assert said_in(pond, SESSION)[-1] == "halfway"

    with closing(apsw.Connection(str(path))) as database:
        save(database, sample_export(), now=2)
    pond.import_path(path)
    pond.import_path(written(half_done(), tmp_path / "earlier.json"))

    assert restored(pond, tmp_path / "out")["messages"] == sample_export()["messages"]
    assert pond.search("halfway") == []


def test_a_bad_row_costs_nothing_else(pond, path):
    with closing(create(path, sample_export(), child_of(sample_export()))) as database:
        database.execute("UPDATE part SET data = '{' WHERE id = 'prt_child'")
        database.execute("UPDATE session SET title = 'Duck ' || CAST(x'eda0be' AS TEXT) WHERE id = ?", (SESSION,))

    (problem,) = pond.import_path(path).problems

    assert problem.startswith(f"{path}:prt_child: ")
    assert pond.session(SESSION).title == "Duck \ud83e"
    assert said_in(pond, SESSION)[-1] == "ok"


def test_a_database_whose_rows_have_no_times_of_change_is_read_whole_each_time(pond, tmp_path):
    path = tmp_path / "opencode.db"
    with closing(apsw.Connection(str(path))) as database:
        database.execute("""
            CREATE TABLE session (id, directory, time_created, time_updated);
            CREATE TABLE message (id, session_id, time_created, data);
            CREATE TABLE part (id, message_id, session_id, data);
            INSERT INTO session VALUES ('ses_a', '/p', 1, 1), ('ses_b', '/p', 1, 1);
            INSERT INTO message SELECT 'msg_' || id, id, 1, '{"role": "user"}' FROM session;
            INSERT INTO part SELECT 'prt_' || id, id, session_id, '{"type": "text", "text": "ott"}' FROM message;
        """)
        assert pond.import_path(path).sessions == 2
        database.execute("UPDATE part SET data = replace(data, 'ott', 'otters') WHERE session_id = 'ses_b'")
    pond.import_path(path)

    assert (said_in(pond, "ses_a"), said_in(pond, "ses_b")) == (["ott"], ["otters"])
