"""The types in which keys and values can be stored: llama.cpp's, and the lab's own fp8."""

from typing import Any

from llmspeed_lab.checks import brief
from llmspeed_lab.errors import InputError
from llmspeed_lab.planning.model import Shape

BLOCK = 32  # numbers that share a scale, in a quantised type
BLOCK_BYTES = {
    "f32": 128,
    "f16": 64,
    "bf16": 64,
    "q8_0": 34,
    "q5_1": 24,
    "q5_0": 22,
    "q4_1": 20,
    "q4_0": 18,
    "iq4_nl": 18,
    "fp8": 32,
}
_FP8_FACTOR_BYTES = 8  # a scale and a shift, for each token and head
_FP8_WIDTHS = (64, 128, 256)


def as_kv_type(value: Any) -> str:
    """One type, such as "q8_0", or one for keys and one for values, such as "q8_0/q4_0"."""
    names = value.lower().split("/") if isinstance(value, str) else []
    if not 1 <= len(names) <= 2 or not all(name in BLOCK_BYTES for name in names):
        raise InputError(f"kv_type is {brief(value)}, but must be one of {', '.join(BLOCK_BYTES)}")
    return "/".join(dict.fromkeys(names))


def key_and_value_types(kv_type: str) -> tuple[str, str]:
    keys, _, values = kv_type.partition("/")
    return keys, values or keys


def in_blocks(name: str) -> bool:
    return "q" in name


def row_bytes(heads: int, width: int, name: str) -> int:
    factors = heads * _FP8_FACTOR_BYTES if name == "fp8" else 0
    return heads * width * BLOCK_BYTES[name] // BLOCK + factors


def objection(shape: Shape, kv_type: str, flash_attention: bool) -> str | None:
    """Why llama.cpp, or for fp8 the lab, would refuse to make such a cache."""
    keys, values = key_and_value_types(kv_type)
    for layer in (layer for layer in shape.layers if layer.kv_heads):
        for width, name in ((layer.key_width, keys), (layer.value_width, values)):
            if in_blocks(name) and width % BLOCK:
                return f"which stores blocks of {BLOCK} numbers, but the heads are {width} wide"
            if name == "fp8" and width not in _FP8_WIDTHS:
                return f"which is for heads of 64, 128 or 256, but these are {width} wide"
    if not flash_attention and BLOCK_BYTES[values] < BLOCK_BYTES["f16"]:
        return f"but quantised values need flash attention: turn it on, or use {keys}/f16"
    return None
