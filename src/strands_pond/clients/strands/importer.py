"""Finding the sessions of Strands' own managers, in folders and in buckets."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

from ...errors import InvalidInputError
from ...log import codec
from ..importer import Bucket, Importer, Job, Listed
from ..shared.stamps import stamp_of
from .session_files import SESSION_FILE, import_folder, import_session, is_session_file
from .storage_files import Storages

_SESSION_PREFIX = "session_"


class StrandsImporter(Importer):
    reads = "a folder of Strands sessions"

    def __init__(self, job: Job, given: Path) -> None:
        super().__init__(job, given)
        self._storages = Storages(job, given)
        self._storages.note([given])

    def survey(self, folder: Path, subfolders: list[str], files: list[str]) -> list[Path]:
        if SESSION_FILE in files and folder.name.startswith(_SESSION_PREFIX):
            subfolders.clear()
            files.clear()
            return [folder]
        self._storages.note(folder / name for name in files if name.startswith("snapshot_"))
        if "snapshot_latest.json" not in files:
            return []
        # The latest snapshot has to come after the immutable ones.
        subfolders[:] = [name for name in subfolders if name != "immutable_history"]
        return sorted(folder.glob("immutable_history/*.json"))

    def take(self, path: Path) -> bool:
        if path.name.startswith(_SESSION_PREFIX) and path.is_dir():
            import_folder(self.job, path)
            return True
        if key := self._storages.key_of(path):
            self._storages.import_value(path, key)
        return bool(key)

    def take_bucket(self, bucket: Bucket) -> Iterator[tuple[int, int]]:
        folders = bucket.folders(_SESSION_PREFIX)
        for done, folder in enumerate(folders, 1):
            objects = {item.name.removeprefix(folder): item for item in bucket.objects(folder)}
            objects = {name: item for name, item in objects.items() if is_session_file(name)}
            content = codec.digest(*(item.etag for item in objects.values()))
            stamp = stamp_of((bucket.url, folder), int(content[:12], 16))
            try:
                if SESSION_FILE in objects:
                    where = f"{bucket.url}/{folder.rstrip('/')}"
                    import_session(self.job, where, partial(_download, bucket, objects), stamp)
            except InvalidInputError as error:
                self.job.problems.append(str(error))
            yield done, len(folders)


def _download(bucket: Bucket, objects: dict[str, Listed]) -> Iterator[tuple[str, bytes]]:
    bodies = bucket.get_many([item.name for item in objects.values()])
    return ((name, body) for name, body in zip(objects, bodies, strict=True) if body is not None)
