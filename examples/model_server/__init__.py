"""A scripted model on loopback, so that Claude Code, Codex, opencode, pi and Gemini CLI run with no key.

It speaks Anthropic's Messages, OpenAI's Responses and chat completions, Gemini's generateContent, and Bedrock's
Converse without streaming. It keeps every conversation that it is sent and a bill for every response, and refuses
what the real APIs refuse.
"""

from .answers import HANG, Bill, Call, Raw
from .conversations import Conversation, Item
from .refusals import fault_in
from .server import ModelServer

__all__ = ["HANG", "Bill", "Call", "Conversation", "Item", "ModelServer", "Raw", "fault_in"]
