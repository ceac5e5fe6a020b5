import json
import os
import re
from datetime import datetime, timedelta, timezone
from pathlib import Path

import pytest

from benchmarks.transcripts import Transcript, coding_session
from strands_pond import InvalidInputError, clients

from ..codex.rollouts import Rollout, turn
from ..support.bulk import store_lines
from ..support.wires import S3Wire
from .visitor import called, parse, store_chat

SAMPLES = Path(__file__).parents[1] / "data" / "transcripts"
PATCH = "*** Begin Patch\n*** Update File: a.py\n@@\n same\n-old\n+new\n*** End Patch\n"
OLD, NEW = "same\nold", "same\nnew"


def walk(visitor, page, direction):
    """That page, and those that its links lead on to."""
    yield page
    while links := [link for link in page.all("main")[0].children if link in page.all("a", rel=direction)]:
        yield (page := visitor.follow(links[0]["href"]))


def anchors(page):
    return [element["id"] for element in page.all() if element.attributes.get("id", "").startswith("m-")]


def test_each_backend_is_browsed_searched_and_added_up(store, view, tmp_path):
    transcript = Transcript(tmp_path / "-home-dev-project")
    transcript.prompt("Where do herons nest?")
    transcript.reply("In **trees**.")
    (pond := store.open()).import_path(transcript.save())
    pond.resume(transcript.id, "strands")
    store_lines(pond, {"chat": ["Ducks"]}, "ann")
    visitor = view(pond)

    assert visitor.page().all(".projects")[0].texts("a") == ["All projects 3", "ann 1", "project 2"]
    branch, first = visitor.follow(visitor.page().all(".projects")[0].link("project 2")).all(".row")
    page = visitor.follow(first["href"])
    assert page.texts("strong") == ["trees"] and page.all(".family")[0].link("herons") == branch["href"]
    assert visitor.follow(branch["href"]).all(".family")[0].link("herons") == first["href"]
    [hit] = visitor.page("/search", q="trees").all(".hit")
    assert visitor.follow(hit["href"]).texts(".target") == ["In trees."]
    [row] = pond.usage("model")
    assert f"{row['cache_read_tokens']:,}" in visitor.page("/usage").texts("td")


def test_every_message_of_every_client_is_shown(pond, view):
    pond.import_path(SAMPLES)
    visitor = view(pond)
    for session in pond.sessions(subagents=True):
        pages = walk(visitor, visitor.session(session.id, session.project), "next")
        messages = pond.project(session.project).history(session.id)
        shown = [m for m in messages if any(part.type != "reasoning" or part.text for part in m.parts)]
        assert sum(len(anchors(page)) for page in pages) == len(shown)


def test_sessions_are_paged(pond, view):
    store_lines(pond, {f"chat-{number}": [f"Title {number}"] for number in range(120)})
    visitor = view(pond)
    titles = [title for page in walk(visitor, visitor.page(), "next") for title in page.texts(".name")]

    assert titles == [session.title for session in pond.sessions()]


def test_the_pages_of_a_long_session_have_each_message_once_from_anywhere(pond, view, tmp_path):
    pond.import_path(path := coding_session(tmp_path / "-home-dev-project", 150, subagents=4))
    history, visitor = pond.history(path.stem), view(pond)
    ids = [message.id for message in history]
    assert pond.history(path.stem, 40, from_start=True) == history[:40] and any(m.subagent for m in history)
    with pytest.raises(InvalidInputError):
        pond.history(path.stem, from_start=True, before=ids[1])

    for start in ({}, {"end": 1}, *({"around": ids[index]} for index in (14, 15, 44, -16, -15))):
        page = visitor.session(path.stem, "-home-dev-project", **start)
        pages = [*reversed(list(walk(visitor, page, "prev"))), *list(walk(visitor, page, "next"))[1:]]
        assert sorted(anchor for each in pages for anchor in anchors(each)) == sorted(f"m-{name}" for name in ids)
        assert len(page.all(".target")) == ("around" in start)


def test_a_page_reads_no_more_of_a_long_session_than_its_subagents_openings(pond, view, tmp_path, monkeypatch):
    pond.import_path(path := coding_session(tmp_path / "-home-dev-project", 1500, subagents=40))
    visitor, read, seen = view(pond), clients._read, []
    monkeypatch.setattr(clients, "_read", lambda *arguments: seen.append(1) or read(*arguments))
    visitor.session(path.stem, "-home-dev-project")

    assert len(seen) < 40 + 70

    seen.clear()
    visitor.session(path.stem, "-home-dev-project", end=1)
    assert len(seen) < 70


