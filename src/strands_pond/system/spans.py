"""OpenTelemetry spans. They say which session and how long, and never what was said or searched for."""

import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

from ..model import well_formed

_NO_SPAN = nullcontext()


def span(name: str, project: str | None = None, session_id: str | None = None) -> AbstractContextManager[None]:
    """It costs next to nothing in a program that has not set up tracing, and loads nothing there."""
    trace = sys.modules.get("opentelemetry.trace")
    # With no provider set, the public function reads the environment, which would add a twentieth to every append.
    if trace is None or getattr(trace, "_TRACER_PROVIDER", True) is None:
        return _NO_SPAN
    provider = trace.get_tracer_provider()
    attributes = {"pond.project": project, "session.id": session_id}
    return _recorded(
        trace, provider, name, {key: well_formed(value) for key, value in attributes.items() if isinstance(value, str)}
    )


@contextmanager
def _recorded(trace: Any, provider: Any, name: str, attributes: dict[str, str]) -> Iterator[None]:
    # An error's message may quote text, so only its type is recorded.
    with provider.get_tracer("strands_pond").start_as_current_span(
        f"pond.{name}", attributes=attributes, record_exception=False, set_status_on_exception=False
    ) as current:
        try:
            yield
        except Exception as error:
            current.set_attribute("error.type", type(error).__name__)
            current.set_status(trace.StatusCode.ERROR)
            raise
