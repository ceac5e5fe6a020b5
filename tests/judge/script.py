"""What the scripted model says in a sequence, and the marker words by which each piece of it is followed.

A word, such as `prompt007x`, is used once. Its kind says where it belongs:

| `prompt` | typed by the user |
| `file` | in a file that the user attached, or in the text of a slash command |
| `reply` | said by the model, summaries included |
| `call`, `result`, `failure` | in a tool's input, its output, and the output of one that failed |
| `task` | in the prompt that a subagent was given |
| `aside` | anywhere else, such as in a title. No other client need be given it. |
"""

import re
from itertools import count

WORD = re.compile(r"(?:prompt|file|reply|call|result|failure|task|aside)\d{3}x")


def kind_of(word):
    return word[:-4]


def words_in(item):
    return WORD.findall(f"{item.text} {item.input}")


class Script:
    def __init__(self):
        self.words = []
        self._numbers = count()
        self._plans = {}

    def word(self, kind):
        word = f"{kind}{next(self._numbers):03}x"
        self.words.append(word)
        return word

    def plan(self, word, *replies):
        """Give these replies, one for each request, while `word` is the latest planned one in a user's message.

        A reply is what `ModelServer` takes, or a function of the conversation that returns that. When they run out,
        the model says a new `reply` word.
        """
        self._plans[word] = list(replies)

    def reply(self, conversation):
        said = [word for item in conversation if item.kind == "user" for word in words_in(item) if word in self._plans]
        if not said or not self._plans[said[-1]]:
            return self.word("reply")
        reply = self._plans[said[-1]].pop(0)
        return reply(conversation) if callable(reply) else reply