def test_subagents_cost_no_round_trip_each_on_postgres(pond, relay, relayed, tmp_path):
    path = coding_session(tmp_path / "-home-dev-project", 700, subagents=30)
    pond.import_path(path)
    relayed.import_path(path)

    assert relay.cost_of(lambda: relayed.history(path.stem, 10, from_start=True))[0] < 25
    assert relayed.history(path.stem) == pond.history(path.stem)


def test_calls_and_subagents_are_folded_unless_a_hit_is_in_them(pond, view, tmp_path):
    transcript = Transcript(tmp_path / "-home-dev-project")
    transcript.prompt("Count them")
    transcript.delegate("Look", lambda: transcript.call("Bash", {"command": "ls"}, "\x1b[1m3 egrets\x1b[0m"), "Three")
    transcript.reply("There are three.")
    pond.import_path(transcript.save().parent)
    visitor = view(pond)

    def folds(page):
        return {fold.all("b")[0].text: "open" in fold.attributes for fold in page.all(".fold")}

    page = visitor.session(transcript.id, "-home-dev-project")
    assert folds(page) == {"Task": False, "Subagent": False, "Bash": False}
    assert page.all(".subagent")[0].texts(".output") == ["3 egrets"]
    assert not visitor.page("/search", q="egrets").all(".hit")
    [hit] = visitor.page("/search", q="egrets", tools="on").all(".hit")
    assert folds(visitor.follow(hit["href"])) == {"Task": False, "Subagent": True, "Bash": True}


def test_a_subagent_that_is_a_session_has_one_fold_where_it_began(pond, view, tmp_path):
    parent = Rollout(tmp_path / "codex", 0, turn("Prompt 0", "Reply 0"))
    for number in range(1, 20):
        spawned = {"subagent": {"thread_spawn": {"parent_thread_id": parent.id}}}
        Rollout(tmp_path / "codex", 2 * number - 1, turn(f"Task {number}", "Done"), source=spawned)
        parent.append(2 * number, turn(f"Prompt {number}", f"Reply {number}"))
    pond.import_path(tmp_path / "codex")
    visitor, [session] = view(pond), pond.sessions()
    expected = [f"{kind} {number}" for number in range(20) for kind in ("Task", "Prompt", "Reply")][1:]

    def read(**start):
        page = visitor.session(session.id, session.project, **start)
        pages = [*reversed(list(walk(visitor, page, "prev"))), *list(walk(visitor, page, "next"))[1:]]
        return [text for each in pages for text in re.findall(r"[TPR]\w+ \d+", each.all(id="transcript")[0].text)]

    assert read() == read(end=1) == read(around=pond.history(session.id)[21].id) == expected

    pond.erase(next(child.id for child in pond.children(session) if child.title == "Task 1"))
    assert read() == [text for text in expected if text != "Task 1"]


def test_a_word_is_found_before_it_is_finished(pond, view):
    visitor = view(store_chat(pond, "The tokenizer nests", "A pool", "The connection pool"))
    for typed, marks in {"tokeni": ["tokenizer"], "nesting": ["nests"], "pool conn": ["connection", "pool"]}.items():
        assert visitor.page("/search", q=typed).all(".hit")[0].texts("mark") == marks


def test_each_kind_of_edit_is_a_diff(pond, tmp_path):
    edits = [
        {"file_path": "a.py", "old_string": OLD, "new_string": NEW},
        {"file_path": "a.py", "edits": [{"old_string": OLD, "new_string": NEW}]},
        {"filePath": "a.py", "oldString": OLD, "newString": NEW},
        {"path": "a.py", "oldText": OLD, "newText": NEW},
        {"path": "a.py", "edits": [{"oldText": OLD, "newText": NEW}, None]},
        {"command": "str_replace", "path": "a.py", "old_str": OLD, "new_str": NEW},
        {"path": "a.py", "diff": "@@ -1,2 +1,2 @@\n same\n-old\n+new"},
        PATCH,
        {"patchText": PATCH},
        {"command": ["apply_patch", PATCH]},
        {"cmd": f"apply_patch <<'EOF'\n{PATCH}EOF"},
        f"await tools.apply_patch({json.dumps(PATCH)})",
    ]
    others = [{"file_path": "a.py", "content": "new\n"}, None, 3, [], {"edits": 1}, {"old_string": 2}, PATCH[:15]]
    store_chat(pond, "Edit", *(line for params in edits + others for line in called("edit", params)))
    folds = parse(pond.export(tmp_path / "chat.html", "chat").read_text()).all(".fold")

    shown = [(fold.texts("del"), fold.texts("ins")) for fold in folds]
    assert shown == [(["-old"], ["+new"])] * len(edits) + [([], ["+new"])] + [([], [])] * (len(others) - 1)
    assert {fold.texts(".gist")[0] for fold in folds[: len(edits)]} == {"a.py"}


