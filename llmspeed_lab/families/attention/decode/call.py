"""Calls a decoding stage: a plan, made once per set of layouts, and then the launch."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import torch

from llmspeed_lab.core.arguments import claim_out
from llmspeed_lab.core.layout import Layout, LayoutKey, check_rank, check_shape, layout_key
from llmspeed_lab.core.observers import announce, observers
from llmspeed_lab.core.plan import cached_plan
from llmspeed_lab.core.stage import CudaStage, Overrides, Tuning
from llmspeed_lab.dtypes import DTYPE_NAMES
from llmspeed_lab.errors import InputError
from llmspeed_lab.families.attention.decode.tuning import DecodeProblem, plain_block, with_splits
from llmspeed_lab.families.attention.forward.options import AttentionOptions
from llmspeed_lab.families.attention.forward.params import (
    ATTENTION_PARAMS,
    HEADS,
    fields_after_out,
    tensor_fields,
)
from llmspeed_lab.families.attention.forward.plan import AttentionLaunch, AttentionPlan
from llmspeed_lab.families.attention.forward.problem import (
    AttentionProblem,
    OptionsKey,
    check_attention,
)
from llmspeed_lab.families.attention.kv_cache.cache import Fp8Cache
from llmspeed_lab.families.attention.kv_cache.call import as_pairs
from llmspeed_lab.families.attention.kv_cache.pages import (
    BLOCK_TABLE,
    ID_TYPES,
    as_sequences,
    check_ids,
    table_fields,
)
from llmspeed_lab.families.attention.kv_cache.storage import HEAD_DIMS, check_head_dim, row_bytes
from llmspeed_lab.jit.recipes import Defines
from llmspeed_lab.jit.structs import INT, Struct
from llmspeed_lab.jit.target import Target, target_for

_PARAMS = Struct(
    "DecodeParams",
    attention=ATTENTION_PARAMS,
    k_factors=HEADS,
    v_factors=HEADS,
    splits=INT,
    is_causal=INT,
)
_NO_FACTORS = (0,) * 10

Cache = torch.Tensor | Fp8Cache


@dataclass(frozen=True, eq=False, repr=False)
class DecodeStage(CudaStage[DecodeProblem]):
    family = "decode"
    params = _PARAMS
    arguments = ("splits",)

    def __call__(
        self,
        q: torch.Tensor,
        k_cache: Cache,
        v_cache: Cache,
        kv_lens: torch.Tensor | None = None,
        scale: float | None = None,
        *,
        kv_starts: torch.Tensor | None = None,
        window: int | None = None,
        softcap: float | None = None,
        sinks: torch.Tensor | None = None,
        block_table: torch.Tensor | None = None,
        **tunables: Any,
    ) -> torch.Tensor:
        if (block_table is not None) != isinstance(self, PagedStage):
            raise InputError("attention/paged needs a block_table, and attention/decode takes none")
        overrides = self.check_tunables(tunables)
        options = AttentionOptions(kv_starts, kv_lens, scale, False, 0, window, softcap, sinks)
        result: torch.Tensor = run_decode(
            self, q, k_cache, v_cache, options, None, False, overrides, block_table
        )
        return result

    def problem_defines(self, problem: DecodeProblem) -> Defines:
        p = problem.sizes
        sizes = {"HEAD_DIM": p.head_dim, "CACHE": problem.factors}
        paging = {"PAGE_ID": ID_TYPES[problem.page_ids]} if problem.page_ids else {}
        return {"ELEMENT": DTYPE_NAMES[p.dtype], **sizes, **paging, **p.variant}

    def sample_problems(self, dtype: torch.dtype, *, every_layout: bool) -> Iterator[DecodeProblem]:
        head_dims, kinds = ((128, *HEAD_DIMS), (0, 2, 1)) if every_layout else ((128, 64), (0, 2))
        for head_dim, factors in itertools.product(head_dims, kinds):
            yield DecodeProblem(AttentionProblem(16, 32, 8, 1, 4096, head_dim, dtype), factors)
            if every_layout and factors != 1:
                yield from _other_samples(head_dim, dtype, factors)

    def tuning(self, problem: DecodeProblem, target: Target, overrides: Overrides = ()) -> Tuning:
        """A block's tunables have to suit each other, so to set one is to start from plain ones."""
        given = dict(overrides)
        if given.keys() <= {"splits"}:
            return super().tuning(problem, target, overrides)
        return with_splits(plain_block(problem) | given, problem, target) | given

    def tuning_to_profile(self, problem: DecodeProblem, target: Target) -> Tuning:
        """With a single split, nothing is merged."""
        tuning = self.tuning_rule(problem, target)
        return tuning | {"splits": max(tuning["splits"], 2)}

    def launched_functions(self, tuning: Tuning) -> list[str]:
        return list(dict.fromkeys([*super().launched_functions(tuning), "merge_splits"]))

    def workspace_bytes(
        self, problem: DecodeProblem, target: Target, overrides: Overrides = ()
    ) -> int:
        """A Partial of cuda/attention/partial_attention.cuh for each query and split."""
        p, splits = problem.sizes, self.tuning(problem, target, overrides)["splits"]
        return 0 if splits == 1 else p.batch * p.heads * splits * (p.head_dim + 4) * 4


