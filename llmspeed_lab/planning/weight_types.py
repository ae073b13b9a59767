"""The types in which llama.cpp can store weights, and how large a model is in each."""

import re
from dataclasses import replace
from typing import Any, NamedTuple

from llmspeed_lab.checks import brief
from llmspeed_lab.errors import InputError
from llmspeed_lab.planning.model import Model, Parameters, Shape, Weights, spread
from llmspeed_lab.units import rounded


class Precision(NamedTuple):
    """The bits that a weight takes, with its share of the scales."""

    layers: float
    embeddings: float
    output: float


_Q6_K = 6.5625
# The mixtures of llama-quantize, as it makes them for Llama 3.1 8B.
GGUF_TYPES = {
    "f32": Precision(32, 32, 32),
    "f16": Precision(16, 16, 16),
    "bf16": Precision(16, 16, 16),
    "q8_0": Precision(8.5, 8.5, 8.5),
    "q6_k": Precision(_Q6_K, _Q6_K, _Q6_K),
    "q5_k_m": Precision(5.653, 5.5, _Q6_K),
    "q5_k_s": Precision(5.5, 5.5, _Q6_K),
    "q4_k_m": Precision(4.797, 4.5, _Q6_K),
    "q4_k_s": Precision(4.536, 4.5, _Q6_K),
    "q4_0": Precision(4.5, 4.5, _Q6_K),
    "iq4_xs": Precision(4.316, 4.25, _Q6_K),
    "q3_k_m": Precision(3.844, 3.4375, _Q6_K),
    "q2_k": Precision(2.942, 2.625, _Q6_K),
}


def as_weight_type(value: Any) -> str:
    if not isinstance(value, str) or value.lower() not in GGUF_TYPES:
        choices = ", ".join(GGUF_TYPES)
        raise InputError(f"the weights' type is {brief(value)}, but must be one of {choices}")
    return value.lower()


def quantised(model: Model, weight_type: str | None) -> Model:
    """The same model in another type, or with None as it is."""
    if weight_type is None:
        return model
    if model.parameters is None:
        raise InputError(f"the log has no model params, which weights in {weight_type} need")
    name = re.sub(f":({'|'.join(GGUF_TYPES)})$", "", model.name)
    weights = estimate(model.shape, model.parameters, GGUF_TYPES[weight_type])
    return replace(model, name=f"{name}:{weight_type}", weights=weights, mixture=weight_type)


def estimate(shape: Shape, count: Parameters, bits: Precision) -> Weights:
    total = count.layers + count.embeddings + (0 if count.tied else shape.table)
    return Weights(
        spread(count.layers * bits.layers / 8, len(shape.layers)),
        output=round(shape.table * bits.output / 8),
        embeddings=round(count.embeddings * (bits.output if count.tied else bits.embeddings) / 8),
        basis=f"{rounded(total / 1e9)} billion at about {bits.layers:.3g} bits",
        estimated=True,
    )
