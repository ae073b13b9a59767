"""A GGUF file, or the parts of a split one. Only the headers are read."""

import math
import re
from pathlib import Path

from llmspeed_lab.checks import label
from llmspeed_lab.errors import InputError
from llmspeed_lab.planning.model import Model, Parameters, Weights
from llmspeed_lab.planning.sources.fields import Fields
from llmspeed_lab.planning.sources.gguf_header import MAGIC, Header
from llmspeed_lab.planning.sources.metadata import shape_of

_PART = re.compile(r"(.*)-\d{5}-of-(\d{5})\.gguf", re.DOTALL)
_IN_LAYER = re.compile(r"blk\.(\d{1,9})\.")
_EMBEDDINGS = "token_embd.weight"
_LOOKED_UP = ("token_embd.", "position_embd.", "per_layer_token_embd.")


def is_gguf(path: Path) -> bool:
    if not path.is_file():  # to look into a pipe would use up its first bytes
        return False
    with path.open("rb") as file:
        return file.read(len(MAGIC)) == MAGIC


def parts_of(path: Path) -> list[Path]:
    """Any part of a split model stands for all of them."""
    split = _PART.fullmatch(path.name)
    if split is None or int(split[2]) < 2:
        return [path]
    numbers = range(1, int(split[2]) + 1)
    return [path.with_name(f"{split[1]}-{each:05}-of-{split[2]}.gguf") for each in numbers]


def read(path: Path) -> Model:
    first, *others = parts = parts_of(path)
    header, origin = Header(first), label(str(first))
    general = Fields(header.values, origin)
    if (count := general.optional("split.count")) > len(parts):
        raise InputError(
            f"{origin} is one of {count} parts, which must have names that end like "
            f"-00001-of-{count:05}.gguf"
        )
    headers = [header, *map(Header, others)]
    sizes = {name: size for each in headers for name, size in each.sizes().items()}
    shapes = {tensor.name: tensor.shape for each in headers for tensor in each.tensors}

    name = general.get("general.architecture")
    own = {key.removeprefix(f"{name}."): value for key, value in header.values.items()}
    *_, rows = shapes.get(_EMBEDDINGS) or [0]
    own.setdefault("vocab_size", own.get("tokenizer.ggml.tokens") or rows or None)
    shape = shape_of(Fields(own, origin, f"{name}."), name)
    if not sizes:
        raise InputError(f"{origin} lists no tensors, so the size of its weights is unknown")
    title = general.get("general.name")
    title = label(title if isinstance(title, str) and title.strip() else path.name)
    counts = _placed({name: math.prod(each) for name, each in shapes.items()}, len(shape.layers))
    parameters = Parameters(sum(counts.layers), counts.embeddings, "output.weight" not in sizes)
    return Model(title, shape, _placed(sizes, len(shape.layers)), parameters)


def _placed(sizes: dict[str, int], layers: int) -> Weights:
    in_layers, output, embeddings = [0] * layers, 0, 0
    for name, size in sizes.items():
        if layer := _IN_LAYER.match(name):
            if int(layer[1]) < layers:
                in_layers[int(layer[1])] += size
        elif name.startswith(_LOOKED_UP):
            embeddings += size
        else:
            output += size
    if "output.weight" not in sizes:  # tied: the embeddings are loaded again in its place
        output += sizes.get(_EMBEDDINGS, 0)
    return Weights(tuple(in_layers), output, embeddings, "exact")
