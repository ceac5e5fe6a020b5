"""The answer is often in the turn beside the one that matches, so a match lends score to its neighbours."""

import json
from collections import defaultdict

import apsw
import msgspec

from .index_tables import RECORD_MASK

_TO_LATER = (0.5, 0.2)
_TO_EARLIER = (0.3, 0.2)
_LENDERS = 40

_NEAREST = """
    (SELECT json_group_array(record) FROM (
        SELECT record FROM index_messages AS near
        WHERE near.log = lender.log AND near.stream = lender.stream AND near.position {} lender.position AND spoken
        ORDER BY near.position {} LIMIT 2))
"""
_NEIGHBOURS = f"""
    SELECT value, {_NEAREST.format(">", "ASC")}, {_NEAREST.format("<", "DESC")}
    FROM json_each(?) CROSS JOIN index_messages AS lender ON lender.record = value & {RECORD_MASK}
"""


def lend(connection: apsw.Connection, scores: dict[int, float], limit: int) -> dict[int, float]:
    lenders = sorted(scores, key=scores.__getitem__, reverse=True)[: max(_LENDERS, 2 * limit)]
    loans = defaultdict(list)
    for doc, later, earlier in connection.execute(_NEIGHBOURS, (json.dumps(lenders),)):
        for records, shares in ((later, _TO_LATER), (earlier, _TO_EARLIER)):
            for record, share in zip(msgspec.json.decode(records), shares, strict=False):
                loans[doc & ~RECORD_MASK | record].append(share * scores[doc])
    # Loans after the largest count half, or a run of turns that share one word would beat a turn that has them all.
    return scores | {doc: scores.get(doc, 0.0) + (max(given) + sum(given)) / 2 for doc, given in loans.items()}
