"""Putting a placeholder wherever a client has written down an answer of our own MCP tools."""

import operator
from collections.abc import Callable, Container
from typing import Any

from ... import answers
from ...model import Message, leaves
from .fields import Json, as_object

MARK = answers.MARK.encode()
"""JSON that lacks these bytes has no answer in it."""

Read = Callable[[Json], Message | None]


def without_answers(value: Any, read: Read | None = None) -> Any:
    """Some JSON with a placeholder for each answer in its strings. If there is none, it comes back as the same object.

    `read` gives what it says. An answer that the user pasted is the user's own text, and reasoning has to match its
    signature, so those stay.
    """
    if not any(answers.MARK in leaf for leaf in leaves(value)):
        return value
    message = read(as_object(value)) if read else None
    return _replaced(value, _spared(message) if message else ())


def _spared(message: Message) -> set[str]:
    said = [message.text] if message.role == "user" else []
    thought = [part.text for part in message.parts if part.type == "reasoning"]
    return {header for text in said + thought for header in answers.headers_in(text)}


def _replaced(value: Any, spared: Container[str]) -> Any:
    if isinstance(value, str):
        return answers.replaced(value, spared)
    if not isinstance(value, dict | list):
        return value
    old = list(value.values()) if isinstance(value, dict) else value
    new = [_replaced(item, spared) for item in old]
    if all(map(operator.is_, new, old)):
        return value
    return dict(zip(value, new, strict=True)) if isinstance(value, dict) else new
