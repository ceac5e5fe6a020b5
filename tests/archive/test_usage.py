from datetime import date, datetime, timezone

import pytest
from genai_prices import Usage, calc_price

from strands_pond import InvalidInputError

from ..importing.samples import jsonl, transcript

SONNET = "claude-sonnet-4-5-20250929"


def imported(pond, tmp_path, *responses, session_id="11111111-2222-4333-8444-555555555555"):
    """Each response is a day of May 2026, a model, and its input, output, read and written tokens."""
    names = ("input_tokens", "output_tokens", "cache_read_input_tokens", "cache_creation_input_tokens")
    entries = [
        {
            "type": "assistant",
            "uuid": f"{session_id}-{number}-{block}",
            "sessionId": session_id,
            "timestamp": f"2026-05-{day:02}T23:59:00.000Z",
            "message": {
                "id": f"msg_{session_id}_{number}",
                "role": "assistant",
                "model": model,
                "content": "ok",
                "usage": dict(zip(names, tokens, strict=True)),
            },
        }
        for number, (day, model, *tokens) in enumerate(responses)
        for block in range(2)
    ]
    assert not pond.import_path(transcript(tmp_path, jsonl(entries), session_id)).problems


def listed_price(day, model, fresh, output, read, written, **options):
    usage = Usage(
        input_tokens=fresh + read + written, output_tokens=output, cache_read_tokens=read, cache_write_tokens=written
    )
    at = datetime(2026, 5, day, 23, 59, tzinfo=timezone.utc)
    return float(calc_price(usage, model, genai_request_timestamp=at, **options).total_price)


def test_each_response_is_counted_once_and_priced_by_its_own_size(store, tmp_path):
    pond = store.open()
    short, long = (1, SONNET, 150_000, 700, 300, 20), (1, SONNET, 100_001, 900, 90_000, 10_000)
    imported(pond, tmp_path, short, short, long, (2, "home-made", 10, 5, 0, 0))

    first, second = pond.usage()

    assert first == {
        "day": "2026-05-01",
        "model": SONNET,
        "input_tokens": 400_001,
        "output_tokens": 2300,
        "cache_read_tokens": 90_600,
        "cache_write_tokens": 10_040,
        "cost_usd": pytest.approx(2 * listed_price(*short) + listed_price(*long)),
    }
    assert (second["model"], second["input_tokens"], second["cost_usd"]) == ("home-made", 10, None)
    assert [row["cost_usd"] for row in pond.usage(by=["source"])] == [None]
    assert pond.usage(until=date(2026, 5, 1)) == [first] and pond.usage(since=date(2026, 5, 2)) == [second]


def test_a_confined_handle_counts_its_own_project(store, tmp_path):
    pond = store.open()
    imported(pond.project("ann"), tmp_path, (1, SONNET, 10, 5, 0, 0))
    imported(
        pond.project("bob"),
        tmp_path,
        (1, SONNET, 70, 5, 0, 0),
        session_id=(other := "2" * 8 + "-2222-4333-8444-555555555555"),
    )

    assert [(row["session"], row["input_tokens"]) for row in pond.project("bob").usage(by=["session"])] == [(other, 70)]
    assert [(row["project"], row["input_tokens"]) for row in pond.usage(by="project")] == [("ann", 10), ("bob", 70)]
    assert [row["input_tokens"] for row in pond.usage(by=[])] == [80] and pond.project("cat").usage() == []


@pytest.mark.parametrize(
    ("model", "listed_as", "provider"),
    [
        (f"us.anthropic.{SONNET}-v1:0", None, "aws"),
        (f"global.anthropic.{SONNET}-v1:0", None, "aws"),
        ("us.amazon.nova-pro-v1:0", None, "aws"),
        ("openai/gpt-4o", "gpt-4o", "openai"),
        ("gpt-4.1", None, "openai"),
        ("gemini-2.5-pro", None, "google"),
        (f"{SONNET}[1m]", SONNET, "anthropic"),
    ],
)
def test_a_model_is_priced_under_the_name_that_its_host_gives_it(pond, tmp_path, model, listed_as, provider):
    imported(pond, tmp_path, (1, model, 1000, 100, 500, 0))
    expected = listed_price(1, listed_as or model, 1000, 100, 500, 0, provider_id=provider)
    assert pond.usage()[0]["cost_usd"] == pytest.approx(expected) and expected > 0


@pytest.mark.parametrize("by", [["week"], [["day"]], None])
def test_an_unknown_grouping_is_refused(pond, by):
    with pytest.raises(InvalidInputError, match="day, model"):
        pond.usage(by=by)
