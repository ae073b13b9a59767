"""A model's sizes for the lab's engine, which runs fewer architectures than the planner knows."""

from pathlib import Path
from typing import Any

from llmspeed_lab.errors import InputError
from llmspeed_lab.planning.engine.matrices import KERNEL_HEAD_DIMS, Matrices, Sizes
from llmspeed_lab.planning.model import Shape
from llmspeed_lab.planning.sources.config import Config
from llmspeed_lab.planning.sources.fields import MAX_LAYERS, Fields
from llmspeed_lab.planning.sources.metadata import HEADS, KEY_WIDTH, KV_HEADS
from llmspeed_lab.planning.sources.safetensors_files import has_own_head

ARCHITECTURES = ("llama", "qwen2", "qwen3")  # to llama.cpp, Mistral and SmolLM2 are llamas


def check_architecture(name: Any, origin: str) -> None:
    if name not in ARCHITECTURES:
        need = f"be one that the engine runs: {', '.join(ARCHITECTURES)}"
        raise Fields({"architecture": name}, origin).wrong("architecture", need)


def sizes_in(metadata: Fields) -> Sizes:
    """From GGUF's metadata."""
    if metadata.optional("expert_count"):
        raise metadata.wrong("expert_count", "be 0: the engine has no mixture of experts")
    hidden, heads = metadata.count("embedding_length"), metadata.count(HEADS)
    return _checked(
        metadata.origin,
        metadata.count("vocab_size"),
        hidden,
        metadata.count("feed_forward_length"),
        metadata.count("block_count", most=MAX_LAYERS),
        heads,
        metadata.optional(KV_HEADS) or heads,
        metadata.optional(KEY_WIDTH) or hidden // heads,
    )


def matrices_of(config: Config, shape: Shape, folder: Path | None) -> Matrices:
    fields, layer = config.fields, shape.layers[0]
    check_architecture(config.type.architecture, fields.origin)
    for name in ("num_local_experts", "quantization_config", "quantization", "vision_config"):
        if fields.get(name):
            raise fields.wrong(name, "be absent: the engine does not implement it")
    sizes = (shape.vocabulary, shape.hidden, fields.count("intermediate_size"), config.depth)
    heads = (layer.heads, layer.kv_heads, layer.key_width)
    tied = config.tied and not (folder and has_own_head(folder))
    return Matrices(_checked(fields.origin, *sizes, *heads), tied)


def _checked(origin: str, *numbers: int) -> Sizes:
    sizes, widest = Sizes(*numbers), KERNEL_HEAD_DIMS[-1]
    if not 2 <= sizes.head_dim <= widest:
        raise InputError(
            f"the heads of {origin} are {sizes.head_dim} wide, but the engine takes 2 to {widest}"
        )
    return sizes
