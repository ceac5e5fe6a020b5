import pytest

# Tests change the length of a lease, which a module that was imported meanwhile would keep.
import strands_pond.stores.s3.store  # noqa: F401


@pytest.fixture
def long_leases(monkeypatch):
    """On S3 a lease ends by the clock, which would make a test that counts requests a timed one."""
    for module in ("announcing", "heads"):
        monkeypatch.setattr(f"strands_pond.stores.s3.{module}.LEASE_SECONDS", 3600)
