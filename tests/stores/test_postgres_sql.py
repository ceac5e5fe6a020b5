"""`sql` in PostgreSQL's dialect, and its guards. They run as a superuser, whom the server would refuse nothing."""

from contextlib import closing
from datetime import date

import pytest

from strands_pond import InvalidInputError, Pond
from strands_pond.stores import results

from ..support.agents import chat
from ..support.postgres import SchemaStore


@pytest.fixture(scope="module")
def store(postgres_server, tmp_path_factory):
    with closing(SchemaStore(postgres_server, tmp_path_factory.mktemp("hosts"))) as store:
        chat(store.open(), "chat", "my own words?", "ok", project="ann")
        chat(store.open(), "chat", "swordfish", "ok", project="bob")
        yield store


@pytest.fixture(scope="module")
def whole(store):
    with Pond(f"{store.server.admin_url()}?schema={store.schema}") as pond:
        yield pond


@pytest.mark.parametrize("confined", [False, True])
def test_ordinary_queries_work(store, whole, confined):
    pond, sessions = (whole.project("ann"), 1) if confined else (whole, 2)
    today = whole.sessions()[0].created_at.date().isoformat()
    expected = {
        "SELECT count(*) FROM messages; -- all of them": 2 * sessions,
        f'select count(*) /* a /* nested */ one */ from {store.schema}."parts"': 2 * sessions,
        "WITH messages AS (SELECT * FROM messages) SELECT count(*) FROM messages": 2 * sessions,
        "SELECT count(m.role) FROM sessions JOIN messages m USING (project, session_id)": 2 * sessions,
        "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 5) SELECT sum(i) FROM n": 15,
        "SELECT date(timestamp) FROM messages WHERE timestamp > now() - interval '1 day'": today,
        "SELECT to_char(date_trunc('day', created_at), 'YYYY-MM-DD') FROM sessions": today,
        "SELECT string_agg(upper(role), ',' ORDER BY role) FROM messages WHERE project = 'ann'": "ASSISTANT,USER",
        "SELECT variant_data->>'text' FROM parts WHERE variant_data ? 'text' AND project ILIKE 'A%' ORDER BY id": (
            "my own words?"
        ),
        "SELECT avg(output_tokens) / 2 FROM messages": 2.5,
        "SELECT rank() OVER (ORDER BY length(title)) FROM sessions": 1,
        "SELECT count(*) FROM messages WHERE to_tsvector(search_text) @@ to_tsquery('word')": 1,
        "SELECT (ARRAY[1, 2, 3])[2:3]": [2, 3],
        "SELECT metadata FROM sessions": "{}",
        "SELECT make_interval(days := 1)": "1 day",
        "SELECT E'it\\'s; pg_class' || $a$ $$ pond.logs $a$ || 'x''y\\'": "it's; pg_class $$ pond.logs x'y\\",
        "VALUES (-1.5e1::float8)": -15,
    }
    assert {query: next(iter(pond.sql(query)[0].values())) for query in expected} == expected
    assert pond.sql('SELECT 1 AS a, 2 AS "a:1", 3 AS a') == [{"a": 1, "a:1": 2, "a:2": 3}]


def test_parameters_stay_values(whole):
    query = (
        "SELECT '?' AS \"?\", ?::int + ?2 + ?2 AS n FROM parts WHERE variant_data ?? ? AND id LIKE '%:0' LIMIT ? -- ?"
    )
    assert whole.sql(query, ["1", 2, "text", 1]) == [{"?": "?", "n": 5}]
    assert whole.sql("SELECT :a::text AS a, :b AS b", {"a": 1, "b": "'; --"}) == [{"a": "1", "b": "'; --"}]
    query = "SELECT count(*) AS n FROM messages WHERE timestamp >= ? AND timestamp > ? AND role = ANY(?)"
    assert whole.sql(query, ["2020-01-01T00:00:00.000Z", date(2020, 1, 1), ["user"]]) == [{"n": 2}]
    query = "SELECT count(*) AS n FROM messages WHERE (:at IS NULL OR timestamp < :at) AND concat(:a, role) = :b"
    counts = [whole.sql(query, {"at": at, "a": "a ", "b": "a user"}) for at in (None, "2020-01-01")]
    assert counts == [[{"n": 2}], [{"n": 0}]]
    for query, params in [
        ("?", []),
        ("$1", []),
        (":a, $1", {"a": 1}),
        ("?, ?", [1]),
        ("?", [1, 2]),
        (":a", {"b": 1}),
        ("?", [object()]),
        ("?", ["\0"]),
        ("?", ["\ud800"]),
    ]:
        with pytest.raises(InvalidInputError):
            whole.sql(f"SELECT {query}", params)


