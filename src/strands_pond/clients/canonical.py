"""Messages that are known only in the canonical model: those that a pond server imported from other clients."""

import msgspec

from ..errors import DamagedError
from ..log import Record
from ..model import Message
from .base import Client
from .server import ServerLayout, own_id
from .shared.fields import object_in


class _OnServer(ServerLayout):
    def message_id(self, session_id: str, record: Record) -> str:
        return own_id(object_in(record), "id", session_id, record)


class Canonical(Client):
    source = "canonical"
    on_server = _OnServer()

    def read(self, record: Record) -> Message | None:
        try:
            return msgspec.json.decode(record.body, type=Message)
        except msgspec.DecodeError as error:
            raise DamagedError(f"Message {record.message_id!r} cannot be decoded.") from error
