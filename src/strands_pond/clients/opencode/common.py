"""What the messages of opencode 1 and opencode 2 have in common."""

from ...model import Message, Usage
from ..shared.fields import Json, count, obj

_INSTRUCTIONS = (
    "<system-reminder>",
    "Continue if you have next steps",
    "Summarize the task tool output above",
    "Use the above message and context to generate a prompt",
)


def is_instruction(synthetic: str) -> bool:
    """Whether opencode added this text to steer its own model.

    The rest of what it adds is part of the conversation: an attached file, a command's output, a subagent's answer.
    """
    return synthetic.lstrip().startswith(_INSTRUCTIONS)


def has_failed(metadata: Json) -> bool:
    """A shell command that fails is a call that completed. One that was killed has a null status."""
    return metadata.get("exit", 0) != 0 or metadata.get("timeout") is True


def usage_of(*responses: Json) -> Usage:
    usage = Usage()
    for tokens in responses:
        usage.input_tokens += count(tokens, "input")
        usage.output_tokens += count(tokens, "output") + count(tokens, "reasoning")
        usage.cache_read_tokens += count(obj(tokens, "cache"), "read")
        usage.cache_write_tokens += count(obj(tokens, "cache"), "write")
    return usage


def with_results_last(response: Message) -> Message:
    """opencode keeps a result with its call, but a response's calls were made together and answered after it."""
    response.parts.sort(key=lambda part: part.type == "tool_result")
    return response
