"""Whether a model fits, worked out before anything is loaded."""

import bisect
from typing import NamedTuple

import torch

from llmspeed_lab.engine.config import ModelConfig
from llmspeed_lab.engine.decoder import CHUNK_TOKENS
from llmspeed_lab.engine.weights import type_for_rows
from llmspeed_lab.errors import InputError
from llmspeed_lab.families.weights import TYPES
from llmspeed_lab.measure.memory import memory_capacity
from llmspeed_lab.planning.cache_types import key_and_value_types, row_bytes
from llmspeed_lab.units import format_bytes

MOST_EMULATED_BYTES_PER_TOKEN = 2**32  # a step then takes about a minute
_ALLOWANCE = 128 * 2**20  # for graphs, small tensors, and what the allocator rounds up


class Needs(NamedTuple):
    weights: int
    kv_cache: int
    working: int


def needs_of(
    config: ModelConfig, n_ctx: int, batch: int, kv_type: str, weights: str | None = None
) -> Needs:
    heads, width = config.kv_heads, config.padded_head_dim
    cell = sum(row_bytes(heads, width, kind) for kind in key_and_value_types(kv_type))
    # A chunk of a prompt, at the widest point of a layer. Attention widens an FP8 cache.
    attention = (2 * config.heads + 2 * heads) * width
    widest = max(3 * config.padded_intermediate, attention) + 4 * config.hidden
    chunk = 2 * min(CHUNK_TOKENS, batch * n_ctx) * widest
    widened = 4 * n_ctx * heads * width * (kv_type == "fp8")
    logits, rope = 3 * 4 * batch * config.vocabulary, 4 * n_ctx * width
    working = chunk + widened + logits + rope + _ALLOWANCE
    return Needs(_weights_bytes(config, weights), config.layers * batch * n_ctx * cell, working)


def _weights_bytes(config: ModelConfig, wanted: str | None) -> int:
    if not wanted or not (kind := type_for_rows(wanted, config.hidden)):
        return config.weights_bytes
    linear = config.bytes_per_token // 2 * TYPES[kind].bytes // TYPES[kind].weights
    return linear + 2 * config.vocabulary * config.hidden


def free_bytes(device: torch.device) -> int:
    if device.type != "cuda":
        return memory_capacity(device)
    free, total = torch.cuda.mem_get_info(device)
    allowed = int(total * torch.cuda.get_per_process_memory_fraction(device))
    reachable = min(free + torch.cuda.memory_reserved(device), allowed)
    return reachable - torch.cuda.memory_allocated(device)


def check_fit(
    name: str,
    config: ModelConfig,
    n_ctx: int,
    batch: int,
    kv_type: str,
    device: torch.device,
    weights: str | None,
) -> None:
    needs, free = needs_of(config, n_ctx, batch, kv_type, weights), free_bytes(device)
    if sum(needs) > free:
        model, cache, working = map(format_bytes, needs)
        raise InputError(
            f"{name} needs {format_bytes(sum(needs))}, but {device} has {format_bytes(free)} free: "
            f"weights {model}, KV cache {cache} for {batch} × {n_ctx:,} tokens, working memory "
            f"{working}. {_remedies(config, n_ctx, batch, kv_type, weights, free)}"
        )
    if device.type == "cpu" and config.bytes_per_token > MOST_EMULATED_BYTES_PER_TOKEN:
        raise InputError(
            f"{name} is too big for the emulator: a token reads "
            f"{format_bytes(config.bytes_per_token)}, and the limit is "
            f"{format_bytes(MOST_EMULATED_BYTES_PER_TOKEN)}. Use a GPU or a smaller model"
        )


def _remedies(
    config: ModelConfig, n_ctx: int, batch: int, kv_type: str, weights: str | None, free: int
) -> str:
    def longest(kind: str) -> int:
        lengths = range(1, n_ctx + 1)
        return bisect.bisect(
            lengths, free, key=lambda n: sum(needs_of(config, n, batch, kind, weights))
        )

    remedies = [
        f"n_ctx={length}" + f' with kv_type="{kind}"' * (kind != kv_type)
        for kind in dict.fromkeys((kv_type, "fp8"))
        if (length := longest(kind))
    ]
    return f"It would fit at {', or '.join(remedies)}" if remedies else "No context would fit"
