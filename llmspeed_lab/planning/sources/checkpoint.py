"""A model in Hugging Face's form: a config, and perhaps files of weights beside it."""

import functools
import json
import zipfile
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from llmspeed_lab.checks import label, whole
from llmspeed_lab.errors import InputError
from llmspeed_lab.planning.model import Model, Parameters, Weights, spread
from llmspeed_lab.planning.sources import parameters, text
from llmspeed_lab.planning.sources.config import Config
from llmspeed_lab.planning.sources.conversion import metadata_of
from llmspeed_lab.planning.sources.engine_sizes import matrices_of
from llmspeed_lab.planning.sources.metadata import shape_of
from llmspeed_lab.planning.sources.quantisation import plain_precision, precision_of
from llmspeed_lab.planning.sources.safetensors_files import (
    INDEX,
    MALFORMED,
    SINGLE_FILE,
    tensors_in,
)
from llmspeed_lab.planning.weight_types import GGUF_TYPES, estimate

QUANTISATION = "hf_quant_config.json"  # where ModelOpt describes it


def from_config(
    values: Mapping[str, Any],
    name: str,
    weight_type: str | None,
    stored: int | None = None,
    folder: Path | None = None,
) -> Model:
    """`stored` is the size of the files of weights, if that is known, and `folder` is theirs."""
    config = Config(values, name)
    metadata = metadata_of(config)
    shape = shape_of(metadata, config.type.architecture)
    matrices = parameters.matrices(config, metadata, shape)
    looked_up = shape.table + parameters.layer_embeddings(config)
    count = Parameters(sum(matrices.values()), looked_up, config.tied)
    for_engine = functools.partial(matrices_of, config, shape, folder)
    if stored and not weight_type:
        # Tied embeddings are stored once, but loaded twice: on the host, and as the output layer.
        tables = estimate(shape, count, plain_precision(config))
        body = stored - tables.embeddings - (0 if config.tied else tables.output)
        layers, basis = spread(body, len(shape.layers)), "from the size of its files"
        weights = Weights(layers, tables.output, tables.embeddings, basis)
        return Model(name, shape, weights, count, matrices=for_engine)
    if config.multimodal:
        note = "Only the language model is counted, and no encoder of images or sound."
        shape = replace(shape, notes=(*shape.notes, note))
    bits = GGUF_TYPES[weight_type] if weight_type else precision_of(config, matrices)
    title = f"{name}:{weight_type}" if weight_type else name
    weights = estimate(shape, count, bits)
    return Model(title, shape, weights, count, matrices=for_engine, mixture=weight_type)


def with_files(
    values: Mapping[str, Any], folder: Path, name: str, weight_type: str | None, stored: int = 0
) -> Model:
    if (path := folder / QUANTISATION).is_file() and not values.get("quantization_config"):
        try:
            values = {**values, "quantization_config": json.loads(text.read(path))["quantization"]}
        except MALFORMED:
            raise InputError(f"{label(str(path))} does not describe a quantisation") from None
    return from_config(values, name, weight_type, stored or _stored_bytes(folder), folder)


def _stored_bytes(folder: Path) -> int | None:
    """A folder may hold the weights in several formats, and any of them only in part."""
    for index in (folder / INDEX, folder / "pytorch_model.bin.index.json"):
        if index.is_file():
            try:
                size = json.loads(text.read(index)).get("metadata", {}).get("total_size", 0)
                return whole(f"total_size in {index.name}", int(size), 0, 2**60)
            except MALFORMED:
                raise InputError(f"{label(str(index))} is not an index of weights") from None
    if tensors := tensors_in(folder / SINGLE_FILE):  # a download's header knows its whole size
        return max(each.stop for each in tensors.values())
    pickled = folder / "pytorch_model.bin"
    return pickled.stat().st_size if zipfile.is_zipfile(pickled) else None  # a cut zip is none
