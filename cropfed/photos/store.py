"""The feature cache: one array for each photo's content, with the time that it took to compute."""

import os
import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass

import numpy as np

from cropfed.common.arrays import Array
from cropfed.common.errors import CropfedError
from cropfed.common.files import cache_folder

_LOCK_WAIT_SECONDS = 120
_SCHEMA = "CREATE TABLE IF NOT EXISTS rows (digest TEXT PRIMARY KEY, seconds REAL, row BLOB)"


@dataclass(frozen=True)
class Store:
    """A SQLite file, so that writes are atomic and several runs can share it."""

    key: str
    shape: tuple[int, ...]
    dtype: str

    def costs(self, digests: Sequence[str] | None = None) -> dict[str, float]:
        """The seconds that each stored row took, for the given photos or for all."""
        with self._connection() as db:
            if digests is None:
                return dict(db.execute("SELECT digest, seconds FROM rows"))
            query = "SELECT digest, seconds FROM rows WHERE digest = ?"
            return dict(found for digest in set(digests) for found in db.execute(query, (digest,)))

    def put(self, entries: Sequence[tuple[str, float, Array]]) -> None:
        rows = ((digest, seconds, row.astype(self.dtype).tobytes()) for digest, seconds, row in entries)
        with self._connection() as db:
            db.executemany("INSERT OR IGNORE INTO rows VALUES (?, ?, ?)", rows)

    def get(self, digests: Sequence[str]) -> Array:
        rows = np.empty((len(digests), *self.shape), self.dtype)
        with self._connection() as db:
            db.execute("BEGIN")
            for index, digest in enumerate(digests):
                found = db.execute("SELECT row FROM rows WHERE digest = ?", (digest,)).fetchone()
                if found is None:
                    raise CropfedError("The feature cache was cleared during the run. Run the command again.")
                rows[index] = np.frombuffer(found[0], self.dtype).reshape(self.shape)
        return rows

    @contextmanager
    def _connection(self) -> Iterator[sqlite3.Connection]:
        path = cache_folder("features") / f"{self.key}.sqlite"
        try:
            with closing(sqlite3.connect(path, timeout=_LOCK_WAIT_SECONDS)) as db, db:
                db.execute(_SCHEMA)
                with suppress(OSError):
                    os.utime(path)  # Reading counts as use, for pruning.
                yield db
        except sqlite3.DatabaseError as error:
            raise CropfedError(
                f"The feature cache {path} cannot be used: {error}. Free some disk space or delete that "
                "file, or point CROPFED_CACHE at another folder."
            ) from error


@dataclass(frozen=True)
class StoredRows:
    """Some photos' rows, indexed like an array but read from disk only when asked for."""

    store: Store
    digests: Sequence[str]

    def __len__(self) -> int:
        return len(self.digests)

    def __getitem__(self, indices: Array) -> Array:
        return self.store.get([self.digests[index] for index in indices])

    def seconds(self) -> float:
        """What these rows took to compute. Identical files count once, as they are computed once."""
        return sum(self.store.costs(self.digests).values())
