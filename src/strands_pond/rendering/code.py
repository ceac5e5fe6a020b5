"""Highlighted source code."""

from functools import cache
from html import escape
from time import thread_time
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pygments.lexer import Lexer

# A lexer's patterns cannot be interrupted, so only these well-tried ones are run, and only on text of a sane shape.
_LANGUAGES = {
    "bash": "sh shell zsh",
    "c": "h",
    "cpp": "c++ cc cxx hpp",
    "csharp": "c# cs",
    "css": "",
    "dart": "",
    "diff": "patch",
    "docker": "dockerfile",
    "elixir": "ex exs",
    "go": "golang",
    "graphql": "gql",
    "haskell": "hs",
    "html": "htm svelte vue",
    "ini": "cfg",
    "java": "",
    "javascript": "cjs js jsx mjs",
    "json": "jsonc jsonl",
    "kotlin": "kt kts",
    "lua": "",
    "make": "makefile",
    "nix": "",
    "perl": "pl",
    "php": "",
    "powershell": "ps1",
    "protobuf": "proto",
    "python": "py pyi python3",
    "r": "",
    "ruby": "rb",
    "rust": "rs",
    "scala": "",
    "scss": "",
    "sql": "postgresql sqlite",
    "swift": "",
    "terraform": "hcl tf",
    "toml": "",
    "typescript": "ts tsx",
    "xml": "svg",
    "yaml": "yml",
    "zig": "",
}
_BY_NAME = {name: language for language, others in _LANGUAGES.items() for name in (language, *others.split())}
_LONGEST_CODE = 50_000
_LONGEST_LINE = 1000
_TOKENS_PER_CHECK = 16

_STYLES = {
    "Comment": "c",
    "Generic.Deleted": "gd",
    "Generic.Inserted": "gi",
    "Generic.Subheading": "c",
    "Keyword": "k",
    "Literal.Number": "m",
    "Literal.String": "s",
    "Name.Attribute": "nb",
    "Name.Builtin": "nb",
    "Name.Class": "nf",
    "Name.Decorator": "nf",
    "Name.Function": "nf",
    "Name.Tag": "nb",
    "Operator.Word": "k",
}


def lexer_for(name: str) -> "Lexer | None":
    """By a language's name, or a file's."""
    language = _BY_NAME.get(name.replace("/", ".").rpartition(".")[2].lower())
    return _lexer(language) if language else None


def highlighted(code: str, lexer: "Lexer | None", deadline: float) -> str:
    """HTML with the same lines as the code, and no tag that spans two. It is plain if the thread's time runs out."""
    if not lexer or len(code) > _LONGEST_CODE or max(map(len, code.split("\n"))) > _LONGEST_LINE:
        return escape(code, quote=False)
    pieces, done, stop = [], 0, 0
    for number, (_, kind, token) in enumerate(lexer.get_tokens_unprocessed(code + "\n")):
        if number % _TOKENS_PER_CHECK == 0 and thread_time() > deadline:
            break
        start, stop = stop, stop + len(token)
        if tag := _tag(kind):
            # Taken from the code itself, so that no lexer can change what is shown.
            text = escape(code[start:stop], quote=False).replace("\n", f"</span>\n{tag}")
            pieces.append(f"{escape(code[done:start], quote=False)}{tag}{text}</span>")
            done = stop
    return "".join(pieces) + escape(code[done:], quote=False)


@cache
def _lexer(language: str) -> "Lexer":
    from pygments.lexers import get_lexer_by_name

    return get_lexer_by_name(language, startinline=True)


@cache
def _tag(kind: tuple[str, ...]) -> str:
    style = _STYLES.get(".".join(kind[:2])) or _STYLES.get(".".join(kind[:1]))
    return f'<span class="{style}">' if style else ""
