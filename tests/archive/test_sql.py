from contextlib import nullcontext

import pytest
from strands import tool

from strands_pond import InvalidInputError, PondSessionManager
from strands_pond.stores.sqlite import sql
from strands_pond.testing import Call

from ..support.agents import agent_on, chat, returning
from ..support.bulk import store_lines


@tool
def broken() -> str:
    """Always fail."""
    raise OSError("disk on fire")


@pytest.fixture
def filled(pond):
    chat(pond, "chat", "my own words", "ok", project="ann")
    chat(pond, "chat", "swordfish", "ok", project="bob")
    return pond


def test_which_tools_fail_most_and_tokens_by_day(own_store):
    pond = own_store.open()
    steps = Call("broken", {}), Call("fetch", {"n": 1}), Call("broken", {})
    agent_on(PondSessionManager("chat", pond), *steps, tools=[broken, returning([{"text": "x"}])])("Go")

    assert pond.sql("SELECT tool_name, count(*) AS n FROM parts WHERE is_failure GROUP BY 1") == [
        {"tool_name": "broken", "n": 2}
    ]
    assert pond.sql(
        "SELECT date(timestamp) AS day, model, sum(output_tokens) AS tokens FROM messages "
        "WHERE output_tokens > 0 GROUP BY 1, 2"
    ) == [{"day": pond.history("chat")[0].created_at.date().isoformat(), "model": "scripted", "tokens": 20}]
    assert pond.sql(
        "SELECT role, CAST(variant_data -> 'params' ->> 'n' AS integer) AS n "
        "FROM messages JOIN parts USING (session_id, message_id) WHERE type = 'tool_call' AND tool_name = :name",
        {"name": "fetch"},
    ) == [{"role": "assistant", "n": 1}]


@pytest.mark.parametrize("confined", [False, True])
def test_ordinary_queries_work(filled, confined):
    pond = filled.project("ann") if confined else filled
    sessions = 1 if confined else 2
    expected = {
        "SELECT count(*) FROM sessions": sessions,
        "SELECT count(*) FROM messages; -- all of them": 2 * sessions,
        "select count(*) from PARTS": 2 * sessions,
        "WITH m AS (SELECT * FROM messages) SELECT count(*) FROM m": 2 * sessions,
        "SELECT count(*) FROM sessions, json_each('[1, 2]')": 2 * sessions,
        "SELECT count(*) FROM sessions JOIN messages USING (project, session_id)": 2 * sessions,
        "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 5) SELECT sum(i) FROM n": 15,
        "SELECT title FROM sessions WHERE project = 'ann'": "my own words",
    }
    assert {query: next(iter(pond.sql(query)[0].values())) for query in expected} == expected
    assert pond.sql("SELECT role FROM messages WHERE search_text = ?", ["' OR 1=1 --"]) == []


@pytest.mark.parametrize(
    "query",
    [
        "DELETE FROM records",
        "CREATE TEMP TABLE t (x)",
        "DROP VIEW messages",
        "ATTACH '{path}' AS other",
        "VACUUM INTO '{path}'",
        "PRAGMA journal_mode = delete",
        "SELECT * FROM pragma_table_list",
        "SELECT load_extension('{path}')",
        "SELECT 1; SELECT 2",
        "EXPLAIN QUERY PLAN SELECT * FROM messages",
        "SELECT body FROM records",
        "SELECT count(*) FROM main.RECORDS",
        "SELECT count(*) FROM index_messages",
        "SELECT * FROM dbstat",
        "SELECT sql FROM sqlite_temp_schema",
        "WITH messages AS (SELECT body FROM main.records) SELECT * FROM messages",
        "WITH sessions AS (SELECT count(*) FROM logs) SELECT * FROM sessions",
        "SELECT * FROM logs NATURAL JOIN records",
        "SELECT 1 FROM records JOIN (SELECT 1 AS seq) USING (seq)",
        "SELECT sql FROM (SELECT '' AS sql) FULL JOIN sqlite_temp_schema USING (sql)",
        "SELECT ?",
        "SELEKT",
        "SELECT '\ud800'",
        "SELECT zeroblob(900000000)",
    ],
)
def test_everything_else_is_refused(filled, tmp_path, query):
    path = tmp_path / "out.db"
    with pytest.raises(InvalidInputError):
        filled.project("ann").sql(query.format(path=path))
    assert not path.exists() and len(filled.sessions()) == 2


def test_a_confined_handle_reaches_only_its_project(filled):
    ann = filled.project("ann")

    assert "swordfish" not in repr([ann.sql(f"SELECT * FROM {view}") for view in ("sessions", "messages", "parts")])
    # A condition that fails on another project's row would quote it.
    for view, column in (("messages", "search_text"), ("sessions", "title"), ("parts", "variant_data")):
        assert (
            ann.sql(f"SELECT 1 FROM {view} WHERE json_extract('{{}}', iif({column} LIKE '%sword%', {column}, '$.a'))")
            == []
        )


def test_a_query_has_a_time_limit(filled):
    with pytest.raises(InvalidInputError, match="seconds"):
        filled.sql(
            "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n) SELECT count(*) FROM n", timeout=0.1
        )


def test_awkward_text_does_not_break_a_query(pond):
    chat(pond, "id \ud800\0", "half \ud83d and \0", "ok")
    assert pond.sql(
        "SELECT session_id, search_text FROM messages JOIN sessions USING (session_id) WHERE role = 'user'"
    ) == [{"session_id": "id \ufffd\0", "search_text": "half \ufffd and \0"}]


def test_the_time_limit_holds_when_the_rows_are_few_and_slow(pond):
    store_lines(pond, {f"s{number}": ["hi"] for number in range(20)})
    with pytest.raises(InvalidInputError, match="seconds"):
        pond.sql("SELECT length(hex(randomblob(20e6 + length(session_id)))) FROM messages", timeout=0.01)


def test_columns_of_one_name_are_all_returned(pond):
    assert pond.sql('SELECT 1 AS a, 2 AS "a:1", 3 AS a') == [{"a": 1, "a:1": 2, "a:2": 3}]


@pytest.mark.parametrize("confined", [False, True])
def test_a_join_does_not_scan_the_sessions_for_each_message(pond, monkeypatch, confined):
    store_lines(pond, {f"s{number}": ["hi", "ho"] for number in range(300)})
    steps = []

    def counting(connection, _):
        return nullcontext(connection.set_progress_handler(lambda: bool(steps.append(1)), 1))

    monkeypatch.setattr(sql, "_time_limit", counting)
    handle = pond.project("default") if confined else pond

    assert handle.sql("SELECT count(title) AS n FROM messages LEFT JOIN sessions USING (session_id)") == [{"n": 600}]
    assert 0 < len(steps) < 300 * 600
