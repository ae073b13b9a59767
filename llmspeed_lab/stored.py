"""The lab's own JSON files: read with their types checked, and written whole or not at all."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec

from llmspeed_lab.errors import InputError

MAX_FILE_BYTES = 50 * 2**20

Fields = dict[str, Any]


@dataclass(frozen=True)
class _Header:
    format_version: int


@contextmanager
def reading(path: Path, content: str, version: int, remedy: str) -> Iterator[Fields]:
    """The file's JSON, for the block to `msgspec.convert`. Any fault in it is an InputError.

    `content` says what the file should hold, and `remedy` what to do about another version.
    """
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise InputError(f"{path} is over {MAX_FILE_BYTES >> 20} MiB: too large for {content}")
        stored = json.loads(path.read_bytes())  # unlike msgspec, it takes UTF-16, a BOM and NaN
        if (found := msgspec.convert(stored, _Header).format_version) != version:
            raise InputError(
                f"{path} has format version {found}, but this release reads version {version}: "
                f"{remedy}"
            )
        yield stored
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    except (msgspec.ValidationError, ValueError, RecursionError) as error:
        raise InputError(f"{path} does not hold {content}: {error}") from None


def write_whole(path: Path, text: str) -> None:
    """A full disk or an interrupt leaves the earlier file as it was."""
    path = path.resolve()  # a link stays a link
    unfinished = path.with_name(f".{path.name}.{os.getpid()}")
    try:
        unfinished.write_text(text, encoding="utf-8")
        unfinished.replace(path)
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}") from None
    finally:
        with suppress(OSError):
            unfinished.unlink()