@dataclass(frozen=True, eq=False, repr=False)
class PagedStage(DecodeStage):
    family = "paged"
    params = Struct("PagedParams", decode=_PARAMS, table=BLOCK_TABLE)

    def sample_problems(self, dtype: torch.dtype, *, every_layout: bool) -> Iterator[DecodeProblem]:
        for problem in super().sample_problems(dtype, every_layout=every_layout):
            yield replace(problem, page_ids=torch.int32)
            if every_layout and not problem.sizes.window:
                yield replace(problem, page_ids=torch.int64)


def _other_samples(head_dim: int, dtype: torch.dtype, factors: int) -> Iterator[DecodeProblem]:
    """The other blocks, each with every option, which can only add to its registers."""
    short = [(1, 8, 200), (200, 16, 512), (200, 32, 256)]
    for batch, heads, keys in [*short, *itertools.product((64, 200), (16, 32, 64), (4096,))]:
        p = AttentionProblem(batch, heads, 1, 1, keys, head_dim, dtype, False, keys, True, True)
        yield DecodeProblem(p, factors)


@dataclass(frozen=True, slots=True)
class _Plan(AttentionPlan):
    splits: int


def run_decode(
    stage: DecodeStage,
    q: torch.Tensor,
    k_cache: Cache,
    v_cache: Cache,
    options: AttentionOptions,
    out: torch.Tensor | None = None,
    return_lse: bool = False,
    overrides: Overrides = (),
    block_table: torch.Tensor | None = None,
) -> Any:
    k, v, factors = unpack_caches(k_cache, v_cache)
    plan = plan_decode(
        stage,
        layout_key("q", q),
        layout_key("k", k),
        layout_key("v", v),
        factors[0].shape[3] if factors else 0,
        options.key(),
        None if out is None else layout_key("out", out),
        overrides,
        None if block_table is None else layout_key("block_table", block_table),
    )
    plan.check_work()
    p = plan.problem
    ready = options.for_kernel(p)
    if block_table is not None and not block_table.is_cuda:
        check_ids(block_table, k.shape, *seen_keys(p, ready))
    if out is None:
        out = q.new_empty(p.batch, p.heads, 1, p.head_dim)
    else:
        claim_out(out, q=q, k=k, v=v, **options.tensors())
    lse = q.new_empty(p.batch, p.heads, 1, dtype=torch.float32) if return_lse else None
    if p.batch and p.heads:
        if any(plan.copies):
            q, k, v = plan.readable(q, k, v)
        workspace = plan.new_workspace(q)
        if factors:
            caches = (*as_pairs(k), *as_pairs(v))
            factor_fields = (*tensor_fields(factors[0]), *tensor_fields(factors[1]))
        else:
            caches, factor_fields = (
                (k.data_ptr(), *k.stride(), v.data_ptr(), *v.stride()),
                _NO_FACTORS,
            )
        params = stage.params.pack(
            q.data_ptr(),
            *q.stride(),
            *caches,
            out.data_ptr(),
            *out.stride(),
            *fields_after_out(p, ready, lse, workspace),
            *factor_fields,
            plan.splits,
            p.causal,
            *(() if block_table is None else table_fields(block_table, k.shape)),
        )
        if observers.get():
            cached = row_bytes(p.head_dim, factors[0].shape[3]) if factors else None
            announce(AttentionLaunch.of(plan, _as_padding(p, ready), lse is not None, cached))
        plan.kernel.launch(params, (q, k, v, out, lse, workspace, *ready, *factors, block_table))
    return (out, lse) if return_lse else out


