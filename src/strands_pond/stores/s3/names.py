"""The names of a log's objects.

projects/<project>/logs/<session>/commit-<number>
projects/<project>/logs/<session>/pack-<last>-<first, counted down>
"""

from collections.abc import Iterable
from typing import NamedTuple

from ..frames import Digests
from .layout import Holder

_HIGHEST = 10**12 - 1


class Pack(NamedTuple):
    first: int
    last: int

    @classmethod
    def up_to(cls, last: int) -> "Pack":
        """A pack of format 2, which has the whole log.

        Its `first` is below 1, and rises with `last`. So a version that knows only format 1 opens the newest, and
        refuses it, and never takes an earlier one, which may still be in use, for one that has been replaced.
        """
        return cls(last - _HIGHEST, last)

    @property
    def is_indexed(self) -> bool:
        return self.first < 1

    @property
    def name(self) -> str:
        # A pack sorts after the commits and packs that it replaces, so a paged listing cannot miss both.
        return f"pack-{self.last:012}-{_HIGHEST - self.first:012}"

    def contains(self, other: "Pack") -> bool:
        return self != other and self.first <= other.first and other.last <= self.last


Item = Pack | int
"""A pack, or a commit by its number."""


def project_folder(project_digest: str) -> str:
    return f"projects/{project_digest}/"


def log_folder(digests: Digests) -> str:
    return f"{project_folder(digests[0])}logs/{digests[1]}/"


def name_of(item: Item) -> str:
    return item.name if isinstance(item, Pack) else f"commit-{item:012}"


def parse(name: str) -> Item | None:
    match name.rpartition("/")[2].split("-"):
        case ["commit", number] if number.isdecimal():
            return int(number)
        case ["pack", last, first] if last.isdecimal() and first.isdecimal():
            return Pack(_HIGHEST - int(first), int(last))
    return None


def last_of(item: Item) -> int:
    return item.last if isinstance(item, Pack) else item


def as_holder(item: Item) -> Holder:
    return -item.last if isinstance(item, Pack) else item


def item_of(holder: Holder) -> Item:
    return holder if holder > 0 else Pack.up_to(-holder)


def cover(items: Iterable[Item]) -> list[Pack]:
    """The fewest packs that carry a log on from its start. Only format 1 takes more than one."""
    packs, chosen, after = [item for item in items if isinstance(item, Pack)], [], 0
    while reaching := [pack for pack in packs if pack.first <= after + 1 <= pack.last]:
        chosen.append(max(reaching, key=lambda pack: (pack.last, -pack.first)))
        after = chosen[-1].last
    return chosen
