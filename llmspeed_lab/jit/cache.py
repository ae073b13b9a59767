"""The build cache. Each entry is a folder, with a manifest of the files that the lab put there.

The manifest's checksums tell a whole entry from a damaged or unfinished one, which is made again.
It is also the proof of what `clear_cache` may remove, since the cache can be any folder.
"""

import functools
import hashlib
import json
import os
import re
import shutil
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path

from filelock import FileLock

from llmspeed_lab.errors import SetupError
from llmspeed_lab.forks import forks_wait
from llmspeed_lab.progress import progress

LOG_NAME = "build.log"
_MANIFEST_NAME = "llmspeed_lab.json"
_LOCK_NAME = "entry.lock"
_ATTEMPT_PREFIX = "attempt-"
# ninja and nvcc give a meaning to characters such as $ and : in the path of a source.
_HARMLESS_PATH = re.compile(r"[\w ./@+-]+")

# A reader's sources, by entry and name. They have no other file, so nothing else could make them.
_sources: dict[Path, dict[str, bytes]] = {}


def cache_directory() -> Path:
    if setting := os.environ.get("LLMSPEED_LAB_CACHE"):
        return Path(setting).expanduser().absolute()
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "llmspeed_lab"


def entry_for(name: str, description: str) -> Path:
    """The folder for what is made from `description`, which holds all that decides the result."""
    return cache_directory() / f"{re.sub(r'[^A-Za-z0-9]', '_', name)}-{_digest_of(description)}"


def fill(entry: Path, make: Callable[[Path], Iterable[Path]], message: str) -> None:
    """Unless the entry is whole, call `make` with an empty folder, and keep the files it returns.

    Safe from several threads and processes at once. `message` is shown meanwhile.
    """
    if _is_whole(entry):
        return
    with _locked(entry, message):
        if _is_whole(entry):
            return
        _write_manifest(entry, _read_manifest(entry) or {})  # a failure's log is the lab's too
        _remove_attempts(entry)
        parent = entry if _HARMLESS_PATH.fullmatch(str(entry)) else None
        with tempfile.TemporaryDirectory("", _ATTEMPT_PREFIX, parent, True) as attempt:
            files = list(make(Path(attempt)))
            _write_manifest(entry, {file.name: _checksum(file.read_bytes()) for file in files})
            for file in files:
                (entry / file.name).unlink(missing_ok=True)  # a process may have it mapped
                shutil.move(file, entry / file.name)


@contextmanager
def scratch_folder(entry: Path) -> Iterator[Path]:
    """An empty folder in a new entry. If the process is killed, `clear_cache` knows it for ours."""
    entry.mkdir(parents=True)
    with forks_wait(), FileLock(entry / _LOCK_NAME):
        try:
            _write_manifest(entry, {})
            yield Path(tempfile.mkdtemp("", _ATTEMPT_PREFIX, entry))
        finally:
            _remove(entry)


def keep_source(path: Path, text: str) -> Path:
    """Put a source into its entry. An identical file is left alone, so its kernels stay loaded."""
    entry = path.parent.resolve()
    _sources.setdefault(entry, {})[path.name] = text.encode(errors="replace")
    restore_sources(entry)
    return entry / path.name


def restore_sources(entry: Path) -> None:
    """Write the sources that this process has kept there again, if they are gone or damaged."""
    for name, content in [*_sources.get(entry, {}).items()]:
        checksum = _checksum(content)
        if _has_checksum(entry / name, checksum):
            continue
        with _locked(entry):
            if not _has_checksum(entry / name, checksum):
                _write_manifest(entry, {**(_read_manifest(entry) or {}), name: checksum})
                (entry / name).write_bytes(content)


def clear_cache() -> int:
    """Remove every entry, and nothing else that is in the folder. Returns how many there were."""
    entries = [path for path in cache_directory().glob("*") if _read_manifest(path) is not None]
    try:
        for entry in entries:
            with forks_wait(), FileLock(entry / _LOCK_NAME):  # lets a build finish first
                _remove(entry)
    except OSError as error:
        raise SetupError(f"cannot clear {cache_directory()}: {error.strerror or error}") from error
    return len(entries)


def _remove(entry: Path) -> None:
    made = {*(_read_manifest(entry) or ()), LOG_NAME, _MANIFEST_NAME, _LOCK_NAME}
    _remove_attempts(entry)
    for path in entry.glob("*"):
        if path.name in made:
            path.unlink(missing_ok=True)
    with suppress(OSError):  # someone has put a file of their own there
        entry.rmdir()


def _remove_attempts(entry: Path) -> None:
    """Those that were killed."""
    for attempt in entry.glob(f"{_ATTEMPT_PREFIX}*"):
        shutil.rmtree(attempt, ignore_errors=True)


@contextmanager
def _locked(entry: Path, message: str = "") -> Iterator[None]:
    """Makes an entry's folder and holds its lock, which is released if its holder dies."""
    try:
        entry.mkdir(parents=True, exist_ok=True)
        shown = progress(message) if message else nullcontext()
        with forks_wait(), shown, FileLock(entry / _LOCK_NAME):
            entry.mkdir(exist_ok=True)  # the holder before may have been `clear_cache`
            yield
    except OSError as error:
        raise SetupError(
            f"cannot build in {cache_directory()} ({error.strerror or error}): "
            "name a writable folder in LLMSPEED_LAB_CACHE"
        ) from error


def _is_whole(entry: Path) -> bool:
    checksums = _read_manifest(entry)
    if not checksums:
        return False
    return all(_has_checksum(entry / name, checksum) for name, checksum in checksums.items())


def _read_manifest(entry: Path) -> dict[str, str] | None:
    """Each file's checksum. None for a folder that is no entry, as a renamed copy of one is not."""
    with suppress(OSError, ValueError):
        match json.loads((entry / _MANIFEST_NAME).read_bytes()):
            case {"entry": entry.name, "files": dict(checksums)} if not entry.is_symlink():
                return checksums
    return None


def _write_manifest(entry: Path, checksums: Mapping[str, str]) -> None:
    (entry / _MANIFEST_NAME).write_text(json.dumps({"entry": entry.name, "files": checksums}))


def _has_checksum(file: Path, checksum: str) -> bool:
    try:
        return _checksum(file.read_bytes()) == checksum
    except OSError:
        return False


@functools.lru_cache(maxsize=16)  # every build asks for the runtime's, which is long
def _digest_of(description: str) -> str:
    return _checksum(description.encode(errors="backslashreplace"))[:16]


def _checksum(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()
