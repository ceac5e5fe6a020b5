"""How the viewer shows a page of a transcript."""

from time import thread_time

from ..model import Message, Part, Session
from ..rendering.display import Display
from ..rendering.turns import Step
from .links import Links

_SECONDS = 1.0


class PageDisplay(Display):
    """What would make a page slow to come is left to a link, or shown plain."""

    zone = None
    longest = 50_000
    highlights_files = True

    def __init__(self, session: Session, links: Links, target: str | None) -> None:
        super().__init__(session)
        self.target, self._links, self._deadline = target, links, thread_time() + _SECONDS

    def file_url(self, step: Step, file: Part) -> str:
        number = next(number for number, own in enumerate([step.part, *step.part.files]) if own is file)
        return self._links.session(self.session, "/file", message=step.message.id, part=step.index, file=number)

    def text_url(self, step: Step) -> str:
        return self._links.session(self.session, "/text", message=step.message.id, part=step.index)

    def link_to(self, message: Message) -> str:
        return self._links.message(self.session.project, self.session.id, message.id)

    def deadline(self, text: str) -> float:
        return min(super().deadline(text), self._deadline)
