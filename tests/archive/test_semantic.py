"""Search by meaning, with the real model."""

import subprocess
import sys
from importlib.util import find_spec

import apsw
import pytest
from strands.storage.embeddings.embedder import Embedder

from ..support.agents import texts
from ..support.bulk import store_lines

LINES = {
    "car": ["My sedan would not start this morning, so I called a mechanic."],
    "food": ["I baked sourdough and made a tomato soup for dinner."],
    "ticket": ["The reference is ZX-4471."],
    "long": ["We talked about the weather. " * 100 + "Then my puppy chewed the sofa and barked all night. " * 10],
}


class Letters(Embedder):
    def __init__(self, alphabet):
        self.alphabet, self.seen = alphabet, []

    async def embed(self, text):
        self.seen.append(text)
        return [float(text.count(letter)) for letter in self.alphabet]


@pytest.mark.skipif(not find_spec("fastembed"), reason="onnxruntime has no build for this Python")
def test_meaning_is_found_without_shared_words(own_store):
    pond = own_store.open()
    store_lines(pond, LINES)

    assert pond.search("automobile trouble") == []
    for mode in ("semantic", "hybrid"):
        found = [
            pond.search(query, mode=mode)[0].session_id for query in ("automobile trouble", "naughty dog", "ZX-4471")
        ]
        assert found == ["car", "long", "ticket"]
    assert pond.project("other").search("automobile", mode="hybrid") == []
    assert [hit.session_id for hit in pond.search("automobile", mode="semantic", session_id="food")] == ["food"]


def test_embedding_is_incremental_and_off_the_append_path(sqlite_store):
    pond = sqlite_store.open(embedder=(embedder := Letters("abc")))
    store_lines(pond, {"chat": ["aaa", "bbb"]})
    pond.search("aaa")
    assert embedder.seen == []

    pond.search("a", mode="semantic")
    store_lines(pond, {"chat": ["ccc"]})
    embedder.seen.clear()
    assert texts(pond.search("c", 1, "semantic")) == ["ccc"]
    assert embedder.seen == ["ccc", "c"]


@pytest.mark.parametrize("other", ["cba", "abcd"])
def test_vectors_of_different_models_never_mix(sqlite_store, other):
    store_lines(sqlite_store.open(), {"chat": ["aaa", "bbb", "ccc"]})

    for alphabet in ("abc", other, "abc"):
        assert texts(sqlite_store.open(embedder=Letters(alphabet)).search("a", 1, "semantic")) == ["aaa"]


def test_erasure_takes_the_vectors(sqlite_store):
    pond = sqlite_store.open(embedder=Letters("abc"))
    store_lines(pond, {"gone": ["aaa"], "kept": ["bbb"]})
    pond.search("a", mode="semantic")
    pond.erase("gone")

    assert texts(pond.search("a", mode="semantic")) == ["bbb"]
    assert apsw.Connection(f"{pond.url}-index").execute("SELECT count(*) FROM vectors").get == 1


def test_a_keyword_search_loads_no_model_and_no_sdk(sqlite_store):
    store_lines(sqlite_store.open(), LINES)
    code = f"""
import sys, strands_pond
pond = strands_pond.Pond({sqlite_store.url!r})
assert pond.sessions() and "numpy" not in sys.modules
assert pond.search("soup")
assert not {{"fastembed", "strands", "claude_agent_sdk", "boto3", "httpx"}} & sys.modules.keys()
"""
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
