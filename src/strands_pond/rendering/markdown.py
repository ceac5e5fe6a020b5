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
from markdown_it.rules_core import StateCore
from markdown_it.rules_inline import StateInline
from markdown_it.token import Token
from markdown_it.utils import EnvType, OptionsDict

_LONGEST = 200_000
_DEEPEST = 20
_MAY_BE_MARKDOWN = re.compile(r"[\n\r\\`*_\[<&~|]|^[\s\d#>+-]")
_WEB_ADDRESS = re.compile(r"https?://|mailto:", re.IGNORECASE)
_EATS_WHAT_IS_PASTED = ["blockquote", "entity", "escape", "heading", "hr", "lheading", "list", "newline"]
"""People paste code, paths and diffs with no fence, and these rules would drop their signs, slashes and indents."""
_END_OF_CODE = re.compile(r"[A-Za-z0-9/)\]]")


class _GaveUpError(Exception):
    pass


def to_html(text: str, highlight: Callable[[str, str], str], deadline: float, is_typed: bool) -> str:
    """`highlight` takes code and its language. The text is shown as it is if the thread's time runs out.

    `is_typed` says that a person wrote it, who may not have meant it as Markdown.
    """
    if not _MAY_BE_MARKDOWN.search(text):
        return f"<p>{escape(text, quote=False)}</p>"
    try:
        if len(text) <= _LONGEST:
            return str(_parser(is_typed).render(text, {"highlight": highlight, "deadline": deadline}))
    except _GaveUpError:
        pass
    return f'<p class="verbatim">{escape(text, quote=False)}</p>'


@cache
def _parser(is_typed: bool) -> MarkdownIt:
    # A link's definition would vanish from the text, and could be repeated without bound.
    options = {"html": False, "breaks": True, "maxNesting": _DEEPEST + 4}
    parser = MarkdownIt("commonmark", options, renderer_cls=_Renderer)
    parser.enable(["table", "strikethrough"]).disable("reference")
    if is_typed:
        parser.disable(_EATS_WHAT_IS_PASTED)
    parser.core.ruler.after("inline", "stars", _keep_stars_of_code)
    parser.block.ruler.before("table", "limits", _check_limits, {"alt": ["paragraph", "blockquote", "list"]})
    parser.inline.ruler.before("text", "limits", _check_limits)
    return parser


def _check_limits(state: StateBlock | StateInline, *_: Any) -> bool:
    """A rule that matches nothing, and so is asked at every step. The parser would drop text that is too deep."""
    if state.level > _DEEPEST or thread_time() > state.env["deadline"]:
        raise _GaveUpError
    return False


def _keep_stars_of_code(state: StateCore) -> None:
    """There is no emphasis in `__init__`, `a*b*c` or `src/**/a/**/b`."""
    for block in state.tokens:
        opened, before = [], ""
        for token in block.children or ():
            if token.tag in ("em", "strong"):
                if token.nesting > 0:
                    opened.append(token.markup == "__" or bool(_END_OF_CODE.match(before)))
                if opened[-1] if token.nesting > 0 else opened.pop():
                    token.type, token.content = "text", token.markup
            elif token.type != "text" or token.content:
                before = token.content[-1:] if token.type == "text" else ""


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
