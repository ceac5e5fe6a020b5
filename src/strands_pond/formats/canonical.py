"""Messages that are known only in the canonical model: those that a pond server imported from other clients."""

import msgspec

from ..errors import DamagedError
from ..log import Record
from ..model import Message


def read(record: Record) -> Message | None:
    try:
        return msgspec.json.decode(record.body, type=Message)
    except msgspec.DecodeError as error:
        raise DamagedError(f"Message {record.message_id!r} cannot be decoded.") from error
