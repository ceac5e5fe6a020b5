import re
import shutil
import signal
import socket
import subprocess
import sys

import pytest
from click.testing import CliRunner

from strands_pond.cli import main

from ..support.bulk import store_lines
from .visitor import Visitor, called, store_chat

PATHS = ["/", "/session", "/children", "/search", "/usage", "/file", "/text", "/viewer.css", "/viewer.js", "/nowhere"]
HOSTILE = '"><script>alert(1)</script><img src=//example.invalid/x onerror=alert(1)>'
ODD_IDS = ["..", "a/b?c=d&token=e#f", "%2e +", "-x", "a'b\"c; $(touch x) `y` \\'", "line\nbreak\x1b[201~", "鷺 🦆"]


def test_the_command_prints_an_address_on_loopback_and_stops_quietly(pond):
    store_chat(pond, "Where do herons nest?")
    command = [sys.executable, "-m", "strands_pond", "--url", pond.url, "ui", "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        try:
            address = process.stdout.readline().strip()
            assert re.fullmatch(r"http://127\.0\.0\.1:\d+/\?token=[\w-]{32}", address)
            with Visitor(address) as visitor:
                assert visitor.follow(address).texts(".name") == ["Where do herons nest?"]
        finally:
            process.send_signal(signal.SIGINT)
        rest, errors = process.communicate()

    assert (process.returncode, rest) == (0, "") and "Traceback" not in errors and visitor.token not in errors


def test_a_port_in_use_and_a_missing_extra_are_named(pond, monkeypatch):
    store_chat(pond, "Hello")
    with socket.create_server(("127.0.0.1", 0)) as taken:
        result = CliRunner().invoke(main, ["--url", pond.url, "ui", "--port", str(taken.getsockname()[1])])
    assert result.exit_code == 1 and "--port" in result.stderr

    monkeypatch.delitem(sys.modules, "strands_pond.web.server")
    monkeypatch.setitem(sys.modules, "uvicorn", None)
    assert "strands-pond[web]" in CliRunner().invoke(main, ["--url", pond.url, "ui"]).stderr


def test_only_the_token_at_a_loopback_name_is_answered(pond, view):
    visitor = view(store_chat(pond, "Secret"))
    first = visitor.get(visitor.address)
    assert "Secret" in first.text and "set-cookie" not in first.headers

    for path in PATHS:
        for query in ("", "?token=", "?token=%FF%C3%A9", f"?token={visitor.token[:-1]}"):
            assert visitor.get(path + query).status_code == 403
    for host, status in {"localhost:9": 200, "example.invalid": 403, "127.0.0.1.example.invalid": 403}.items():
        assert visitor.get(visitor.address, headers={"Host": host}).status_code == status
    assert visitor.post(visitor.address).status_code == 405


def test_every_answer_has_the_policy(pond, view):
    visitor = view(pond)
    for address in ("/", *map(visitor.url, PATHS)):
        headers = visitor.get(address).headers
        policy = headers["content-security-policy"]
        assert "default-src 'none'" in policy and "frame-ancestors 'none'" in policy and "unsafe" not in policy
        assert (headers["referrer-policy"], headers["x-content-type-options"]) == ("no-referrer", "nosniff")
        assert headers["cache-control"] == "no-store" or "/viewer." in address


def test_a_bad_address_gets_a_clear_answer(pond, view):
    visitor = view(store_chat(pond, "Hello"))
    for path, status in {
        "/session?": 400,
        "/session?id=%FF": 400,
        "/session?id=none": 404,
        "/session?id=chat&around=none": 404,
        "/file?id=chat&message=default:0&part=7": 404,
        "/usage?days=-1": 400,
        "/usage?days=99999": 200,
        "/?before=chat&at=noon": 400,
        "/search?q=%22*%00": 200,
    }.items():
        assert visitor.get(f"{path}&token={visitor.token}").status_code == status, path


def test_stored_text_stays_text_on_every_page(pond, view):
    edit = {"path": HOSTILE + ".html", "old_str": HOSTILE, "new_str": f"{HOSTILE}!"}
    markdown = (
        f"![{HOSTILE}](https://example.invalid/a.png) [a](javascript:alert(1)) [b](/usage)\n```{HOSTILE}\n{HOSTILE}"
    )
    lines = [HOSTILE, markdown, *called(HOSTILE, edit, HOSTILE), *called("read", {"path": "a.html"}, HOSTILE, "b")]
    store_lines(pond, {HOSTILE: lines}, HOSTILE)
    pond.update(HOSTILE, metadata={HOSTILE: HOSTILE})
    pond.annotate(HOSTILE, "default:0", note=HOSTILE)
    visitor = view(pond)
    session = visitor.session(HOSTILE, HOSTILE)

    for page in (session, visitor.page(project=HOSTILE), visitor.page("/search", q=f"alert {HOSTILE}", tools="on")):
        assert HOSTILE in page.text and len(page.all("script")) == 1 and not page.all("img")
        assert not [name for element in page.all() for name in element.attributes if name.startswith("on")]
    [outward] = [link for link in session.all(".prose")[1].all("a") if "href" in link.attributes]
    assert outward["href"] == "https://example.invalid/a.png" and "noreferrer" in outward["rel"]


def test_only_a_plain_image_is_served_as_what_it_says(pond, view):
    def file(kind, form):
        return {kind: {"format": form, "name": "it", "source": {"bytes": HOSTILE.encode()}}}

    files = [file("image", "png"), file("image", "svg+xml"), file("document", "html")]
    visitor = view(store_chat(pond, {"role": "user", "content": files}))
    [turn] = visitor.session().all("article")
    addresses = [image["src"] for image in turn.all("img")] + [link["href"] for link in turn.all("a")[1:]]
    answers = list(map(visitor.get, addresses))

    assert [(answer.headers["content-type"], answer.headers["content-disposition"]) for answer in answers] == [
        ("image/png", "inline"),
        *[("application/octet-stream", "attachment")] * 2,
    ]
    assert {answer.text for answer in answers} == {HOSTILE}


def test_any_id_can_be_opened_and_searched(pond, view):
    names = [*ODD_IDS, "nul\0 and half \ud83d", "🦆" * 2048]
    for number, name in enumerate(names):
        store_lines(pond, {name: [f"heron {number}"]}, name)
    visitor = view(pond)
    pages = [visitor.follow(row["href"]) for row in reversed(visitor.page().all(".row"))]

    assert [page.texts(".prose") for page in pages] == [[f"heron {number}"] for number in range(len(names))]
    for number, page in enumerate(pages[:-1]):
        [option] = [option for option in page.all("option") if option.text == "This session"]
        [hit] = visitor.page("/search", q="heron", **{"in": option["value"]}).all(".hit")
        assert visitor.follow(hit["href"]).texts(".target") == [f"heron {number}"]
    assert not pages[-2].all(".resume")


@pytest.mark.skipif(not shutil.which("bash"), reason="it needs a shell")
def test_the_resume_command_is_safe_to_paste(pond, view, tmp_path):
    store_lines(pond, {name: ["Hello"] for name in ODD_IDS})
    store_lines(pond, {ODD_IDS[0]: ["The same id in another project"]}, "other")
    visitor = view(pond)
    for name in ODD_IDS:
        [command] = visitor.session(name).texts("code", id="command")
        script = f"strands-pond() {{ printf '%s\\0' \"$@\"; }}; {command}"
        words = subprocess.run(["bash", "-c", script], cwd=tmp_path, capture_output=True, text=True).stdout
        result = CliRunner().invoke(main, words.split("\0")[:-1])

        assert command.isprintable() and name in words.split("\0")
        assert result.exit_code == 0 and "is ready for strands" in result.stdout, result.output
    assert not (tmp_path / "x").exists()


def test_a_viewer_of_one_project_shows_nothing_of_another(pond, view):
    store_lines(pond, {"first": ["A heron of Ann's"]}, "ann")
    child = pond.resume("first", "strands", project="bob")
    pond.update(child.session_id, "Bob's title")
    visitor = view(pond.project("ann"))

    for page in (visitor.page(), visitor.session("first", "ann"), visitor.page("/search", q="heron")):
        assert "Ann's" in page.text and "Bob" not in page.text and "bob" not in page.text
    for path in PATHS[:3]:
        assert visitor.get(visitor.url(path, project="bob", id=child.session_id)).status_code == 404
    assert "Parent" not in view(pond.project("bob")).session(child.session_id, "bob").texts("h2")