def test_code_is_highlighted_and_unchanged(pond, view):
    code = 'def f():\r\n\treturn """a <b>\n\nc"""  # é'
    numbered = '     9\tdef f():\n    10\t    """a\n    11\tb"""'
    page = view(store_chat(pond, f"```py\n{code}\n```", *called("Read", {"path": "a.py"}, numbered))).session()

    assert page.texts(".k") == ["def", "return", "def"] and page.texts(".number") == ["9", "10", "11"]
    assert page.all(".prose")[0].texts("pre") == [code.replace("\r", "")]


def test_code_with_no_fence_loses_no_character(pond, view):
    code = "__init__.py has a*b*c, (a+b)*c*d and src/**/a/**/b"
    pasted = f"{code}\n# comment\nif x:\n    y = 'C:\\\\_a&amp;'\n---\n- old\n+ new\n>>> 1"
    page = view(store_chat(pond, pasted, f"{code}, ***so*** (*it*) 是**重点**")).session()

    assert page.texts(".prose") == [pasted, f"{code}, so (it) 是重点"]
    assert (page.texts("strong"), page.texts("em")) == (["so", "重点"], ["so", "it"])


def test_a_huge_text_is_cut_and_linked_to(pond, view):
    huge = "word " * 400_000 + "the end"
    visitor = view(store_chat(pond, huge, *called("write", {"path": "a.py", "content": f"{huge}\n"}, huge)))
    page = visitor.session()

    assert len(page.text) < 200_000
    assert [huge in visitor.get(cut.link("all of it")).text for cut in page.all(".cut")] == [True] * 3


@pytest.mark.parametrize("piece", ["![[]()", "[a](b", "> ", "- ", "*a **b "])
def test_markdown_that_is_built_to_be_slow_or_deep_loses_no_text(pond, view, piece):
    [shown] = view(store_chat(pond, piece * 6000 + "the end")).session().texts(".prose")

    assert shown.endswith("the end")


def test_usage_is_charted_by_day_and_model(pond, view, tmp_path):
    now = datetime.now(timezone.utc)
    for seed, (model, ago) in enumerate([("claude-opus-4-5", 2), ("claude-haiku-4-5", 2), ("home-made", 20)]):
        transcript = Transcript(tmp_path / "-home-dev-project", seed, now.replace(hour=12) - timedelta(ago))
        transcript.model = model
        transcript.prompt("Hello")
        transcript.reply("Hello")
        pond.import_path(transcript.save())
    visitor, cost = view(pond), sum(row["cost_usd"] or 0 for row in pond.usage())
    page = visitor.page("/usage")
    dollars, tokens = page.all("svg")

    assert (len(dollars.all("rect")), len(tokens.all("rect"))) == (2, 3)
    assert page.texts("dd")[0] == f"≥ ${cost:.2f}" and "no price" in page.texts("td")
    assert visitor.follow(page.link("7 days")).texts("dd")[0] == f"${cost:.2f}"


def test_a_hit_on_a_title_is_not_shown_as_said(pond, view):
    store_lines(pond, {"chat": ["Ducks"]}, "ann")
    pond.update("chat", title="Herons")
    labels = [view(pond).page("/search", q=word).all(".hit")[0].texts("b") for word in ("herons", "ducks")]
    assert labels == [["title"], ["user"]]


def test_a_page_from_a_bucket_leaves_its_files_to_their_links(minio_store, view):
    data, wire = os.urandom(500_000), S3Wire()
    files = [
        {kind: {"format": end, "source": {"bytes": data}}} for kind, end in {"image": "png", "document": "pdf"}.items()
    ]
    store_lines(minio_store.open(), {"chat": [{"role": "user", "content": files}, "ok"]})
    visitor = view(minio_store.open(s3_client=wire.client))

    page = visitor.session()
    assert wire.downloaded < 50_000
    addresses = [page.all("img")[0]["src"], page.link("A file")]
    assert [visitor.get(address).content for address in addresses] == [data, data]
