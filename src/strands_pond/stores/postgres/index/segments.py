"""Adding documents to a shelf's segments, and taking them out. The caller holds the project's lock.

Either is done whole in one transaction, so a search never meets a document that is in no segment.
"""

from array import array
from bisect import bisect_left
from collections.abc import Collection, Iterable, Sequence
from functools import partial
from typing import Any

from ...indexing import segments
from ...indexing.docs import Doc
from ...indexing.segments import Segment
from ...indexing.shelves import Shelf
from ..connection import Connection, as_array

_DOC_TYPES = ["int8", "int4", "int8", "int8", "int8", "int8", "text", "int8", "int4", "int4", "bytea"]
_DOCS = f"pond.docs (log, stage, shelf, {', '.join(Doc._fields)})"
_LIST_TYPES = ["int8", "int8", "int4", "bytea"]
_ONE_LIST = "segment = $1 AND number = ANY($2::bigint[])"


def on_shelves(shelves: Iterable[Shelf]) -> str:
    return " UNION ALL ".join(f"SELECT id, stamp, docs, words FROM pond.segments WHERE {s.condition}" for s in shelves)


def load_columns(connection: Connection, segment_ids: list[int]) -> list[Any]:
    return connection.ask("SELECT id, columns FROM pond.segments WHERE id = ANY($1::bigint[])", as_array(segment_ids))


def members(connection: Connection, among: Iterable[Segment]) -> dict[int, list[int]]:
    """Each segment's documents. One that was taken out keeps its place in the columns, with a length of 0."""
    found = {}
    for segment, columns in segments.columns_of(among, partial(load_columns, connection)).items():
        numbers = array("q", columns)
        found[segment] = [doc for doc, length in zip(numbers[::3], numbers[1::3], strict=True) if length]
    return found


def tokens_of(connection: Connection, docs: Iterable[int]) -> list[Any]:
    return connection.ask("SELECT doc, tokens FROM pond.docs WHERE doc = ANY($1::bigint[])", as_array(docs))


def add(connection: Connection, shelf: Shelf, docs: Sequence[tuple[int, Doc]]) -> None:
    """Each document comes after its log."""
    from ...indexing.inverting import invert

    connection.copy(_DOCS, _DOC_TYPES, ((log, int(shelf.stage), shelf.number, *doc) for log, doc in docs))
    loose = sorted((doc.doc, doc.length, log, doc.tokens) for log, doc in docs)
    while loose:
        taken, merged = segments.plan((row[:2] for row in loose), _on_shelf(connection, shelf))
        rows, loose = loose[: len(taken)], loose[len(taken) :]
        if merged:
            query = "SELECT doc, length, log, tokens FROM pond.docs WHERE doc = ANY($1::bigint[])"
            rows += connection.ask(
                query, as_array(doc for each in members(connection, merged).values() for doc in each)
            )
            delete(connection, [segment.id for segment in merged])
        made = invert(sorted(rows))
        [(segment,)] = connection.ask(
            "INSERT INTO pond.segments VALUES (DEFAULT, $1, $2, $3, $4, $5, $6) RETURNING id",
            *(int(shelf.stage), shelf.number, segments.new_stamp(), len(made.docs), made.words, made.columns),
        )
        connection.copy("pond.postings", _LIST_TYPES, ((segment, *row) for row in made.lists))


def remove(connection: Connection, shelf: Shelf, docs: Collection[int]) -> None:
    """Leave nothing of these documents."""
    on_shelf, going, emptied = _on_shelf(connection, shelf), sorted(docs), []
    all_columns = segments.columns_of(on_shelf, partial(load_columns, connection))
    for segment in on_shelf:
        columns = array("q", all_columns[segment.id])
        places = _places_of(going, columns)
        if len(places) == segment.docs:
            emptied.append(segment.id)
        elif places:
            _edit(connection, segment, columns, places)
    delete(connection, emptied)
    connection.ask("DELETE FROM pond.docs WHERE doc = ANY($1::bigint[])", as_array(going))


def delete(connection: Connection, segment_ids: Collection[int]) -> None:
    if segment_ids:
        among = f"ANY('{as_array(segment_ids)}')"
        connection.script(
            f"DELETE FROM pond.postings WHERE segment = {among}", f"DELETE FROM pond.segments WHERE id = {among}"
        )


def _on_shelf(connection: Connection, shelf: Shelf) -> list[Segment]:
    return [Segment(*row) for row in connection.ask(on_shelves([shelf]))]


def _places_of(docs: list[int], columns: "array[int]") -> list[int]:
    """The places of those that the segment has. They are in order."""
    ids = columns[::3]
    within = docs[bisect_left(docs, ids[0]) : bisect_left(docs, ids[-1] + 1)]
    places = ((doc, bisect_left(ids, doc)) for doc in within)
    return [place for doc, place in places if ids[place] == doc and columns[3 * place + 1]]


def _edit(connection: Connection, segment: Segment, columns: "array[int]", places: list[int]) -> None:
    going = segments.places_by_token(columns.tobytes(), tokens_of(connection, (columns[3 * at] for at in places)))
    lists = connection.ask(f"DELETE FROM pond.postings WHERE {_ONE_LIST} RETURNING *", segment.id, as_array(going))
    left = (
        (segment.id, number, docs - len(going[number]), segments.without(blob, going[number]))
        for _, number, docs, blob in lists
        if docs > len(going[number])
    )
    connection.copy("pond.postings", _LIST_TYPES, left)
    words = sum(columns[3 * place + 1] for place in places)
    for place in places:
        columns[3 * place + 1] = 0
    connection.ask(
        "UPDATE pond.segments SET stamp = $2, docs = docs - $3, words = words - $4, columns = $5 WHERE id = $1",
        *(segment.id, segments.new_stamp(), len(places), words, columns.tobytes()),
    )
