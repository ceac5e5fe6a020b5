"""The forms that session ids take."""

import re
import uuid

UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}", re.IGNORECASE)
PLAIN = re.compile(r"[\w.-]{1,200}", re.ASCII)


def new_uuid(seed: str) -> str:
    return str(uuid.uuid5(uuid.NAMESPACE_URL, f"strands-pond:{seed}"))