def seen_keys(p: AttentionProblem, ready: AttentionOptions) -> tuple[torch.Tensor, torch.Tensor]:
    """Each sequence's first key and end, without a causal mask: split_keys(), on the host."""
    given = ready.kv_lens if ready.kv_starts is None else ready.kv_starts
    zeros = torch.zeros(p.batch, dtype=torch.int64, device="cpu" if given is None else given.device)
    first = zeros if ready.kv_starts is None else ready.kv_starts.clamp(0, p.kv_len)
    end = zeros + p.kv_len if ready.kv_lens is None else ready.kv_lens.clamp(0, p.kv_len)
    return first.maximum(end - ready.window) if ready.window else first, end


def _as_padding(p: AttentionProblem, ready: AttentionOptions) -> AttentionOptions:
    """To those who count a launch's work, what lies before a decoding step's window is padding."""
    if p.causal or not p.window:
        return ready
    return ready._replace(kv_starts=seen_keys(p, ready)[0], window=p.kv_len + 1)


@cached_plan
def plan_decode(
    stage: DecodeStage,
    q_key: LayoutKey,
    k_key: LayoutKey,
    v_key: LayoutKey,
    factors: int,
    options: OptionsKey,
    out_key: LayoutKey | None,
    overrides: Overrides,
    table_key: LayoutKey | None,
) -> _Plan:
    q, k, v = Layout(*q_key), Layout(*k_key), Layout(*v_key)
    as_k, as_v = (each._replace(dtype=q.dtype) if factors else each for each in (k, v))
    table = table_key and Layout(*table_key)
    if table:
        check_rank("q", q, ("batch", "heads", "length", "head_dim"))
        as_k = as_sequences("k", as_k, table, q.shape[0])
        check_shape("v", v, k.shape)
        as_v = as_v._replace(shape=as_k.shape)
    p = check_attention(q, as_k, as_v, out_key and Layout(*out_key), options)
    if p.q_len != 1:
        raise InputError(
            f"q has shape {list(q.shape)}, but must hold one query per head: for more, use "
            "flash_attention"
        )
    check_head_dim("q", p.head_dim)
    target = target_for(q.device)
    stage.check_runs_on(target, "q", q.dtype)

    problem = DecodeProblem(p, factors, table.dtype if table else None)
    work = 2 * problem.blocks_per_split(8) * 16 * problem.keys * p.head_dim
    return _Plan(
        stage.kernel(problem, target, overrides),
        emulated_work=work if target.emulated else 0,
        problem=p,
        copies=tuple(0 not in each.shape and not each.has_vector_rows() for each in (q, k, v)),
        workspace_bytes=stage.workspace_bytes(problem, target, overrides),
        tensor_cores=True,
        splits=stage.tuning(problem, target, overrides)["splits"],
    )


def unpack_caches(
    k: Cache, v: Cache
) -> tuple[torch.Tensor, torch.Tensor, tuple[torch.Tensor, ...]]:
    if not isinstance(k, Fp8Cache) and not isinstance(v, Fp8Cache):
        return k, v, ()
    if not (isinstance(k, Fp8Cache) and isinstance(v, Fp8Cache) and k.symmetric == v.symmetric):
        raise InputError(
            "k_cache and v_cache must be of one kind: two tensors, two symmetric Fp8Caches, or "
            "two Fp8Caches with shifts"
        )
    return k.values, v.values, (k.factors, v.factors)
