"""Forks that arrive through the SDK's store. They get what an import would give them."""

from ..clients.claude import erased, forks
from ..clients.claude.entries import SOURCE
from ..clients.shared.lines import Line
from ..clients.shared.projects import is_folder_key
from ..log import Head, Info, Key, codec
from ..operations import families
from ..operations.importing.known import Known
from ..operations.scope import Scope
from ..stores.base import Listing


def is_copy(key: Key, lines: list[Line]) -> bool:
    """Whether some of these lines are from another session. Only then is it worth listing the project."""
    entries = [line.entry for line in lines]
    return bool(forks.origin_in(entries, key.session_id)) or forks.is_dated_copy(entries)


class Forks:
    def __init__(self, scope: Scope) -> None:
        self._scope = scope
        self._orphans: dict[Key, set[str]] = {}
        """Forks whose copy was left out, with digests of the titles that went too. Later entries may repeat those."""

    def without_erased(self, key: Key, lines: list[Line], has_copy: bool) -> list[Line]:
        """A tee's primary may still have a session that was erased from the pond, and so may fork it."""
        if not has_copy and key in self._orphans:
            own = (line for line in lines if self._orphans[key].isdisjoint(_titles([line])))
            return list(filter(None, map(erased.without_echo, own)))
        if not has_copy:
            return lines
        family = forks.with_family(Info(SOURCE, 0), key.session_id, [line.entry for line in lines])
        relatives = Known(self._scope.narrowed(key.project), list_by_source=True).erased_relatives(key, family)
        if relatives is None:
            return lines
        with self._scope.store.read(key) as view:
            stored = erased.stored_uuids(view)
        kept = list(erased.without_copy(lambda: lines, key.session_id, relatives, stored))
        if len(kept) < len(lines):
            self._orphans.setdefault(key, set()).update(_titles(lines) - _titles(kept))
        return kept

    def compare(self, fork: Head) -> None:
        """Find its parent, and mark what it inherited."""
        heads = {head.key: head for head in self._scope.store.heads(Listing(fork.key.project, SOURCE))}
        if fork.info.origin and self._scope.project is None and Key(fork.key.project, fork.info.origin) not in heads:
            # The parent may have moved here from another folder.
            found = self._scope.store.heads(Listing(source=SOURCE, id_prefix=fork.info.origin))
            heads.update((head.key, head) for head in found if is_folder_key(head.key.project))
        families.compare(self._scope.writer, (heads | {fork.key: fork}).values())


def _titles(lines: list[Line]) -> set[str]:
    return {codec.digest(title) for line in lines if (title := erased.title_in(line.entry))}
