"""Files as users really have them."""

import json

import pytest

from strands_pond import InvalidInputError

from .samples import EXPORT, PLAIN, SESSION, entries_in, jsonl, loaded, rollout_id, said_in, transcript, turns

ENTRIES = turns("one", "two", "three", "four")
CLEAN = jsonl(ENTRIES)

SAVED_AS = {
    "bom": lambda data: b"\xef\xbb\xbf" + data,
    "crlf": lambda data: data.replace(b"\n", b"\r\n"),
    "blank lines": lambda data: b"\n" + data.replace(b"\n", b"\n \t\n\n"),
    "no last newline": bytes.rstrip,
}


@pytest.mark.parametrize("tail", [b"", b"\0" * 100], ids=["being written", "lost power"])
def test_a_torn_last_line_is_picked_up_later(pond, tmp_path, tail):
    report = pond.import_path(transcript(tmp_path, CLEAN[:-20] + tail))
    assert (report.problems, loaded(pond)) == ([], ENTRIES[:3])

    assert pond.import_path(transcript(tmp_path, CLEAN)).records == 1
    assert loaded(pond) == ENTRIES


@pytest.mark.parametrize("data", [b"", CLEAN[:20]], ids=["empty", "torn"])
def test_a_session_that_has_only_just_begun_is_no_problem(pond, tmp_path, data):
    report = pond.import_path(transcript(tmp_path, data))
    assert (report.sessions, report.problems, pond.sessions()) == (0, [], [])


@pytest.mark.parametrize("bad", [b'{"type": "us', b"[1]", b'{"a": "\xff"}', b"\0\0\0\0", b"null"])
@pytest.mark.parametrize("before", [0, 2, 4])
def test_a_corrupt_line_is_reported_each_time_and_the_rest_imported(pond, tmp_path, bad, before):
    path = transcript(tmp_path, jsonl(ENTRIES[:before]) + bad + b"\n" + jsonl(ENTRIES[before:]))
    for _ in range(2):
        (problem,) = pond.import_path(path).problems
        assert problem.startswith(f"{path}:{before + 1}: ")
        assert loaded(pond) == ENTRIES


def test_unicode_line_separators_end_no_line(pond, tmp_path):
    (entry,) = turns("a\u2028b\u2029c\x85d")
    report = pond.import_path(transcript(tmp_path, json.dumps(entry, ensure_ascii=False).encode() + b"\n"))
    assert (report.problems, loaded(pond)) == ([], [entry])


@pytest.mark.parametrize("saved", SAVED_AS.values(), ids=SAVED_AS)
@pytest.mark.parametrize("sample", [None, PLAIN, EXPORT], ids=["claude", "codex", "opencode"])
def test_a_file_saved_another_way_is_the_same_file(pond, tmp_path, sample, saved):
    clean = sample or transcript(tmp_path, CLEAN)
    (other := tmp_path / clean.name).write_bytes(saved(clean.read_bytes()))

    report = pond.project("other").import_path(other)

    assert report == pond.project("clean").import_path(clean)
    (session,) = pond.project("clean").sessions()
    assert pond.project("other").history(session.id) == pond.project("clean").history(session.id)
    assert pond.project("other").import_path(clean).records == 0


@pytest.mark.parametrize(
    "data", [CLEAN.decode().encode("utf-16"), CLEAN.replace(b"\n", b"\r")], ids=["utf-16", "carriage returns"]
)
def test_a_transcript_that_is_not_utf8_lines_is_refused(pond, tmp_path, data):
    with pytest.raises(InvalidInputError, match=r"\.jsonl:1: "):
        pond.import_path(transcript(tmp_path, data))


def test_half_an_emoji_and_nul_are_kept_until_a_client_cannot_take_them(store, tmp_path):
    entries = turns("duck \ud83e and \0", "ok")
    pond = store.open()
    pond.import_path(transcript(tmp_path, jsonl(entries)))

    assert loaded(pond) == entries
    assert said_in(pond) == ["duck \ud83e and \0", "ok"]
    (rollout,) = pond.resume(SESSION, "codex", cwd=tmp_path).paths
    assert entries_in(rollout)[1]["payload"]["content"][0]["text"].startswith("duck \ufffd and")


def test_unknown_records_are_returned_by_a_native_restore(pond, tmp_path):
    unknown = {"type": "from-the-future", "payload": {"n": 2**70}}
    (rollout := tmp_path / PLAIN.name).write_bytes(PLAIN.read_bytes() + jsonl([unknown]))
    claude = transcript(tmp_path, jsonl([unknown, *ENTRIES]))
    pond.import_path(tmp_path)

    for session_id, to, source in [(SESSION, "claude", claude), (rollout_id(PLAIN), "codex", rollout)]:
        (restored,) = pond.resume(session_id, to, folder=tmp_path / "restored", write_files=True).paths
        assert entries_in(restored) == entries_in(source)


def test_history_on_both_sides_of_a_missing_parent_is_kept(pond, tmp_path):
    entries = turns("one", "two", "three", "four")
    entries[2]["parentUuid"] = "never-written"
    pond.import_path(transcript(tmp_path, jsonl(entries)))

    assert said_in(pond) == ["one", "two", "three", "four"]
    assert said_in(pond, pond.resume(SESSION, "strands").session_id) == ["one", "two", "three", "four"]
