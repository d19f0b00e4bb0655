"""The cache, through which each content is embedded once. A fault in it only costs time.

One SQLite file holds the vectors, the digests of files and the cards of models.
"""

import hashlib
import logging
import os
import shutil
import sqlite3
import time
import zlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cache
from itertools import chain
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from platformdirs import user_cache_path

from clipsel.encoders.encoder import (
    SENTENCE_READER,
    Encoded,
    ModelCard,
    local_folder,
    local_listing,
)
from clipsel.errors import UnavailableError, cause
from clipsel.files import StrPath
from clipsel.hardware import thread_pool, usable_cores
from clipsel.items import split
from clipsel.results import CacheInfo

_FILE = "vectors-1.sqlite"
_SCHEMA = """
PRAGMA page_size = 16384;  -- the usual page holds one vector and is half empty
PRAGMA synchronous = OFF;  -- safe from a killed process; checksums catch what a power cut does
PRAGMA cache_size = -32768;  -- in kB: digests are random, so a chunk touches the whole index
CREATE TABLE IF NOT EXISTS vectors (
    space TEXT, digest BLOB, vector BLOB, cut INTEGER, checksum INTEGER, UNIQUE (space, digest));
CREATE TABLE IF NOT EXISTS files (path BLOB PRIMARY KEY, stamp TEXT, digest BLOB) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS models (name TEXT PRIMARY KEY, card BLOB);
"""
_SELECT_FILES = "SELECT * FROM files WHERE path IN"
_LOCK_SECONDS = 10  # after so long a wait for another run, going on without the cache is quicker
_KEYS_AT_ONCE = 512  # an old SQLite takes 999 values
_FILES_TO_A_THREAD = 64  # so that handing work over costs little beside the hashing
_MOST_HASHING_THREADS = 4  # they share one disk
_SEAL_BYTES = 4  # a CRC-32
_SETTLED_NANOSECONDS = 2 * 10**9  # a younger file could change again within its clock's tick

_log = logging.getLogger(__name__)


