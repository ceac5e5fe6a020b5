from datetime import date, datetime, timezone

import pytest
from hypothesis import given
from hypothesis import strategies as st

from strands_pond import PondSessionManager
from strands_pond.search.words import words
from strands_pond.testing import Call

from ..support.agents import agent_on, returning, texts
from ..support.bulk import store_lines

LINES = [
    "The connection pool is exhausted",
    "A pool of water, and no connection",
    "Open src/app/main.py and call get_user_by_id",
    "The user has an id, by and by; get the main app from src",
    "We fixed parseHTTPResponse in C++",
    "Crème brûlée at the CAFÉ in Łódź, Straße 5",
    "我们明天去北京开会讨论数据库",
    "北方的南京",
    "東京でデータベースを設計しました",
    "She bought two running shoes",
    "Привет, Ёлка",
    "मुझे काम चाहिए",
    "to be or not to be",
]


@pytest.fixture
def filled(own_store):
    pond = own_store.open()
    store_lines(pond, {"chat": LINES})
    return pond


def test_a_word_or_phrase_finds_only_what_contains_it(filled):
    expected = {
        '"connection pool"': [0],
        "“connection pools”": [0],
        "src/app/main.py": [2],
        "get_user_by_id": [2],
        "parsehttpresponse": [4],
        "response": [4],
        "c++": [4],
        "cafe": [5],
        "CRE\u0300ME": [5],
        "lodz": [5],
        "strasse": [5],
        "北京": [6],
        "去北京开会": [6],
        "京": [6, 7, 8],
        "データベース": [8],
        "ﾃﾞｰﾀ": [8],
        "runs": [9],
        "buy": [9],
        "елка": [10],
        "काम": [11],
        "कम": [],
        '"to be or not"': [12],
        "not": [12],
        "上海": [],
        "pooling's": [0, 1],
    }
    assert {query: sorted(LINES.index(hit.text) for hit in filled.search(query)) for query in expected} == expected


def test_a_whole_question_needs_only_some_of_its_words(filled):
    questions = {
        "What kind of shoes did she buy last week?": 9,
        "我们什么时候去北京？": 6,
        "どこでデータベースを作りましたか": 8,
    }
    assert {question: LINES.index(filled.search(question)[0].text) for question in questions} == questions
    assert filled.search('water "connection pool"')[0].text == LINES[0]


def test_nothing_typed_is_a_syntax_error(pond):
    store_lines(pond, {"chat": LINES})
    pieces = st.sampled_from([*'"*()^:-+{}\0\ud800 ', "AND", "NEAR", "NOT", "pool", "北"])

    @given(st.text(st.characters(exclude_categories=())) | st.lists(pieces).map("".join))
    def check(query):
        assert set(texts(pond.search(query))) <= set(LINES)

    check()
    assert pond.search(" ".join(f"word{number}" for number in range(5000)) + " shoes")[0].text == LINES[9]


def test_rare_words_count_for_more_and_so_do_repeats(pond):
    store_lines(
        pond, {f"{n}": [line] for n, line in enumerate(["otter", "otter otter otter", "heron", *["otter weed"] * 9])}
    )

    assert texts(pond.search("otter heron", limit=3)) == ["heron", "otter otter otter", "otter"]


def test_a_match_lends_score_to_the_turns_beside_it(pond):
    store_lines(
        pond, {"chat": ["Hello", "Hi", "What is your favourite bird?", "The kingfisher.", "Nice", "Bye", "So long"]}
    )
    store_lines(pond, {"other": ["Unrelated"]})

    assert texts(pond.search("favourite bird"))[:3] == ["What is your favourite bird?", "The kingfisher.", "Nice"]
    assert {hit.role for hit in pond.search("favourite bird", role="user")} == {"user"}


def test_words_that_are_everywhere_still_rank_and_still_match(pond):
    store_lines(pond, {"noise": ["common filler"] * 6000 + ["usual filler"] * 6000})
    store_lines(pond, {"a": ["rare alone"], "b": ["rare common usual"], "c": ["common usual"]})

    assert texts(pond.search("rare common usual", limit=2)) == ["rare common usual", "rare alone"]
    assert "common usual" in texts(pond.search("usual common", limit=2))
    assert len(pond.search("filler", limit=20_000)) == 12_000
    assert texts(pond.search("common", session_id="c")) == ["common usual"]


