"""How the viewer shows a page of a transcript."""

from time import thread_time

from ..model import Message, Part, Session
from ..rendering.display import Display
from ..rendering.turns import Step, Subagent
from .links import Links

_SECONDS = 2.0
_SECONDS_FOR_READS = 0.3
"""The files that were read are long and folded, and must not use up the time for what was said."""


class PageDisplay(Display):
    """What would make a page slow to come is left to a link, or shown plain."""

    zone = None
    longest = 50_000
    highlights_files = True

    def __init__(self, session: Session, links: Links, target: str | None, subagents: list[Session]) -> None:
        super().__init__(session)
        self._subagents = {subagent.id: subagent for subagent in subagents}
        self.target, self._links, self._started = target, links, thread_time()

    def file_url(self, step: Step, file: Part) -> str:
        number = next(number for number, own in enumerate([step.part, *step.part.files]) if own is file)
        return self._links.session(self.session, "/file", message=step.message.id, part=step.index, file=number)

    def text_url(self, step: Step) -> str:
        return self._links.session(self.session, "/text", message=step.message.id, part=step.index)

    def link_to(self, message: Message) -> str:
        return self._links.message(self.session.project, self.session.id, message.id)

    def subagent_url(self, subagent: Subagent) -> str | None:
        own = self._subagents.get(subagent.stream)
        return self._links.session(own) if own else None

    def deadline(self, text: str) -> float:
        return min(super().deadline(text), self._started + _SECONDS)

    def highlights_reads(self) -> bool:
        return thread_time() < self._started + _SECONDS_FOR_READS
