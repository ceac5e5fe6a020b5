"""Running a watcher beside a test."""

import threading
import time
from contextlib import contextmanager


def eventually(holds):
    """The limit only keeps a failure from hanging."""
    deadline = time.monotonic() + 30
    while not holds():
        assert time.monotonic() < deadline, "It never happened."
        time.sleep(0.02)


@contextmanager
def watching(pond, *paths):
    """It gives the list of reports, once there is the first."""
    watcher, reports = pond.watch(*paths), []

    def run():
        for report in watcher:
            reports.append(report)

    (thread := threading.Thread(target=run)).start()
    try:
        eventually(lambda: reports or not thread.is_alive())
        yield reports
        assert thread.is_alive()
    finally:
        watcher.stop()
        thread.join()
