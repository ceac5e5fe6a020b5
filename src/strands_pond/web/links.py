"""The viewer's addresses. An id can be any string, such as `..` or half an emoji, so it goes in the query."""

from urllib.parse import parse_qsl, urlencode

from ..errors import InvalidInputError
from ..model import Session
from ..rendering.turns import anchor_of


class Query(dict[str, str]):
    @classmethod
    def of(cls, encoded: str) -> "Query":
        try:
            return cls(parse_qsl(encoded, errors="surrogatepass"))
        except UnicodeDecodeError:
            raise InvalidInputError("This address is not valid UTF-8.") from None

    def __missing__(self, name: str) -> str:
        raise InvalidInputError(f"This address needs {name!r}.")

    def number(self, name: str, default: int = 0) -> int:
        if not (text := self.get(name, str(default))).isdecimal() or len(text) > 5:
            raise InvalidInputError(f"{name!r} is a small whole number, not {text!r}.")
        return int(text)


def encode(**params: object) -> str:
    return urlencode({name: value for name, value in params.items() if value is not None}, errors="surrogatepass")


class Links:
    def __init__(self, token: str) -> None:
        self.token = token

    def to(self, path: str, **params: object) -> str:
        return f"{path}?{encode(**params, token=self.token)}"

    def session(self, session: Session, path: str = "/session", **params: object) -> str:
        return self.to(path, project=session.project, id=session.id, **params)

    def message(self, project: str, session_id: str, message_id: str, mark: str | None = None) -> str:
        page = self.to("/session", project=project, id=session_id, around=message_id, mark=mark)
        return f"{page}#{anchor_of(message_id)}"
