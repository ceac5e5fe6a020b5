"""What any version has stored opens whole in this one, and can be carried on."""

import base64
import json
import shutil

import httpx
import pytest

from strands_pond import ErasedError

from ..support.agents import chat, texts
from .samples import SAMPLES, contents


@pytest.mark.parametrize("path", sorted(SAMPLES.glob("*/*.json")), ids=lambda path: f"{path.stem}-{path.parent.name}")
def test_a_sample_opens_whole(request, path):
    store, sample, saved = request.getfixturevalue(f"{path.stem}_store"), path.parent, json.loads(path.read_text())
    if store.kind == "sqlite":
        store.folder.mkdir()
        shutil.copy(sample / "pond.db", store.url)
    elif store.kind == "postgres":
        store.restore(saved["stored"])
    elif store.kind == "s3":
        for key, body in saved["stored"].items():
            store.client.put_object(Bucket=store.bucket, Key=key, Body=base64.b64decode(body))
    else:
        with httpx.Client(base_url=store.url) as http:
            for request in saved["stored"]:
                http.post("/v1/ingest", json=request).raise_for_status()
    pond = store.open()

    assert contents(pond) == saved["contents"]
    assert pond.status(check=True).problems == []
    chat(pond, "repository", "Years later", "Welcome back")
    assert texts(store.open().history("repository", limit=3)) == ["ok", "Years later", "Welcome back"]
    if store.kind != "server":
        with pytest.raises(ErasedError):
            chat(pond, "erased", "Hello", "ok")
