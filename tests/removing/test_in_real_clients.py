"""A secret is taken out of a real client's session, and its user carries on."""

from contextlib import closing

import pytest

from examples.model_server import ModelServer, Raw

from ..judge.releases import RELEASES
from ..support.stores import bytes_under
from .support import SECRET

THOUGHT = f"They gave me {SECRET} to use."
SIGNED_THOUGHTS = {
    "claude": Raw({"type": "thinking", "thinking": THOUGHT, "signature": "signed"}),
    "codex": Raw(
        {"type": "reasoning", "summary": [{"type": "summary_text", "text": THOUGHT}], "encrypted_content": "signed"}
    ),
    "pi": Raw({"type": "thinking", "thinking": THOUGHT, "signature": "signed"}),
    "gemini": Raw({"text": f"**A key** {THOUGHT}", "thought": True}),
}
CURRENT = [(driver, release) for driver, release in RELEASES if release is None or "opencode/cli" in release]


@pytest.mark.parametrize(("driver_class", "release"), CURRENT, ids=lambda value: getattr(value, "name", value))
@pytest.mark.parametrize("how", ["scrub", "redact"])
def test_it_stays_out_and_the_session_resumes(pond, sqlite_store, tmp_path, driver_class, release, how):
    (cwd := tmp_path / "work").mkdir()
    (cwd / "env").write_text(f"KEY={SECRET}\nUSER=ann\n")
    with ModelServer() as model, closing(driver_class(model, tmp_path / "home", cwd, release)) as driver:
        thought = SIGNED_THOUGHTS.get(driver.name)
        word = driver.planned([*filter(None, [thought]), driver.shell(f"cat env # {SECRET}")], "All set.")
        driver.send(f"{word}: deploy it.\nThe key is {SECRET}")
        first = driver.session_id
        pond.import_path(driver.sessions)
        pond.search("deploy", tools=True)

        if how == "scrub":
            assert pond.scrub(SECRET).files
        for message in pond.history(first):
            if SECRET in str(message.parts):
                pond.redact(first, message)
        assert SECRET.encode() not in bytes_under(sqlite_store.folder)

        with closing(driver.elsewhere(tmp_path / "fresh-home")) as twin:
            assert twin.take_up(pond, first).fidelity == "native"
            sent = twin.ask_model("What next?")
        kinds = [item.kind for item in sent]
        assert not model.refusals and SECRET not in str(sent.request) and "thinking" not in kinds
        assert kinds.count("call") == kinds.count("result") == 1 and "All set." in str(sent)
        assert ("USER=ann" in str(sent)) == (how == "scrub")

        said = [message.text for message in pond.history(first)]
        for step in ("prompt", "fork", "prompt", "compact", "prompt"):
            getattr(driver, step)()
            assert pond.import_path(driver.sessions).problems == []
            assert SECRET.encode() not in bytes_under(sqlite_store.folder), step
        assert [message.text for message in pond.history(first)][: len(said)] == said
        assert len(pond.search('"All set"')) == 1
