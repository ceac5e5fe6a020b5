"""Reading the viewer's pages over HTTP."""

from html.parser import HTMLParser
from urllib.parse import urlencode

import httpx

from ..support.bulk import store_lines

_EMPTY = {"br", "hr", "img", "input", "link", "meta"}


class Element:
    def __init__(self, tag, attributes):
        self.tag, self.attributes, self.children = tag, dict(attributes), []

    def __getitem__(self, name):
        return self.attributes[name]

    @property
    def text(self):
        return "".join(child if isinstance(child, str) else child.text for child in self.children)

    def all(self, selector="", **attributes):
        """Those inside it that match `tag`, `.class` or `tag.class`."""
        tag, _, style = selector.partition(".")
        found = []
        for child in (child for child in self.children if isinstance(child, Element)):
            has_style = not style or style in child.attributes.get("class", "").split()
            if tag in ("", child.tag) and has_style and attributes.items() <= child.attributes.items():
                found.append(child)
            found += child.all(selector, **attributes)
        return found

    def texts(self, selector, **attributes):
        return [element.text.strip() for element in self.all(selector, **attributes)]

    def link(self, words):
        return next(link for link in self.all("a") if words in link.text)["href"]


class Parser(HTMLParser):
    def __init__(self):
        super().__init__()
        self.open = [Element("", [])]

    def handle_starttag(self, tag, attributes):
        self.open[-1].children.append(element := Element(tag, attributes))
        self.open += [] if tag in _EMPTY else [element]

    def handle_endtag(self, tag):
        assert self.open.pop().tag == tag

    def handle_data(self, data):
        self.open[-1].children.append(data)


def parse(html):
    (parser := Parser()).feed(html)
    [root] = parser.open
    return root


class Visitor(httpx.Client):
    def __init__(self, address):
        self.address, self.token = address, httpx.URL(address).params["token"]
        super().__init__(base_url=address.partition("?")[0], timeout=60, verify=False)

    def url(self, path, **params):
        return f"{path}?{urlencode({**params, 'token': self.token}, errors='surrogatepass')}"

    def follow(self, link):
        response = self.get(link)
        assert response.status_code == 200, response.text
        return parse(response.text)

    def page(self, path="/", **params):
        return self.follow(self.url(path, **params))

    def session(self, session_id="chat", project="default", **params):
        return self.page("/session", project=project, id=session_id, **params)


def called(name, params, result="done", call_id="call"):
    """A call and its result, as Strands messages."""
    outcome = {"toolUseId": call_id, "status": "success", "content": [{"text": result}]}
    return [
        {"role": "assistant", "content": [{"toolUse": {"toolUseId": call_id, "name": name, "input": params}}]},
        {"role": "user", "content": [{"toolResult": outcome}]},
    ]


def store_chat(pond, *lines):
    store_lines(pond, {"chat": lines})
    return pond