class Cache:
    """One thread's connection to the cache. Any number of these may share the folder."""

    def __init__(self) -> None:
        self.folder = Path(os.environ.get("CLIPSEL_CACHE_DIR") or user_cache_path("clipsel"))
        self.folder = self.folder.expanduser()
        self.engines = self.folder / "engines"
        self._database: sqlite3.Connection | None = None
        self._failed: set[str] = set()

    def vectors(self, space: str, digests: Sequence[bytes]) -> dict[bytes, Encoded]:
        if not self._read("SELECT 1 FROM vectors WHERE space = ? LIMIT 1", space):
            return {}  # a run asks in each space that could serve it, and most are empty
        query = "SELECT digest, vector, cut, checksum FROM vectors WHERE space = ? AND digest IN"
        found = {}
        for digest, vector, cut, checksum in self._read_each(query, digests, space):
            if isinstance(vector, bytes) and _checksum(digest, vector, bool(cut)) == checksum:
                found[digest] = Encoded(digest, np.frombuffer(vector, dtype="<f4"), bool(cut))
        return found

    def store_vectors(self, space: str, results: Iterable[Encoded]) -> None:
        rows = []
        for each in results:
            vector = np.asarray(each.vector, dtype="<f4").tobytes()
            checksum = _checksum(each.digest, vector, each.cut)
            rows.append((space, each.digest, vector, each.cut, checksum))
        self._store("vectors", rows)

    def move_vectors(self, source: str, target: str, digests: Iterable[bytes]) -> None:
        query = "UPDATE OR REPLACE vectors SET space = ? WHERE space = ? AND digest = ?"
        self._write(query, [(target, source, digest) for digest in digests])

    def file_digests(self, paths: Sequence[str]) -> list[bytes | OSError]:
        """A file is read only if its size, times or inode differ from when it was last read."""
        keys = _path_keys(paths)
        rows = self._read_each(_SELECT_FILES, keys)
        known = {(path, stamp): _unsealed(digest) for path, stamp, digest in rows}
        settled_before = time.time_ns() - _SETTLED_NANOSECONDS
        digests: dict[bytes, bytes | OSError] = {}
        unknown: dict[bytes, os.stat_result] = {}
        for key in keys:
            try:
                status = os.stat(key)
                if digest := known.get((key, _stamp(status))):
                    digests[key] = digest
                else:
                    unknown[key] = status
            except OSError as error:
                digests[key] = error
        digests |= zip(unknown, _hash_files(list(unknown)), strict=True)
        learnt = []
        for key, status in unknown.items():
            found = digests[key]
            if isinstance(found, bytes) and status.st_ctime_ns < settled_before:
                learnt.append((key, _stamp(status), _sealed(found)))
        self._store("files", learnt)
        return [digests[key] for key in keys]

    def digests_by_path(self, paths: Iterable[StrPath]) -> dict[str, bytes]:
        """Return each file's digest, or raise if one cannot be read."""
        names = list(map(str, paths))
        digests = {}
        for name, digest in zip(names, self.file_digests(names), strict=True):
            if isinstance(digest, OSError):
                raise digest
            digests[name] = digest
        return digests

    def card(self, name: str) -> ModelCard | None:
        """Return the stored card, if the files behind it are unchanged.

        A download may have been tidied away: its vectors and engines still hold.
        """
        for [blob] in self._read("SELECT card FROM models WHERE name = ?", name):
            with suppress(msgspec.DecodeError):
                card = msgspec.json.decode(_unsealed(blob) or b"", type=ModelCard)
                if self._still_holds(card):
                    return card
        return None

    def _still_holds(self, card: ModelCard) -> bool:
        if card.preprocess is None and card.reader != SENTENCE_READER:
            return False
        if card.listing != local_listing(card.id.name):
            return False
        is_download = not local_folder(card.id.name)
        digests = self.file_digests(list(card.files))
        for now, then in zip(digests, card.files.values(), strict=True):
            tidied_away = is_download and isinstance(now, FileNotFoundError)
            if now != then and not tidied_away:
                return False
        return True

    def store_card(self, card: ModelCard) -> None:
        self._store("models", [(card.id.name, _sealed(msgspec.json.encode(card)))])

    def info(self) -> CacheInfo:
        exists = (self.folder / _FILE).exists()
        counts = self._read("SELECT count(*) FROM vectors") if exists else []
        names = self._read("SELECT name FROM models ORDER BY name") if exists else []
        files = [*self.folder.glob(_FILE + "*"), *self.engines.rglob("*")]
        size = sum(path.stat().st_size for path in files if path.is_file())
        vectors = sum(count for [count] in counts)
        models = [name for [name] in names]
        return CacheInfo(str(self.folder), vectors, size, models)

    def clear(self, *, engines: bool) -> None:
        """Remove clipsel's own files only: the folder may hold others."""
        cards = []
        digests = []
        if (self.folder / _FILE).exists() and not engines:
            # What is known of the models stays, or the next run would hash their weights again.
            cards = self._read("SELECT * FROM models")
            known = filter(None, (self.card(name) for name, _ in cards))
            paths = [Path(path) for card in known for path in card.files]
            paths += self.engines.glob("*/*")
            digests = list(self._read_each(_SELECT_FILES, _path_keys(paths)))
        self.close()
        try:
            for path in self.folder.glob(_FILE + "*"):
                path.unlink()
            if engines:
                self._remove_engines()
        except OSError as error:
            raise UnavailableError(f"cannot clear {self.folder}: {cause(error)}") from error
        self._store("models", cards)
        self._store("files", digests)

    def _remove_engines(self) -> None:
        for path in self.engines.glob("clipsel-*"):
            if path.is_dir():
                shutil.rmtree(path)
            else:
                path.unlink()

    def close(self) -> None:
        if self._database is not None:
            self._database.close()
        self._database = None

    def _read(self, query: str, *values: Any) -> list[Any]:
        if "read" not in self._failed:
            try:
                return self._connection().execute(query, values).fetchall()
            except (sqlite3.Error, OSError) as error:
                self._go_on_without("read", error)
        return []

    def _read_each(self, query: str, keys: Sequence[bytes], *values: Any) -> Iterator[Any]:
        for part in split(keys, _KEYS_AT_ONCE):
            yield from self._read(f"{query} {_slots(part)}", *values, *part)

    def _store(self, table: str, rows: Sequence[Sequence[Any]]) -> None:
        if rows:
            self._write(f"REPLACE INTO {table} VALUES {_slots(rows[0])}", rows)

    def _write(self, query: str, rows: Sequence[Sequence[Any]]) -> None:
        if rows and not self._failed:
            try:
                with self._connection() as database:
                    database.executemany(query, rows)
            except (sqlite3.Error, OSError) as error:
                self._go_on_without("write", error)

    def _connection(self) -> sqlite3.Connection:
        if self._database is None:
            self.folder.mkdir(parents=True, exist_ok=True)
            self._database = sqlite3.connect(
                self.folder / _FILE, timeout=_LOCK_SECONDS, check_same_thread=False
            )
            self._database.executescript(_SCHEMA)
        return self._database

    def _go_on_without(self, action: str, error: Exception) -> None:
        code = getattr(error, "sqlite_errorcode", 0) & 0xFF  # without the extended code
        if code in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB):
            self.close()
            with suppress(OSError):
                (self.folder / _FILE).replace(self.folder / f"{_FILE}.damaged")
                _log.warning("The cache in %s was damaged: starting a new one.", self.folder)
                return
        if not self._failed:
            _warn_once(f"Cannot {action} the cache in {self.folder}: {cause(error)}.")
        self._failed.add(action)


@cache
def _warn_once(message: str) -> None:
    """Warn once, though a run opens the cache several times."""
    _log.warning(message)


def _hash_files(paths: Sequence[bytes]) -> list[bytes | OSError]:
    """Hash many files on several threads: a GPU can embed photos faster than one hashes."""
    if len(paths) <= _FILES_TO_A_THREAD:
        return list(map(_hash_file, paths))
    threads = thread_pool(min(usable_cores(), _MOST_HASHING_THREADS))
    parts = threads.map(_hash_files, split(paths, _FILES_TO_A_THREAD))
    return list(chain.from_iterable(parts))


def _hash_file(path: bytes) -> bytes | OSError:
    try:
        with open(path, "rb", buffering=0) as file:
            return hashlib.file_digest(file, "sha256").digest()
    except OSError as error:
        return error


def _stamp(status: os.stat_result) -> str:
    return f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns} {status.st_ino}"


def _slots(values: Sequence[Any]) -> str:
    return f"({','.join('?' * len(values))})"


def _checksum(digest: bytes, vector: bytes, cut: bool) -> int:
    return zlib.crc32(digest + vector, cut)


def _sealed(content: bytes) -> bytes:
    return zlib.crc32(content).to_bytes(_SEAL_BYTES) + content


def _unsealed(blob: object) -> bytes | None:
    """Return the content, or None if it was damaged."""
    if isinstance(blob, bytes) and _sealed(blob[_SEAL_BYTES:]) == blob:
        return blob[_SEAL_BYTES:]
    return None


def _path_keys(paths: Iterable[StrPath]) -> list[bytes]:
    here = os.getcwd()
    return [os.fsencode(os.path.join(here, path)) for path in paths]
