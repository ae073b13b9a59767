"""The most that the engine holds of PyTorch's memory, from loading to its last token."""

import functools
from typing import Any, NamedTuple

import torch

from llmspeed_lab.checks import brief, whole
from llmspeed_lab.errors import InputError
from llmspeed_lab.families.weights import FITTED_TYPES, checked_type
from llmspeed_lab.jit.target import HOPPER, Target
from llmspeed_lab.planning.engine.loading import loading_of
from llmspeed_lab.planning.engine.matrices import Matrices, Sizes
from llmspeed_lab.planning.engine.scratch import decoding_workspace, scratch_for
from llmspeed_lab.planning.engine.segments import SMALL_SEGMENT, Scratch, large_segment, packed

MOST_TOKENS, MOST_SEQUENCES = 2**22, 64
KV_TYPES = ("f16", "fp8")
CHUNKS = (4096, 2048, 1024, 512)  # of a prompt, in tokens. The largest that fits is the fastest
COUNTERS = 6  # int64, for each sequence
# Workspaces grow with the multiprocessors. A plan is the same everywhere, and takes an H100's.
PLANNED_TARGET = Target(torch.device("cuda"), HOPPER, multiprocessors=132)
_OF_RECORDING = SMALL_SEGMENT  # PyTorch keeps its generator's state on the recording stream


class Setup(NamedTuple):
    """Arguments of `lab.Engine`."""

    n_ctx: int
    batch: int = 1
    kv_type: str = "f16"
    weights: str | None = None


def checked_setup(n_ctx: Any, batch: Any, kv_type: Any, weights: Any) -> Setup:
    if kv_type not in KV_TYPES:
        raise InputError(f"kv_type is {brief(kv_type)}, but must be 'f16' or 'fp8'")
    return Setup(
        whole("n_ctx", n_ctx, 1, MOST_TOKENS),
        whole("batch", batch, 1, MOST_SEQUENCES),
        kv_type,
        None if weights is None else checked_type(weights, FITTED_TYPES, "weights"),
    )


class Needs(NamedTuple):
    weights: int
    kv_cache: int
    working: int
    chunk_tokens: int
    scratch: Scratch  # the part of `working` that is for a chunk
    step_scratch: Scratch  # and that for all recorded steps, which have a pool of their own

    @property
    def total(self) -> int:
        return self.weights + self.kv_cache + self.working


class Sizer:
    def __init__(self, matrices: Matrices, target: Target = PLANNED_TARGET) -> None:
        self.matrices, self._target = matrices, target
        self._loading = functools.cache(functools.partial(loading_of, matrices))

    def needs(self, setup: Setup, room: int | None = None) -> Needs:
        """With the largest chunk that fits in `room`, or else the smallest."""
        options = [self._needs(setup, chunk) for chunk in CHUNKS]
        return next((each for each in options if room is None or each.total <= room), options[-1])

    def _needs(self, setup: Setup, chunk: int) -> Needs:
        s, loading, target = self.matrices.sizes, self._loading(setup.weights), self._target
        n_ctx, batch, is_fp8 = setup.n_ctx, setup.batch, setup.kv_type == "fp8"
        decoding = decoding_workspace(s, batch, n_ctx, is_fp8, target)
        widened = 4 * n_ctx * s.kv_heads * s.padded_head_dim * is_fp8
        # A step runs once before it is recorded, in the room of the chunks.
        scratch = scratch_for(s, loading, min(chunk, batch * n_ctx), max(widened, decoding), target)
        step_scratch = scratch_for(s, loading, batch, decoding, target)

        running = large_segment(state_bytes(s, setup)) + scratch.nbytes + step_scratch.nbytes
        peak = max(loading.nbytes + running + _OF_RECORDING, loading.peak)
        cache = sum(_cache_parts(s, setup))
        working = peak - loading.nbytes - cache
        return Needs(loading.nbytes, cache, working, chunk, scratch, step_scratch)


def state_bytes(s: Sizes, setup: Setup) -> int:
    """The cache, RoPE's table, the logits and the counters."""
    rope, logits = 4 * setup.n_ctx * s.padded_head_dim, 4 * setup.batch * s.vocabulary
    return packed([*_cache_parts(s, setup), rope, logits, 8 * COUNTERS * setup.batch])


def _cache_parts(s: Sizes, setup: Setup) -> list[int]:
    rows, width = setup.batch * s.kv_heads * setup.n_ctx, s.padded_head_dim
    parts = [rows * width, rows * 8] if setup.kv_type == "fp8" else [2 * rows * width]
    return parts * 2 * s.layers
