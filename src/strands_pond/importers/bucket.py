"""The bucket layout of Strands' `S3SessionManager`."""

from collections.abc import Callable, Iterator
from functools import partial

from .. import codec
from ..backends import Options
from ..backends.s3.bucket import Bucket, Stored
from ..errors import InvalidInputError, NotFoundError
from .job import Job
from .stamps import stamp_of
from .strands import SESSION_FILE, import_session, is_session_file


def import_bucket(job: Job, url: str, options: Options, progress: Callable[[int, int], None] | None) -> None:
    bucket = Bucket(url, options)
    folders = bucket.folders("session_")
    if not folders:
        raise NotFoundError(f"{url} holds no sessions of S3SessionManager. Give the prefix that it was given.")
    for done, folder in enumerate(folders, 1):
        objects = {item.name.removeprefix(folder): item for item in bucket.objects(folder)}
        objects = {name: item for name, item in objects.items() if is_session_file(name)}
        try:
            if SESSION_FILE in objects:
                content = codec.digest(*(item.etag for item in objects.values()))
                stamp = stamp_of((bucket.url, folder), int(content[:12], 16))
                import_session(job, f"{bucket.url}/{folder.rstrip('/')}", partial(_download, bucket, objects), stamp)
        except InvalidInputError as error:
            job.problems.append(str(error))
        if progress:
            progress(done, len(folders))


def _download(bucket: Bucket, objects: dict[str, Stored]) -> Iterator[tuple[str, bytes]]:
    bodies = bucket.get_many([item.name for item in objects.values()])
    return ((name, body) for name, body in zip(objects, bodies, strict=True) if body is not None)
