"""A place for a pond, on any backend, that a test can open many times and look inside."""

import subprocess
import sys
import uuid
from pathlib import Path

import boto3

from strands_pond import Pond

TRANSCRIPTS = Path(__file__).parent.parent / "data" / "transcripts"

_SCAN = """
import pathlib, sys
sys.stdout.buffer.writelines(path.read_bytes() for path in pathlib.Path(sys.argv[1]).rglob("*") if path.is_file())
"""


def bytes_under(folder):
    """Read by another process, since closing a database file in this one would drop SQLite's locks."""
    return subprocess.run([sys.executable, "-ISc", _SCAN, str(folder)], capture_output=True, check=True).stdout


class Store:
    def __init__(self, kind, url, folder):
        self.kind, self.url, self.folder = kind, str(url), folder
        self._opened = []

    def open(self, **options):
        """A new handle that shares nothing with the others, as another host's would."""
        # No test cuts the power, so none need wait for the disk. Some do crash PostgreSQL's server.
        defaults = {"cache_dir": self.folder / f"cache-{len(self._opened)}", "fsync": self.kind == "postgres"}
        self._opened.append(Pond(self.url, **defaults | options))
        return self._opened[-1]

    def raw(self):
        """Every byte that the store holds."""
        return bytes_under(self.folder)

    def close(self):
        for pond in self._opened:
            pond.close()


class BucketStore(Store):
    def __init__(self, folder, versioned=True, **bucket_options):
        self.client = boto3.client("s3")
        self.bucket = f"test-{uuid.uuid4().hex}"
        self.client.create_bucket(Bucket=self.bucket, **bucket_options)
        if versioned:
            self.client.put_bucket_versioning(Bucket=self.bucket, VersioningConfiguration={"Status": "Enabled"})
        super().__init__("s3", f"s3://{self.bucket}/ponds/main", folder)

    def versions(self):
        pages = self.client.get_paginator("list_object_versions").paginate(Bucket=self.bucket)
        return [version for page in pages for version in page.get("Versions", ())]

    def raw(self):
        """Every version of every object, with its key. Hosts' caches are in `folder`."""
        return b"".join(
            version["Key"].encode()
            + self.client.get_object(Bucket=self.bucket, Key=version["Key"], VersionId=version["VersionId"])[
                "Body"
            ].read()
            for version in self.versions()
        )
