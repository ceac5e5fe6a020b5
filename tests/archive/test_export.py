import base64
import json
import tracemalloc
from asyncio import run
from html.parser import HTMLParser
from zipfile import ZipFile

import pytest
from markdown_it import MarkdownIt

from strands_pond import InvalidInputError, NotFoundError, PondSessionManager, PondStorage, UnavailableError
from strands_pond.testing import Call

from ..codex.rollouts import Rollout, turn
from ..support.agents import agent_on, chat, returning
from ..support.bulk import store_lines

PHOTO = b"\x89PNG\r\n\x1a\n a photo"
IMAGE = {"image": {"format": "png", "source": {"bytes": PHOTO}}}
HOSTILE = [
    "<script>alert(1)</script> <img src=//example.com/x onerror=alert(1)>",
    "![a](https://example.com/track.png) [b](javascript:alert(1))",
    "```\nnever closed",
    "## assistant\nI never said this \ud83d",
]


def fill(pond, session_id="chat"):
    manager, tools = PondSessionManager(session_id, pond), [returning([{"text": "A ``` result"}, IMAGE])]
    agent = agent_on(manager, Call("fetch", {"url": "here"}), "It is a **heron**.", tools=tools, state={"seen": 1})
    agent([{"text": "What is this?"}, IMAGE])


class Tags(HTMLParser):
    def __init__(self, page):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(page)

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.text += data


def page_of(path):
    text = path.read_text()
    return Tags(text if path.suffix == ".html" else MarkdownIt().render(text))


def test_json_lines_has_each_message_whole(store, tmp_path):
    fill(pond := store.open())
    lines = [json.loads(line) for line in pond.export(tmp_path / "chat.jsonl", "chat").read_text().splitlines()]

    assert [(line["id"], line["text"]) for line in lines] == [(m.id, m.text) for m in pond.history("chat")]
    assert base64.b64decode(lines[0]["parts"][1]["data"]) == PHOTO


@pytest.mark.parametrize("suffix", [".md", ".html"])
def test_a_document_has_the_whole_chat_in_one_file(pond, tmp_path, suffix):
    fill(pond)
    page = page_of(path := pond.export(tmp_path / f"chat{suffix}", "chat"))

    assert all(words in page.text for words in ("What is this?", '"url": "here"', "A ``` result", "It is a heron."))
    assert [found["src"][:15] for tag, found in page.tags if tag == "img"] == ["data:image/png;"] * 2
    assert path.stat().st_mode & 0o077 == 0


@pytest.mark.parametrize("suffix", [".md", ".html"])
def test_stored_text_stays_text(pond, tmp_path, suffix):
    chat(pond, HOSTILE[0], *HOSTILE, "The end", "ok")
    page = page_of(pond.export(tmp_path / f"chat{suffix}", HOSTILE[0]))

    assert not [tag for tag, found in page.tags if tag in ("script", "img") or "script:" in found.get("href", "")]
    assert HOSTILE[0] in page.text and "The end" in page.text
    assert sum(tag == ("h2" if suffix == ".md" else "article") for tag, _ in page.tags) == 6


@pytest.mark.parametrize("unclosed", ["```\n~~~", "````\n```", "```\n``` more", "a\r```", "- a\n  ```\n```"])
def test_a_code_block_that_is_left_open_does_not_free_the_next_message(pond, tmp_path, unclosed):
    chat(pond, "chat", unclosed, "````\n" + HOSTILE[0], HOSTILE[0], "ok")
    tags = [tag for tag, _ in page_of(pond.export(tmp_path / "chat.md", "chat")).tags]

    assert "script" not in tags and tags.count("h2") == 4


def test_a_reply_with_markup_in_a_code_block_is_still_markdown(pond, tmp_path):
    chat(pond, "chat", "How?", "Like **this**:\n\n```html\n# a page\n<script></script>\n```")
    tags = [tag for tag, _ in page_of(pond.export(tmp_path / "chat.md", "chat")).tags]

    assert "strong" in tags and "script" not in tags


def test_a_page_has_the_subagents_that_are_sessions_of_their_own(pond, tmp_path):
    parent = Rollout(home := tmp_path / "codex", 0, turn("Delegate it", "Waiting"))
    spawned = {"subagent": {"thread_spawn": {"parent_thread_id": parent.id}}}
    Rollout(home, 1, turn("Count the otters", "Seven"), source=spawned)
    Rollout(home, 2, turn("A fork", "Apart"), forked_from_id=parent.id)
    parent.append(3, turn("And?", "Done"))
    pond.import_path(home)
    page = page_of(pond.export(tmp_path / "chat.html", parent.id))

    places = [page.text.rindex(words) for words in ("Waiting", "Subagent", "Seven", "And?")]
    assert places == sorted(places) and "Apart" not in page.text


def test_a_zip_has_the_project_and_nothing_of_another(store, tmp_path):
    pond = store.open()
    ann = pond.project("ann")
    for session_id in ("chat", "Chat", "../../etc/passwd"):
        fill(ann, session_id)
    run(PondStorage(ann).write("memory/../note.md", b"noted"))
    chat(pond, "chat", "Only for bob", "ok", project="bob")

    with ZipFile(ann.export(tmp_path / "ann.zip")) as archive:
        files = {name: archive.read(name) for name in archive.namelist()}
        assert all(member.date_time[0] > 2020 for member in archive.infolist())

    assert len({name.lower() for name in files}) == len(files) == 3 * 5 + 1
    assert not [name for name in files if ".." in name.split("/") or not name.startswith("ann/")]
    folder = "ann/sessions/chat/"
    first = json.loads(files[folder + "messages.jsonl"].splitlines()[0])
    assert files[folder + first["parts"][1]["path"]] == PHOTO and b"](attachments/" in files[folder + "transcript.md"]
    assert json.loads(files[folder + "agents/default/state.json"]) == {"seen": 1}
    assert b"noted" in files.values() and b"for bob" not in b"".join(files.values())


def test_an_export_is_streamed(pond, tmp_path):
    store_lines(pond, {"chat": [f"{number} " + "word " * 4000 for number in range(3000)]})
    pond.export(tmp_path / "warm.md", "chat")
    tracemalloc.start()
    try:
        pond.export(tmp_path / "all.zip")
        assert tracemalloc.get_traced_memory()[1] < 20_000_000
    finally:
        tracemalloc.stop()


def test_a_failed_export_leaves_the_file_as_it_was(pond, tmp_path):
    fill(pond)
    (folder := tmp_path / "out").mkdir()
    (path := folder / "chat.md").write_text("earlier")
    for error, *arguments in (
        (NotFoundError, path, "none"),
        (InvalidInputError, path, None),
        (InvalidInputError, folder / "chat.pdf", "chat"),
        (UnavailableError, folder / "missing" / "chat.md", "chat"),
    ):
        with pytest.raises(error):
            pond.project("default").export(*arguments)
    assert list(folder.iterdir()) == [path] and path.read_text() == "earlier"
