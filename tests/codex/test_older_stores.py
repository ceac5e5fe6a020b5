"""A store that the first version filled is put right by the next import.

The sample is what that version made of `write_rollouts`, importing before the migration and after it.
"""

import shutil
from pathlib import Path

import pytest

from strands_pond import Pond

from ..importing.samples import jsonl
from .rollouts import Rollout, at, carried, event, id_at, output_tokens, said, say, turn
from .test_edits import LIVE, ROLLED_BACK, edited_twice, rolled_back

SAMPLE = Path(__file__).parent.parent / "data" / "imported" / "codex-revision-0.db"
EDITED, FORK, MIGRATED, COPY, SUBAGENT, BARE, MIGRATED_FORK = map(id_at, (0, 3, 10, 11, 12, 13, 14))


def write_rollouts(codex, import_now=lambda: None):
    _, second, _ = edited_twice(codex)
    Rollout(codex, 3, turn("drain", "drained", 100, 113), after=(second, len(second.lines)), forked_from_id=EDITED)
    old = rolled_back(codex, 10)
    Rollout(codex, 11, [*(line[1:] for line in old.lines), *turn("dig", "dug", 200, 207)], forked_from_id=MIGRATED)
    Rollout(codex, 12, turn("judge", "allow", 400, 400), parent_thread_id=MIGRATED)
    bare = [{"id": BARE, "timestamp": at(13)}, {"record_type": "state"}, say("user", "count")[1]]
    old.path.with_name(f"rollout-2026-06-01T10-13-00-{BARE}.jsonl").write_bytes(jsonl(bare))
    import_now()
    old.migrate(ROLLED_BACK)
    old.append(13, [*turn("pick", "picked", 8, 15), *[event("warning")] * 5])
    Rollout(codex, 14, turn("rake", "raked", 800, 807), after=(old, len(old.lines)), forked_from_id=MIGRATED)
    import_now()


@pytest.mark.parametrize("has_files", [True, False])
def test_the_next_import_corrects_it(codex, tmp_path, has_files):
    codex.mkdir()
    if has_files:
        write_rollouts(codex)
    Rollout(codex, 20, [say("user", "new")])
    with Pond(shutil.copy(SAMPLE, tmp_path / "pond.db")) as pond:
        assert pond.import_path(codex).problems == []

        parents = {session.id: session.parent for session in pond.sessions()}
        assert parents == dict.fromkeys([EDITED, MIGRATED, BARE, id_at(20)]) | {
            FORK: EDITED,
            COPY: MIGRATED,
            MIGRATED_FORK: MIGRATED,
        }
        assert output_tokens(pond) == {"big": 31 + 15 + 100 + 200 + 400 + 800}
        assert (pond.session(BARE).title, pond.session(SUBAGENT).parent) == ("count", MIGRATED)
        assert said(pond, MIGRATED)[::2] == ["plant", "burn", "water", "pick"]
        assert (carried(pond, EDITED), carried(pond, MIGRATED)) == (LIVE, LIVE)
        assert (pond.resume(EDITED, "codex", folder=tmp_path / "fresh").session_id == EDITED) == has_files
        if has_files:
            assert carried(pond, FORK)[::2] == ["plant", "water", "flood", "drain"]
            assert said(pond, MIGRATED_FORK) == [*LIVE, "rake", "raked"]
        assert pond.import_path(codex).records == 0
