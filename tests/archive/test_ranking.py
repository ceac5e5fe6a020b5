"""What comes first: replies, sessions, dates, titles, prefixes and pasted code."""

import math
import random
import re
from collections import defaultdict
from datetime import date, datetime, timedelta, timezone

import pytest

from strands_pond import PondSessionManager
from strands_pond.log import clock
from strands_pond.search import dates, keyword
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
        ("what broke in may, and why", "1970-05-01", "2027-05-31"),
        ("on 7 may we met", "1970-05-07", "2027-05-07"),
        ("the october release", "1970-10-01", "2027-10-31"),
        ("March release notes", "1970-03-01", "2027-03-31"),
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


@pytest.mark.parametrize(
    "text",
    [
        *("May I ask", "Hello. May we start", "we may march", "this may be why", "step 2 may fail"),
        *("logging in may not work", "on 31 February 2023", "2023-19-39", 'a "last week" b', "ask Jan"),
    ],
)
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


def test_the_days_asked_about_are_found_whatever_else_matches(pond, in_june):
    store_lines(pond, {"old": ["we discussed it"]}, at="2025-01-01T00:00:00+00:00")
    store_lines(pond, {"then": ["the deploy failed"]}, at="2026-06-10T09:00:00+00:00")
    store_lines(pond, {"since": ["the build is green"] * 300}, at="2026-06-16T09:00:00+00:00")

    assert sessions(pond.search("What did we do last week?"))[0] == "then"
    assert "then" in sessions(pond.search("What did we discuss last week?"))


def test_a_period_in_which_nothing_was_said_is_taken_as_words(pond, in_june):
    lines = {"friday": ["I ran a race last Friday"], "other": ["I ran a race for the charity"]}
    store_lines(pond, lines, at="2023-05-01T00:00:00+00:00")

    assert sessions(pond.search("Which race was last Friday?")) == ["friday", "other"]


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


@pytest.mark.parametrize("others", [200, 6000])
@pytest.mark.parametrize("query", ["where is get_user_by_id defined", "connection refused by upstream peer"])
def test_pasted_text_in_a_long_message_comes_before_many_short_ones(pond, query, others):
    log = "so it goes " * 2000 + "get_user_by_id: connection refused by upstream peer"
    chatter = ["get the id of a user, as defined", "the peer refused a connection", "upstream was slow"]
    store_lines(pond, {"work": [log]}), store_lines(pond, {"talk": chatter * 200, "idle": ["fine"] * others})

    assert pond.search(query)[0].session_id == "work"


def test_the_scores_of_a_long_conversation_are_the_documented_sum(pond):
    rng, words = random.Random(0), [f"w{number}x" for number in range(40)]

    def line():
        return " ".join(rng.choices(words, k=rng.randint(3, 70))) + rng.choice(["", "?", "? ok"])

    talks = {f"{day:02}": [line() for _ in range(25)] for day in range(1, 19)}
    for day, lines in talks.items():
        store_lines(pond, {day: lines}, at=f"2023-05-{day}T09:00:00+00:00")

    def bm25(texts, k1, b):
        docs = {key: re.findall(r"\w+", text) for key, text in texts.items()}
        mean, scores = sum(map(len, docs.values())) / len(docs), dict.fromkeys(docs, 0.0)
        for term in ("w1x", "w2x"):
            holding = sum(term in doc for doc in docs.values())
            idf = math.log(1 + (len(docs) - holding + 0.5) / (holding + 0.5))
            for key, doc in docs.items():
                scores[key] += idf * doc.count(term) / (doc.count(term) + k1 * (1 - b + b * len(doc) / mean))
        return defaultdict(float, {key: score / max(scores.values()) for key, score in scores.items()})

    turns = {(day, place): text for day, lines in talks.items() for place, text in enumerate(lines)}
    own, whole = bm25(turns, 0.9, 0.4), bm25({day: " ".join(lines) for day, lines in talks.items()}, 1.2, 0.75)
    expected = {}
    for (day, place), text in turns.items():
        shares = {0: 1, -1: 0.6 * ("?" in turns.get((day, place - 1), "")), -2: 0.3, 1: 0.15, 2: 0.2}
        expected[day, f"default:{place}"] = (
            sum(share * own[day, place + step] for step, share in shares.items())
            + 0.7 * whole[day]
            + (3 <= int(day) <= 10)
            - 0.2 * text.endswith("?")
            + 0.15 * math.log(min(len(text.split()), 60))
        )

    found = {(hit.session_id, hit.message_id): hit.score for hit in pond.search("w1x or w2x on 3 May, 2023?", 50)}
    assert found == pytest.approx({key: expected[key] for key in found}, abs=0.01)
    assert min(found.values()) == pytest.approx(sorted(expected.values())[-50], abs=0.01)


def test_a_question_lends_to_its_reply_when_only_replies_are_wanted(pond):
    store_lines(pond, {"chat": ["Which bird do you like?", "The kingfisher.", "Nice", "A bird of prey is fine too."]})

    replies = [(hit.text, hit.score) for hit in pond.search("bird likes") if hit.role == "assistant"]
    assert [(hit.text, hit.score) for hit in pond.search("bird likes", role="assistant")] == replies
    assert replies[0][0] == "The kingfisher."


def test_all_but_the_commonest_words_pick_the_candidates_of_a_large_project(pond, monkeypatch):
    monkeypatch.setattr(keyword, "_FEW_DOCS", 0)
    monkeypatch.setattr(keyword, "_MOST_POSTINGS", 1000)
    store_lines(pond, {"wanted": ["so the deploy hit a timeout, as it will"]})
    store_lines(pond, {word: [word, "ok", "ok"] * count for word, count in (("deploy", 300), ("timeout", 400))})
    store_lines(pond, {"common": ["hit"] * 900})

    assert pond.search("timeout hit deploy")[0].session_id == "wanted"


def test_a_prefix_is_confirmed_where_the_filters_and_the_other_words_point(pond, monkeypatch):
    monkeypatch.setattr(keyword, "_MOST_CONFIRMED", 5)
    monkeypatch.setattr(keyword, "_CANDIDATES_AMONG_FEW", 5)
    store_lines(pond, {"old": ["ok", "the tokenizer is slow"]}, at="2024-03-10T09:00:00+00:00")
    store_lines(pond, {f"{number}": ["tokenizer"] for number in range(30)}, at="2026-01-10T09:00:00+00:00")

    for filters in ({"session_id": "old"}, {"role": "assistant"}, {"until": date(2025, 1, 1)}):
        assert sessions(pond.search("tokeni*", 2, **filters)) == ["old"]
    store_lines(pond, {"slow": ["it is slow"]})
    assert sessions(pond.search("tokeni* slow", 1)) == ["old"]


@pytest.mark.parametrize(
    ("query", "word"),
    [("die", "dying"), ("go", "Went"), ("cafe", "Café"), ("café", "CAFE"), ("user", "getUser"), ("sky", "skies")],
)
def test_every_form_of_a_word_is_highlighted(pond, query, word):
    store_lines(pond, {"chat": [f"naïve — ({word}), and so_on"]})

    [hit] = pond.search(query)
    assert [hit.snippet[start:stop] for start, stop in hit.highlights] == [word]


def test_punctuation_cuts_a_text_as_it_cuts_a_query(pond):
    lines = ["it_won't_start", "in c#_mode", "a.b(c++)", "x='y'"]
    store_lines(pond, {line: [line] for line in lines})

    assert [texts(pond.search(line)) for line in lines] == [[line] for line in lines]
