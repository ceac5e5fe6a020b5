"""Markdown that can neither run a script nor make a request, nor take long to read."""

import re
from collections.abc import Callable, Sequence
from functools import cache
from html import escape
from time import thread_time
from typing import Any

from markdown_it import MarkdownIt
from markdown_it.renderer import RendererHTML
from markdown_it.rules_block import StateBlock
from markdown_it.rules_inline import StateInline
from markdown_it.token import Token
from markdown_it.utils import EnvType, OptionsDict

_LONGEST = 200_000
_DEEPEST = 20
_MAY_BE_MARKDOWN = re.compile(r"[\n\r\\`*_\[<&~|]|^[\s\d#>+-]")
_WEB_ADDRESS = re.compile(r"https?://|mailto:", re.IGNORECASE)


class _GaveUpError(Exception):
    pass


def to_html(text: str, highlight: Callable[[str, str], str], deadline: float) -> str:
    """`highlight` takes code and its language. The text is shown as it is if the thread's time runs out."""
    if not _MAY_BE_MARKDOWN.search(text):
        return f"<p>{escape(text, quote=False)}</p>"
    try:
        if len(text) <= _LONGEST:
            return str(_parser().render(text, {"highlight": highlight, "deadline": deadline}))
    except _GaveUpError:
        pass
    return f'<p class="verbatim">{escape(text, quote=False)}</p>'


@cache
def _parser() -> MarkdownIt:
    # A link's definition would vanish from the text, and could be repeated without bound.
    options = {"html": False, "breaks": True, "maxNesting": _DEEPEST + 4}
    parser = MarkdownIt("commonmark", options, renderer_cls=_Renderer)
    parser.enable(["table", "strikethrough"]).disable("reference")
    parser.block.ruler.before("table", "limits", _check_limits, {"alt": ["paragraph", "blockquote", "list"]})
    parser.inline.ruler.before("text", "limits", _check_limits)
    return parser


def _check_limits(state: StateBlock | StateInline, *_: Any) -> bool:
    """A rule that matches nothing, and so is asked at every step. The parser would drop text that is too deep."""
    if state.level > _DEEPEST or thread_time() > state.env["deadline"]:
        raise _GaveUpError
    return False


class _Renderer(RendererHTML):
    def fence(self, tokens: Sequence[Token], idx: int, options: OptionsDict, env: EnvType) -> str:
        language = next(iter(tokens[idx].info.split()), "")
        return f"<pre><code>{env['highlight'](tokens[idx].content, language)}</code></pre>\n"

    def link_open(self, tokens: Sequence[Token], idx: int, options: OptionsDict, env: EnvType) -> str:
        return _link(tokens[idx].attrs["href"])

    def image(self, tokens: Sequence[Token], idx: int, options: OptionsDict, env: EnvType) -> str:
        return f"{_link(tokens[idx].attrs['src'])}[image: {escape(tokens[idx].content or 'not loaded')}]</a>"

    def th_open(self, tokens: Sequence[Token], idx: int, options: OptionsDict, env: EnvType) -> str:
        # The viewer's policy allows no `style` attribute.
        alignment = str(tokens[idx].attrs.get("style", "")).removeprefix("text-align:")
        return f'<{tokens[idx].tag} class="{alignment}">'

    td_open = th_open


def _link(address: object) -> str:
    """Any other address, such as a file's path, is only shown."""
    if _WEB_ADDRESS.match(shown := escape(str(address))):
        return f'<a href="{shown}" title="{shown}" target="_blank" rel="noreferrer noopener">'
    return f'<a title="{shown}">'
