"""Calls the kernels that fill an FP8 cache and read it back."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import torch

from llmspeed_lab.core.arguments import claim_out
from llmspeed_lab.core.layout import (
    Layout,
    check_one_device,
    check_rank,
    layout_key,
    with_vector_rows,
)
from llmspeed_lab.core.observers import Launch, Work, announce, observers
from llmspeed_lab.core.plan import cached_plan
from llmspeed_lab.core.stage import CudaStage, Overrides
from llmspeed_lab.dtypes import DTYPE_NAMES
from llmspeed_lab.emulator.limits import check_work
from llmspeed_lab.errors import InputError
from llmspeed_lab.families.attention.forward.params import HEADS, tensor_fields
from llmspeed_lab.families.attention.forward.problem import MAX_QUERIES, check_per_sequence
from llmspeed_lab.families.attention.kv_cache.pages import (
    BLOCK_TABLE,
    ID_TYPES,
    NO_TABLE,
    as_sequences,
    check_ids,
    table_fields,
)
from llmspeed_lab.families.attention.kv_cache.storage import (
    HEAD_DIMS,
    CacheStorage,
    check_head_dim,
    factor_count,
    row_bytes,
)
from llmspeed_lab.jit.kernel import Kernel
from llmspeed_lab.jit.recipes import Defines
from llmspeed_lab.jit.structs import INT, INT64, Struct, pointer_to
from llmspeed_lab.jit.target import Target, target_for

_PARAMS = Struct(
    "CacheParams",
    **{"in": HEADS},
    out=HEADS,
    pairs=HEADS,
    factors=HEADS,
    positions=pointer_to(INT64),
    batch=INT,
    heads=INT,
    tokens=INT,
    capacity=INT,
    quantizes=INT,
    dequantizes=INT,
    table=BLOCK_TABLE,
)
_NO_TENSOR = (0,) * 5
_EMULATED_WORK_PER_VALUE = 16  # it takes about as long as so many multiply-adds


@dataclass(frozen=True)
class CacheProblem:
    head_dim: int
    dtype: torch.dtype
    symmetric: bool = False
    rows: int = 0  # which no build depends on
    page_ids: torch.dtype | None = None  # of the block table, if there is one


@dataclass(frozen=True, eq=False, repr=False)
class CacheStage(CudaStage[CacheProblem]):
    family = "kv_cache"
    params = _PARAMS

    def __call__(self, x: torch.Tensor, symmetric: bool = False, **tunables: Any) -> torch.Tensor:
        """What is left of x [B, H, N, D] after a stay in the cache."""
        overrides = self.check_tunables(tunables)
        return dequantize(self, quantize(self, x, symmetric, overrides), x.dtype, overrides)

    def problem_defines(self, problem: CacheProblem) -> Defines:
        return {
            "ELEMENT": DTYPE_NAMES[problem.dtype],
            "HEAD_DIM": problem.head_dim,
            "SYMMETRIC": int(problem.symmetric),
            **({"PAGE_ID": ID_TYPES[problem.page_ids]} if problem.page_ids else {}),
        }

    def sample_problems(self, dtype: torch.dtype, *, every_layout: bool) -> Iterator[CacheProblem]:
        head_dims = (128, *HEAD_DIMS) if every_layout else (128,)
        for head_dim, symmetric in itertools.product(head_dims, (False, True)):
            yield CacheProblem(head_dim, dtype, symmetric)
        if every_layout:
            yield from (CacheProblem(128, dtype, page_ids=page_ids) for page_ids in ID_TYPES)

    def workspace_bytes(
        self, problem: CacheProblem, target: Target, overrides: Overrides = ()
    ) -> int:
        return problem.rows * row_bytes(problem.head_dim, factor_count(problem.symmetric))


@dataclass(frozen=True)
class _CacheLaunch(Launch):
    values: int
    least_bytes: int

    def work(self) -> Work:
        return Work(2 * self.values, self.least_bytes)


def quantize(
    stage: CacheStage, x: torch.Tensor, symmetric: bool, overrides: Overrides = ()
) -> CacheStorage:
    batch, heads, tokens, head_dim = _checked_tokens(stage, x).shape
    cache = CacheStorage(
        x.new_empty((batch, heads, tokens, head_dim), dtype=torch.float8_e4m3fn),
        x.new_empty((batch, heads, tokens, factor_count(symmetric)), dtype=torch.float32),
    )
    _launch(stage, cache, x, quantizes=True, positions=None, overrides=overrides)
    return cache


def write(
    stage: CacheStage,
    cache: CacheStorage,
    x: torch.Tensor,
    positions: torch.Tensor,
    table: torch.Tensor | None,
) -> None:
    new, places = _checked_tokens(stage, x), Layout(*layout_key("positions", positions))
    values = Layout(*layout_key("the cache", cache.values))
    if table is not None:
        ids = Layout(*layout_key("block_table", table))
        values = as_sequences("the cache", values, ids, new.shape[0])
    batch, heads, capacity, head_dim = values.shape
    tokens = new.shape[2]
    if new.shape != (batch, heads, tokens, head_dim):
        raise InputError(
            f"x has shape {list(new.shape)}, but must be [{batch}, {heads}, tokens, {head_dim}], "
            "like the cache"
        )
    check_per_sequence("positions", places, batch)
    check_one_device(**{"the cache": values}, x=new, positions=places)
    starts = positions.long().contiguous()
    if not starts.is_cuda and not all(0 <= at <= capacity - tokens for at in starts.tolist()):
        raise InputError(
            f"positions is {starts.tolist()}, but {tokens} tokens from each of them must fit in "
            f"the cache's {capacity}"
        )
    if table is not None and not starts.is_cuda:
        check_ids(table, cache.shape, starts, starts + tokens)
    claim_out(cache.factors, x=x)
    claim_out(cache.values, x=x)
    _launch(stage, cache, x, quantizes=True, positions=starts, overrides=(), table=table)


def dequantize(
    stage: CacheStage, cache: CacheStorage, dtype: torch.dtype, overrides: Overrides = ()
) -> torch.Tensor:
    if not isinstance(dtype, torch.dtype):
        raise InputError(f"dtype is {dtype!r}, but must be a torch.dtype")
    stage.check_dtype("dtype", dtype)
    out = torch.empty(cache.shape, dtype=dtype, device=cache.device)
    _launch(stage, cache, out, quantizes=False, positions=None, overrides=overrides)
    return out


def as_pairs(values: torch.Tensor) -> tuple[int, ...]:
    """The address and strides of FP8 values, as a tensor of 16-bit pairs."""
    return values.data_ptr(), *(stride // 2 for stride in values.stride()[:3]), 1


def _checked_tokens(stage: CacheStage, x: torch.Tensor) -> Layout:
    layout = Layout(*layout_key("x", x))
    check_rank("x", layout, ("batch", "heads", "length", "head_dim"))
    check_head_dim("x", layout.shape[3])
    stage.check_dtype("x", layout.dtype)
    if layout.shape[:3].numel() > MAX_QUERIES:
        raise InputError(f"x has shape {list(x.shape)}, but may hold at most {MAX_QUERIES:,} rows")
    return layout


def _launch(
    stage: CacheStage,
    cache: CacheStorage,
    wide: torch.Tensor,
    *,
    quantizes: bool,
    positions: torch.Tensor | None,
    overrides: Overrides,
    table: torch.Tensor | None = None,
) -> None:
    if wide.numel() == 0:
        return
    batch, heads, tokens, head_dim = wide.shape
    page_ids = None if table is None else table.dtype
    capacity = cache.shape[2] * (1 if table is None else table.shape[1])
    problem = CacheProblem(head_dim, wide.dtype, cache.symmetric, page_ids=page_ids)
    kernel = plan_cache(stage, problem, cache.device, overrides)
    if kernel.target.emulated:
        check_work(_EMULATED_WORK_PER_VALUE * wide.numel(), checked=kernel.origin.checked)
    if quantizes and not Layout(*layout_key("x", wide)).has_vector_rows():
        wide = with_vector_rows(wide)

    described = tensor_fields(wide)
    params = _PARAMS.pack(
        *((*described, *_NO_TENSOR) if quantizes else (*_NO_TENSOR, *described)),
        *as_pairs(cache.values),
        *tensor_fields(cache.factors),
        0 if positions is None else positions.data_ptr(),
        *(batch, heads, tokens, capacity, quantizes, not quantizes),
        *(NO_TABLE if table is None else table_fields(table, cache.shape)),
    )
    if observers.get():
        narrow = batch * heads * tokens * row_bytes(head_dim, cache.factors.shape[3])
        announce(_CacheLaunch(cache.device, False, wide.numel(), wide.nbytes + narrow))
    kernel.launch(params, (wide, cache.values, cache.factors, positions, table))


@cached_plan
def plan_cache(
    stage: CacheStage, problem: CacheProblem, device: torch.device, overrides: Overrides
) -> Kernel:
    return stage.kernel(problem, target_for(device), overrides)
