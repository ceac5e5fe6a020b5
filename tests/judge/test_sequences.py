"""Each release of each client judges what is imported from it, and what is resumed in it."""

import pytest

from ..support.rounds import ROUNDS
from .releases import RELEASES
from .sequence import judge


@pytest.mark.parametrize("seed", range(ROUNDS))
@pytest.mark.parametrize(("driver", "release"), RELEASES, ids=[release or driver.name for driver, release in RELEASES])
def test_a_sequence_of_what_users_do(driver, release, seed, tmp_path):
    if report := judge(driver, release, seed, tmp_path.resolve()):
        pytest.fail(report, pytrace=False)
