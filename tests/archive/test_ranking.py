"""What comes first: replies, sessions, dates, titles, prefixes and pasted code."""

from datetime import date, datetime, timedelta, timezone

import pytest

from strands_pond import PondSessionManager
from strands_pond.log import clock
from strands_pond.search import dates
from strands_pond.testing import Call

from ..support.agents import agent_on, chat, returning, texts
from ..support.bulk import store_lines

NOW = datetime(2026, 6, 17, 12, tzinfo=timezone.utc)  # a Wednesday


@pytest.fixture
def in_june(monkeypatch):
    monkeypatch.setattr(clock, "now", lambda: clock.to_micros(NOW))


def sessions(hits):
    return [hit.session_id for hit in hits]


def test_only_a_question_lends_much_to_its_reply(pond):
    store_lines(pond, {"asked": ["Which bird do you like? Tell me.", "The kingfisher."]})
    store_lines(pond, {"told": ["Which bird do you like. Tell me.", "The weather."]})

    scores = {hit.text: hit.score for hit in pond.search("bird likes")}
    assert scores["The kingfisher."] - scores["The weather."] == pytest.approx(0.6)


def test_a_match_counts_for_more_in_a_session_that_has_the_other_words(pond):
    filler = ["so it goes"] * 4
    store_lines(pond, {"both": ["we saw a heron", *filler, "on the lake"], "one": ["we saw a heron", *filler, "a b c"]})

    assert sessions(hit for hit in pond.search("heron lake") if "heron" in hit.text) == ["both", "one"]


@pytest.mark.parametrize(
    ("text", "first", "last"),
    [
        ("on 7 May, 2023?", "2023-05-07", "2023-05-07"),
        ("on May 7th,2023", "2023-05-07", "2023-05-07"),
        ("the 7th of may 2023", "2023-05-07", "2023-05-07"),
        ("on 2023-05-07", "2023-05-07", "2023-05-07"),
        ("in the last week of Feb 2024", "2024-02-01", "2024-02-29"),
        ("in March", "1970-03-01", "2027-03-31"),
        ("Yesterday's call", "2026-06-16", "2026-06-16"),
        ("the day before yesterday", "2026-06-15", "2026-06-15"),
        ("last week", "2026-06-08", "2026-06-14"),
        ("this week", "2026-06-15", "2026-06-17"),
        ("last weekend", "2026-06-13", "2026-06-14"),
        ("last Wednesday", "2026-06-10", "2026-06-10"),
        ("last month", "2026-05-01", "2026-05-31"),
        ("last year", "2025-01-01", "2025-12-31"),
        ("three days ago", "2026-06-14", "2026-06-14"),
        ("the past 3 days", "2026-06-14", "2026-06-17"),
    ],
)
def test_dates_are_read(in_june, text, first, last):
    named = [str(date(1970, 1, 1) + timedelta(day)) for day, fit in dates.read(text)[0].items() if fit == 1]
    assert (min(named), max(named)) == (first, last)


@pytest.mark.parametrize("text", ["May I ask", "we may march", "on 31 February 2023", "2023-19-39", 'a "last week" b'])
def test_what_is_no_date(text):
    assert dates.read(text) == ({}, text)


def test_a_date_in_the_query_puts_its_turns_first(pond, in_june):
    days = {"march": "03-10", "told later": "05-04", "week": "06-10", "yesterday": "06-16", "today": "06-17"}
    for name, day in days.items():
        store_lines(pond, {name: ["we fixed the deploy"]}, at=f"2026-{day}T09:00:00+00:00")
    store_lines(pond, {"old": ["yesterday and last week we fixed the deploy"]}, at="2025-01-01T00:00:00+00:00")

    asked = {"in March": "march", "on 30 April 2026": "told later", "last week": "week", "yesterday": "yesterday"}
    assert {when: pond.search(f"What did we fix {when}?")[0].session_id for when in asked} == asked
    assert pond.search("What happened yesterday?")[0].session_id == "yesterday"
    assert sessions(pond.search("yesterday")) == ["old"]


def test_a_date_finds_its_turn_among_many_alike(pond):
    store_lines(pond, {"then": ["the deploy failed"]}, at="2024-03-10T09:00:00+00:00")
    store_lines(pond, {"since": ["the deploy failed"] * 6000}, at="2026-01-10T09:00:00+00:00")

    assert pond.search("which deploy failed in March 2024")[0].session_id == "then"


@pytest.mark.parametrize(
    ("query", "wanted"),
    [
        ("KeyError: 'user' not in session cache", "KeyError: 'user' not in session cache"),
        ("where is get_user_by_id defined", "def get_user_by_id"),
        ("what changed in src/cache/user.py", "Edited src/cache/user.py"),
        ('the "session cache" for a user', "KeyError: 'user' not in session cache"),
    ],
)
def test_an_error_a_path_or_an_identifier_comes_first(pond, query, wanted):
    chatter = "Is the user id defined? I changed how we get a KeyError in src, by the cache of a user's session. " * 4
    store_lines(pond, {"talk": [chatter] * 8, "work": [wanted]})

    assert pond.search(query)[0].text == wanted


def test_a_title_that_was_set_gives_one_hit(own_store):
    pond = own_store.open()
    chat(pond, "chat", "Hello heron", "ok", "More", "ok")
    assert len(pond.search("heron")) == 1
    pond.update("chat", title="Heron budget")

    for query in ("budget", "heron", "budg*", "quarterly budget"):
        assert [(hit.message_id, hit.text) for hit in pond.search(query) if "ok" not in hit.text][:1] == [
            ("default:0", "Hello heron")
        ]
    assert len(pond.search("heron")) == 1 and pond.search("budget")[0].snippet == "Heron budget"
    assert len(pond.search("quarterly budget")) == 1
    pond.update("chat", title="")
    assert pond.search("budget") == []


def test_a_prefix_matches_the_words_that_start_with_it(pond):
    lines = ["the tokenizer", "Tokenization", "a token", "tokens", "runTokenizer()", "get_user_by_id", "get_user_name"]
    lines += ["configure it", "a conflict", "running", "runs", "Café", "we bought"]
    store_lines(pond, {f"{number}": [line] for number, line in enumerate(lines)})
    expected = {
        "tokeni*": [0, 1, 4],
        "TOK*": [0, 1, 2, 3, 4],
        "get_user_b*": [5],
        "confi*": [7],
        "co*": [7, 8],
        "runn*": [9],
        "caf*": [11],
        "boug*": [12],
        "zebr*": [],
        "tokeni* conflict": [0, 1, 4, 8],
    }

    assert {query: sorted(map(int, sessions(pond.search(query)))) for query in expected} == expected
    [hit] = pond.search("confi*")
    assert [hit.snippet[start:stop] for start, stop in hit.highlights] == ["configure"]


def test_a_search_within_a_branch_finds_what_it_inherited(own_store):
    pond = own_store.open()
    agent = agent_on(PondSessionManager("chat", pond), Call("fetch", {}), tools=[returning([{"text": "newt"}])])
    agent("heron"), agent("otter")
    branch = pond.resume("chat", "strands", before="default:4").session_id
    chat(pond, branch, "kingfisher", "ok")

    assert [(hit.session_id, hit.text) for hit in pond.search("heron", session_id=branch)] == [(branch, "heron")]
    assert texts(pond.search("newt", session_id=branch, tools=True)) == ["newt"]
    assert pond.search("otter", session_id=branch) == []
    assert sessions(pond.search("heron")) == ["chat"] and "heron" not in texts(pond.search("kingfisher bird"))
