"""A GGUF file, or the parts of a split one. Only the headers are read."""

import math
import re
from pathlib import Path

from llmspeed_lab.checks import label
from llmspeed_lab.errors import InputError
from llmspeed_lab.planning.engine.matrices import EMBEDDING, HEAD, Matrices, block_types
from llmspeed_lab.planning.model import Model, Parameters, Weights
from llmspeed_lab.planning.sources.engine_sizes import check_architecture, sizes_in
from llmspeed_lab.planning.sources.fields import Fields
from llmspeed_lab.planning.sources.gguf_header import MAGIC, Header
from llmspeed_lab.planning.sources.metadata import shape_of

_PART = re.compile(r"(.*)-\d{5}-of-(\d{5})\.gguf", re.DOTALL)
_IN_LAYER = re.compile(r"blk\.(\d{1,9})\.")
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


def only_model_in(folder: Path, lacks: str = "config.json") -> Path:
    files = (path for path in folder.glob("*.gguf") if "mmproj" not in path.name)  # for images
    models = {parts_of(path)[0] for path in files}
    if len(models) != 1:
        raise InputError(
            f"the folder {label(str(folder))} has no {lacks}, and {len(models)} GGUF models: "
            "name one file"
        )
    return models.pop()


class GgufModel:
    """The headers of all its parts."""

    def __init__(self, path: Path, whole_lists: bool = False) -> None:
        paths = parts_of(path)
        if missing := [each.name for each in paths if not each.exists()]:
            raise InputError(
                f"{label(str(path))} needs its other part {label(missing[0])} beside it"
            )
        self.parts, self.origin = (
            [Header(each, whole_lists) for each in paths],
            label(str(paths[0])),
        )
        self.general = Fields(values := self.parts[0].values, self.origin)
        if (count := self.general.optional("split.count")) > len(paths):
            raise InputError(
                f"{self.origin} is one of {count} parts, which must have names that end like "
                f"-00001-of-{count:05}.gguf"
            )
        self.tensors = {tensor.name: tensor for each in self.parts for tensor in each.tensors}
        self.architecture = self.general.get("general.architecture")
        prefix = f"{self.architecture}."
        own = {key.removeprefix(prefix): x for key, x in values.items() if key.startswith(prefix)}
        tokens = values.get("tokenizer.ggml.tokens")
        rows = self.tensors[EMBEDDING].shape[-1:] if EMBEDDING in self.tensors else []
        listed = len(tokens) if isinstance(tokens, list) else tokens
        own.setdefault("vocab_size", listed or sum(rows) or None)
        self.metadata = Fields(own, self.origin, prefix)

    def types(self) -> dict[str, str]:
        from gguf import GGMLQuantizationType

        names = {int(kind): kind.name for kind in GGMLQuantizationType}
        return {name: names.get(each.type, str(each.type)) for name, each in self.tensors.items()}

    def matrices(self) -> Matrices:
        """For the lab's engine."""
        check_architecture(self.architecture, self.origin)
        sizes = sizes_in(self.metadata)
        return Matrices(sizes, HEAD not in self.tensors, block_types(self.types(), self.origin))


def read(path: Path) -> Model:
    file = GgufModel(path)
    sizes = {name: size for each in file.parts for name, size in each.sizes().items()}
    shape = shape_of(file.metadata, file.architecture)
    if not sizes:
        raise InputError(f"{file.origin} lists no tensors, so the size of its weights is unknown")
    title = file.general.get("general.name")
    title = label(title if isinstance(title, str) and title.strip() else path.name)
    layers = len(shape.layers)
    counts = _placed({name: math.prod(each.shape) for name, each in file.tensors.items()}, layers)
    parameters = Parameters(sum(counts.layers), counts.embeddings, HEAD not in sizes)
    return Model(title, shape, _placed(sizes, layers), parameters, matrices=file.matrices)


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
    if HEAD not in sizes:  # tied: the embeddings are loaded again in its place
        output += sizes.get(EMBEDDING, 0)
    return Weights(tuple(in_layers), output, embeddings, "exact")
