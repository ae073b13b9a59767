"""What a checkpoint's safetensors files say that its config does not."""

import json
from collections.abc import Iterator
from contextlib import suppress
from itertools import zip_longest
from pathlib import Path
from typing import NamedTuple

from llmspeed_lab.planning.sources.text import MAX_TEXT_BYTES

MALFORMED = (ValueError, TypeError, LookupError, AttributeError, OverflowError, RecursionError)
SINGLE_FILE = "model.safetensors"
INDEX = f"{SINGLE_FILE}.index.json"  # of a model that is in several files
_TABLES = ("model.embed_tokens.weight", "lm_head.weight")
_PIECE_BYTES = 2**20


class Stored(NamedTuple):
    """Where a tensor's bytes are."""

    path: Path
    start: int
    stop: int

    def pieces(self) -> Iterator[bytes]:
        """As many as there are: a download may have been cut short."""
        with self.path.open("rb") as file:
            file.seek(self.start)
            while piece := file.read(min(_PIECE_BYTES, max(self.stop - file.tell(), 0))):
                yield piece


def tensors_in(path: Path) -> dict[str, Stored]:
    """From its header alone. A file that is missing has none, nor has a pointer of Git LFS."""
    with suppress(FileNotFoundError, *MALFORMED), path.open("rb") as file:
        length = int.from_bytes(file.read(8), "little")
        header = json.loads(file.read(min(length, MAX_TEXT_BYTES)))
        return {
            name: Stored(path, *(8 + length + int(at) for at in each.get("data_offsets", (0, 0))))
            for name, each in header.items()
        }
    return {}


def has_own_head(folder: Path) -> bool:
    """Some checkpoints store a tied head as a copy of the embedding, which does not count."""
    single = folder / SINGLE_FILE
    files = [single] if single.is_file() else folder.glob("model-*.safetensors")
    tensors = {name: each for file in files for name, each in tensors_in(file).items()}
    embedding, head = map(tensors.get, _TABLES)
    if embedding is None or head is None:
        return head is not None
    return any(ours != theirs for ours, theirs in zip_longest(head.pieces(), embedding.pieces()))
