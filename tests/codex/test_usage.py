"""Each response's tokens count once, under its model."""

import pytest

from .rollouts import Rollout, event, output_tokens, say, token_count, tokens


def model(name):
    return "turn_context", {"model": name}


def record(number, output, **fields):
    return "token_usage_record", {"response_id": f"resp_{number}", "usage": tokens(output), **fields}


def total(output):
    return event("token_count", info={"total_token_usage": tokens(output)})


REPLY = say("assistant", "ok")
SHAPES = {
    "events, repeated": [token_count(5, 5), token_count(5, 5), model("small"), token_count(5, 5), token_count(5, 10)],
    "records": [record(1, 5), model("big"), record(2, 5, model="small")],
    "both": [record(1, 5), token_count(5, 5), model("small"), token_count(5, 5), record(2, 5), token_count(5, 10)],
    "both, events first": [token_count(5, 5), record(1, 5), model("small"), token_count(5, 10), record(2, 5)],
    "events, then both": [token_count(5, 5), model("small"), token_count(5, 5), record(2, 5), token_count(5, 10)],
    "a total that starts again": [
        token_count(5, 5),
        model("small"),
        event("token_count", info=None),
        token_count(5, 5),
    ],
    "totals alone": [total(5), total(5), model("small"), total(10)],
    "an estimate": [token_count(5, 5), token_count(0, 9), model("small"), token_count(5, 14)],
}


@pytest.mark.parametrize("numbered", [False, True])
@pytest.mark.parametrize("shape", SHAPES)
def test_two_responses(pond, codex, shape, numbered):
    Rollout(codex, 0, [model("big"), say("user", "count"), REPLY, *SHAPES[shape]], numbered=numbered)
    pond.import_path(codex)
    assert output_tokens(pond) == {"big": 5, "small": 5}


@pytest.mark.parametrize("shape", SHAPES)
def test_two_responses_imported_a_line_at_a_time(pond, codex, shape):
    rollout = Rollout(codex, 0, [model("big"), say("user", "count"), REPLY])
    for minute, line in enumerate(SHAPES[shape], 1):
        rollout.append(minute, [line])
        pond.import_path(codex)
        counted = output_tokens(pond)
    assert counted == {"big": 5, "small": 5}


def test_cached_tokens_are_not_input_tokens(pond, codex):
    usage = {"input_tokens": 100, "cached_input_tokens": 60, "cache_write_input_tokens": 30, "output_tokens": 1}
    Rollout(codex, 0, [REPLY, ("token_usage_record", {"usage": usage})])
    pond.import_path(codex)
    rows = pond.sql("SELECT input_tokens, cache_read_tokens, cache_write_tokens FROM messages WHERE output_tokens")
    assert [list(row.values()) for row in rows] == [[10, 60, 30]]
