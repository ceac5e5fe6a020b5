import io
import re

import pytest
from PIL import Image
from playwright.sync_api import expect, sync_playwright

from ..codex.rollouts import Rollout, turn
from ..support.bulk import store_lines
from ..support.programs import require
from .visitor import called, store_chat

# With these it calls no one.
FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]
expect.set_options(timeout=30_000)


@pytest.fixture
def page():
    """Playwright keeps an event loop running, so it must not outlive the test."""
    program, errors = require("chromium"), []
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=program, args=FLAGS) as browser:
        page = browser.new_page(permissions=["clipboard-read", "clipboard-write"])
        page.on("pageerror", lambda error: errors.append(error))
        page.on("console", lambda message: errors.append(message.text))
        yield page
    assert errors == []


def test_a_message_is_found_and_its_session_read_by_keyboard(pond, view, page):
    lines = [f"Line {number}" for number in range(300)]
    lines[201] = "Filler.\n\n" * 80 + "The **heronry** is by the lake."
    store_lines(pond, {"chat": lines, "other": ["Ducks"]})
    page.goto(view(pond).address)

    page.keyboard.type("/heron")
    expect(page.locator(".hit mark")).to_have_text("heronry")
    page.keyboard.press("Escape")
    expect(page.locator(".row .name")).to_have_count(2)
    page.keyboard.type("/heronry\n")
    expect(page.locator(".hit")).to_be_focused()
    page.keyboard.press("Enter")
    expect(page.locator(".target strong")).to_be_in_viewport()
    expect(page.locator(".here")).to_have_text("Line 0")
    page.go_back()
    expect(page.locator(".hit")).to_be_visible()
    page.go_forward()

    page.keyboard.press("c")
    expect(page.locator("#copy")).to_have_text("Copied")
    assert page.evaluate("navigator.clipboard.readText()") == f"strands-pond --url {pond.url} resume chat --to strands"

    page.keyboard.press("G")
    expect(page.get_by_text("Line 299")).to_be_in_viewport()
    page.wait_for_load_state()
    page.mouse.wheel(0, -1_000_000)
    expect(page.get_by_text("Line 200")).to_be_attached()
    shown = page.locator(".prose").all_inner_texts()
    assert [text for text in shown if "Line" in text] == [line for line in lines[-len(shown) :] if "Line" in line]


def test_a_turn_that_spans_pages_becomes_one(pond, view, page):
    calls = [line for number in range(100) for line in called("look", {"at": number}, call_id=str(number))]
    page.goto(view(store_chat(pond, "Look", *calls)).address)
    page.keyboard.type("j\n")
    page.wait_for_url(re.compile("/session"))
    while page.locator(".more").count():
        page.mouse.wheel(0, 1000)

    assert page.locator("article").count() == 2
    assert page.locator(".gist").all_inner_texts() == list(map(str, range(100)))


def test_a_subagent_that_is_a_session_is_loaded_when_its_fold_is_opened(pond, view, page, tmp_path):
    parent = Rollout(tmp_path / "codex", 0, turn("Delegate it", "Waiting"))
    work = [line for number in range(20) for line in turn(f"Step {number}", "Done")]
    Rollout(tmp_path / "codex", 1, work, source={"subagent": {"thread_spawn": {"parent_thread_id": parent.id}}})
    parent.append(3, turn("And?", "Finished"))
    pond.import_path(tmp_path / "codex")
    page.goto(view(pond).address)
    page.click(".row")
    expect(page.locator(".prose")).to_have_text(["Delegate it", "Waiting", "And?", "Finished"])

    page.click(".subagent > summary")
    while page.locator(".more").count():
        page.mouse.wheel(0, 300)
    expect(page.locator(".subagent .user .prose")).to_have_text([f"Step {number}" for number in range(20)])
    expect(page.locator(".prose").last).to_have_text("Finished")


def test_nothing_stored_runs_or_loads_in_the_viewer_or_an_export(pond, view, page, tmp_path):
    Image.new("RGB", (900, 30)).save(photo := io.BytesIO(), "PNG")
    image = {"role": "user", "content": [{"image": {"format": "png", "source": {"bytes": photo.getvalue()}}}]}
    visitor, requests = view(pond), []
    bait = f"{visitor.base_url}bait"
    hostile = f"<script>window.ran = 1</script> <img src={bait} onerror='window.ran = 1'> ![a]({bait})"
    store_chat(
        pond, image, f"{hostile}\n\n{'wide' * 200}\n\n```\n{'wide' * 200}\n```", *called(hostile, hostile, hostile)
    )
    page.on("request", lambda request: requests.append(request.url))
    page.set_viewport_size({"width": 360, "height": 700})

    viewer = str(visitor.base_url.join(visitor.url("/session", id="chat")))
    for address in (viewer, pond.export(tmp_path / "chat.html", "chat").as_uri()):
        page.goto(address)
        assert page.evaluate("[window.ran, [...document.images].map(image => image.naturalWidth)]") == [None, [900]]
        assert page.evaluate("document.documentElement.scrollWidth") <= 360
        for scheme, is_light in {"light": True, "dark": False}.items():
            page.emulate_media(color_scheme=scheme)
            colour = page.evaluate("getComputedStyle(document.body).backgroundColor")
            assert (int(re.search(r"\d+", colour)[0]) > 128) == is_light
    assert [url for url in requests if visitor.token not in url and url != address] == []