@pytest.mark.parametrize("confined", [False, True])
@pytest.mark.parametrize(
    "query",
    [
        "DELETE FROM {schema}.entries",
        "WITH gone AS (DELETE FROM sessions RETURNING 1) SELECT * FROM gone",
        "SELECT 1 INTO made",
        "SELECT 1; COMMIT; DROP SCHEMA {schema} CASCADE",
        "SELECT 1) AS q UNION SELECT * FROM (SELECT 1",
        "COPY (SELECT 1) TO '{folder}/out'",
        "EXPLAIN SELECT 1",
        "SET transaction_read_only = off",
        "SELECT pg_read_file('{folder}/data/PG_VERSION')",
        "SELECT * FROM \"pg_ls_dir\"('{folder}')",
        "SELECT U&\"\\0070g_read_file\"('{folder}/data/PG_VERSION')",
        "SELECT lo_import('{folder}/data/PG_VERSION')",
        "SELECT ('{folder}/data/PG_VERSION'::text).LO_IMPORT",
        "SELECT set_config /**/ ('statement_timeout', '0', true)",
        "SELECT (ARRAY[1])[1:length(current_setting('data_directory'))]",
        "SELECT (ARRAY[1])[1:current_setting('port')::int]",
        "SELECT pg_advisory_lock(1)",
        "SELECT pg_reload_conf()",
        "SELECT nextval('{schema}.record_ids')",
        "SELECT query_to_xml('SELECT * FROM {schema}.messages', true, true, '')",
        "SELECT table_to_xml('{schema}.messages', true, true, '')",
        "SELECT * FROM ts_stat('SELECT to_tsvector(search_text) FROM {schema}.messages')",
        "SELECT treat('SELECT to_tsvector(search_text) FROM {schema}.messages' AS ts_stat)",
        "SELECT treat('port' AS \"current_setting\")",
        "SELECT 10::oid::regrole",
        "SELECT '{{10}}'::_regrole",
        "SELECT regclass '{schema}.entries'",
        "SELECT makeaclitem(10, 10, 'SELECT', false)",
        "SELECT acldefault('r', 10)",
        "SELECT regclasssend('{schema}.entries')",
        "SELECT pg_typeof(1) UNION ALL SELECT generate_series(16384, 17000)",
        "SELECT '{{\"(10,,10,)\"}}'::_pg_namespace",
        "SELECT satisfies_hash_partition(NULL, 1, 0, 1)",
        "SELECT * FROM entries",
        "SELECT * FROM {schema}.entries",
        'SELECT * FROM chats."{schema}" . entries',
        "SELECT * FROM pg_stats",
        "SELECT * FROM information_schema.tables",
        "SELECT E'a'\n'\\', search_text FROM {schema}.entries --'",
        "SELECT '\ud800'",
        "SELECT 1 /*",
        "SELECT 1 / 0",
        "",
    ],
)
def test_everything_else_is_refused(store, whole, query, confined):
    pond = whole.project("ann") if confined else whole
    with pytest.raises(InvalidInputError):
        pond.sql(query.format(schema=store.schema, folder=store.server.folder))
    assert not (store.server.folder / "out").exists() and len(whole.sessions()) == 2


def test_a_confined_handle_reaches_only_its_project(whole):
    ann = whole.project("ann")

    for view, column in (("messages", "search_text"), ("sessions", "title"), ("parts", "variant_data::text")):
        assert "swordfish" not in repr(ann.sql(f"TABLE {view}"))
        # A condition that fails on another project's row would quote it.
        assert ann.sql(f"SELECT 1 FROM {view} WHERE (CASE WHEN {column} ~ 'sword' THEN {column} END)::int > 0") == []
    assert [row["output_tokens"] for row in ann.usage(["project"])] == [5]


def test_a_query_has_limits_of_time_and_size(whole, monkeypatch):
    with pytest.raises(InvalidInputError, match="seconds"):
        whole.sql("SELECT pg_sleep(0.02) FROM generate_series(1, 10000)", timeout=0.1)
    monkeypatch.setattr(results, "MAX_RESULT_BYTES", 10_000)
    with pytest.raises(InvalidInputError, match="LIMIT"):
        whole.sql("SELECT generate_series(1, 1e12)")
    assert whole.sql("SELECT 1 AS n", timeout=float("inf")) == [{"n": 1}]