def test_filters(store):
    pond = store.open()
    store_lines(pond, {"may": ["heron one", "heron two"]}, "ann", at="2026-05-31T23:59:00+00:00")
    store_lines(pond, {"june": ["heron three", "ok"]}, "ann", at="2026-06-01T00:00:00+00:00")
    store_lines(pond, {"may": ["heron four", "ok"]}, "ann2")

    def found(**filters):
        return sorted(hit.text.split()[1] for hit in pond.search("heron", **filters))

    assert found() == ["four", "one", "three", "two"]
    assert found(project="ann") == ["one", "three", "two"]
    assert found(session_id="may") == ["four", "one", "two"]
    assert found(role="assistant") == ["two"]
    assert found(project="ann", until=date(2026, 5, 31)) == ["one", "two"]
    assert found(project="ann", since=datetime(2026, 6, 1, tzinfo=timezone.utc)) == ["three"]
    assert found(source="strands") == found() and found(source="opencode") == found(project="none") == []


def test_tool_traffic_is_searched_on_request(own_store):
    pond = own_store.open()
    agent_on(
        PondSessionManager("chat", pond), Call("fetch", {"path": "a\notter"}), tools=[returning([{"text": "newt"}])]
    )("Go")

    assert pond.search("otter newt") == []
    assert {(hit.role, hit.snippet) for hit in pond.search("otter newt", tools=True)} == {
        ("assistant", "fetch a otter"),
        ("tool", "newt"),
    }


def test_a_snippet_shows_the_matches(pond):
    store_lines(pond, {"chat": ["filler " * 500 + "the grey\nHerons fished " + "filler " * 500]})

    [hit] = pond.search("grey heron")
    assert len(hit.snippet) < 250 and hit.snippet[0] == hit.snippet[-1] == "…"
    assert [hit.snippet[start:stop] for start, stop in hit.highlights] == ["grey", "Herons"]


def test_a_search_sees_every_write_before_it(own_store):
    pond = own_store.open()
    for number in range(3):
        store_lines(pond, {"chat": [f"word{number}"]})
        assert texts(pond.search(f"word{number}")) == [f"word{number}"]


def test_one_projects_scores_say_nothing_of_another(pond):
    store_lines(pond, {"chat": ["heron", "otter"]}, "ann")
    before = pond.project("ann").search("heron")
    store_lines(pond, {"chat": ["heron"] * 50}, "bob")

    assert pond.project("ann").search("heron") == before


@pytest.mark.parametrize(
    ("query", "found", "not_found"),
    [
        ("win", "We won the cup", "I won't go"),
        ("won’t", "I won't go", "We won t shirts"),
        ("Why didn't she swim?", "She swam", "It didn't rain"),
        ("京上", "东京上空", "北京，上海"),
        ('"script git"', "a script git runs", "JavaScript is on GitHub"),
        ("encode", "call base64Encode", "call base64"),
    ],
)
def test_near_misses(pond, query, found, not_found):
    store_lines(pond, {"one": [found], "other": [not_found]})
    assert texts(pond.search(query)) == [found]


@pytest.mark.parametrize(
    ("query", "text", "marked"),
    [
        ("北京 上海", "很远" * 300 + "从北京到上海", ["北京", "上海"]),
        ('"the grey heron"', "the otter and " * 300 + "the grey heron", ["the grey heron"]),
        ("src/app/main.py", "The app is in src/app/main.py", ["src/app/main.py"]),
        ("otter heron", "otter " * 9 + "filler " * 99 + "otter heron", ["otter", "heron"]),
    ],
    ids=["pairs", "phrase", "path", "variety"],
)
def test_a_snippet_marks_what_was_asked_for(pond, query, text, marked):
    store_lines(pond, {"chat": [text]})

    [hit] = pond.search(query)
    assert [hit.snippet[start:stop] for start, stop in hit.highlights] == marked


def test_a_pile_of_accents_is_never_normalized_whole(pond):
    pile = "\u0301\u0316" * 5000
    store_lines(pond, {"chat": [f"a{pile} heron"]})

    assert max(map(len, words(pile))) < 100
    assert len(pond.search("heron")) == 1
