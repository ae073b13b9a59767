"""Calls an attention stage: a plan, made once per set of layouts, and then the launch."""

import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import torch

from llmspeed_lab.core.arguments import claim_out
from llmspeed_lab.core.layout import Layout, LayoutKey, layout_key
from llmspeed_lab.core.observers import announce, observers
from llmspeed_lab.core.plan import cached_plan
from llmspeed_lab.core.stage import ON_CUDA_CORES, CudaStage, Overrides
from llmspeed_lab.dtypes import DTYPE_NAMES
from llmspeed_lab.errors import InputError
from llmspeed_lab.families.attention.forward.options import AttentionOptions
from llmspeed_lab.families.attention.forward.packing import new_result, tile_list_bytes
from llmspeed_lab.families.attention.forward.params import (
    ATTENTION_PARAMS,
    fields_after_out,
)
from llmspeed_lab.families.attention.forward.plan import AttentionLaunch, AttentionPlan
from llmspeed_lab.families.attention.forward.problem import (
    AttentionProblem,
    OptionsKey,
    check_attention,
    check_window_is_causal,
    with_each_variant,
)
from llmspeed_lab.jit.recipes import Defines
from llmspeed_lab.jit.target import Target, target_for
from llmspeed_lab.multiples import round_up


@dataclass(frozen=True, eq=False, repr=False)
class AttentionStage(CudaStage[AttentionProblem]):
    family = "attention"
    params = ATTENTION_PARAMS

    head_dims: tuple[int, ...] = ()  # those that it is built for; a smaller one is padded
    # The bytes in which it stores its scores. A stage that does not can return the log-sum-exp.
    workspace_rule: Callable[[AttentionProblem, Defines], int] | None = None
    needs_vector_rows: bool = False  # other inputs are copied first

    def __call__(
        self,
        q: torch.Tensor,
        k: torch.Tensor,
        v: torch.Tensor,
        scale: float | None = None,
        is_causal: bool = False,
        *,
        causal_offset: int = 0,
        kv_starts: torch.Tensor | None = None,
        kv_lens: torch.Tensor | None = None,
        out: torch.Tensor | None = None,
        return_lse: bool = False,
        window: int | None = None,
        softcap: float | None = None,
        sinks: torch.Tensor | None = None,
        cu_seqlens_q: torch.Tensor | None = None,
        cu_seqlens_k: torch.Tensor | None = None,
        **tunables: Any,
    ) -> Any:
        """With `cu_seqlens`, q, k and v are a batch of one, in which sequences lie end to end."""
        if return_lse and self.workspace_rule:
            raise InputError(f"{self.name} has no return_lse: only the flash stages do")
        overrides = self.check_tunables(tunables)
        mask = (kv_starts, kv_lens, scale, is_causal, causal_offset, window)
        options = AttentionOptions(*mask, softcap, sinks, cu_seqlens_q, cu_seqlens_k)
        return run_attention((self,), q, k, v, options, out, return_lse, overrides)

    def problem_defines(self, problem: AttentionProblem) -> Defines:
        defines: dict[str, int | str] = {"ELEMENT": DTYPE_NAMES[problem.dtype]}
        if self.head_dims:
            defines["HEAD_DIM"] = min(dim for dim in self.head_dims if dim >= problem.head_dim)
        return defines | problem.variant

    def sample_problems(
        self, dtype: torch.dtype, *, every_layout: bool
    ) -> Iterator[AttentionProblem]:
        head_dims = (128, 64, *self.head_dims) if every_layout else (128, 64)
        for head_dim, length in itertools.product(head_dims, (16384, 4096, 1024, 64)):
            yield AttentionProblem(2, 8, 8, length, length, head_dim, dtype)
        if every_layout and not self.workspace_rule:
            yield from with_each_variant(self.head_dims, dtype)

    def workspace_bytes(
        self, problem: AttentionProblem, target: Target, overrides: Overrides = ()
    ) -> int:
        defines = self.kernel(problem, target, overrides).defines
        return self.workspace_rule(problem, defines) if self.workspace_rule else 0


def run_attention(
    stages: tuple[AttentionStage, ...],
    q: torch.Tensor,
    k: torch.Tensor,
    v: torch.Tensor,
    options: AttentionOptions,
    out: torch.Tensor | None = None,
    return_lse: bool = False,
    overrides: Overrides = (),
) -> Any:
    """Run the first of `stages` that can take these tensors."""
    plan = plan_attention(
        stages,
        layout_key("q", q),
        layout_key("k", k),
        layout_key("v", v),
        options.key(),
        None if out is None else layout_key("out", out),
        overrides,
    )
    p, ready = plan.problem, plan.ready(options)
    if out is None:
        out = new_result(q, p.is_packed)
    else:
        claim_out(out, q=q, k=k, v=v, **options.tensors())
    lse = q.new_empty(p.batch, p.heads, p.q_len, dtype=torch.float32) if return_lse else None

    if p.batch and p.heads and p.q_len:
        if any(plan.copies):
            q, k, v = plan.readable(q, k, v)
        workspace, tile_list = plan.new_workspace(q), plan.new_tile_list(q)
        params = ATTENTION_PARAMS.pack(
            q.data_ptr(),
            *q.stride(),
            k.data_ptr(),
            *k.stride(),
            v.data_ptr(),
            *v.stride(),
            out.data_ptr(),
            *out.stride(),
            *fields_after_out(p, ready, lse, workspace, tile_list),
        )
        if observers.get():
            announce(AttentionLaunch.of(plan, ready, lse is not None))
        plan.kernel.launch(params, (q, k, v, out, lse, workspace, tile_list, *ready))
    return (out, lse) if return_lse else out


@cached_plan
def plan_attention(
    stages: tuple[AttentionStage, ...],
    q_key: LayoutKey,
    k_key: LayoutKey,
    v_key: LayoutKey,
    options: OptionsKey,
    out_key: LayoutKey | None,
    overrides: Overrides,
) -> AttentionPlan:
    q, k, v = Layout(*q_key), Layout(*k_key), Layout(*v_key)
    p = check_attention(q, k, v, out_key and Layout(*out_key), options)
    check_window_is_causal(p.window, p.causal)
    target = target_for(q.device)
    stage = _first_that_suits(stages, target, q.dtype)
    stage.check_runs_on(target, "q", q.dtype)
    if p.variant and stage.workspace_rule:
        raise InputError(
            f"{stage.name} has no window, softcap, sinks or packing: only the flash stages do"
        )

    kernel = stage.kernel(p, target, overrides)
    return AttentionPlan(
        kernel,
        emulated_work=_work(p, kernel.defines) if target.emulated else 0,
        problem=p,
        copies=tuple(stage.needs_vector_rows and not each.has_vector_rows() for each in (q, k, v)),
        workspace_bytes=stage.workspace_bytes(p, target, overrides),
        tensor_cores=stage.oldest_arch != ON_CUDA_CORES,
        tile_list_bytes=tile_list_bytes(p, p.q_len, int(kernel.defines.get("BLOCK_Q", 1))),
    )


def _first_that_suits(
    stages: tuple[AttentionStage, ...], target: Target, dtype: torch.dtype
) -> AttentionStage:
    """Or else the last, whose own check then says what is wrong."""
    return next((stage for stage in stages if stage.suits(target, dtype)), stages[-1])


def _work(problem: AttentionProblem, defines: Defines) -> int:
    queries = round_up(problem.q_len, int(defines.get("BLOCK_Q", 1)))
    band = problem.most_keys_for(int(defines.get("BLOCK_Q", 1)))
    keys = round_up(band or 1, int(defines.get("BLOCK_KV", 32)))
    width = int(defines.get("HEAD_DIM", round_up(problem.head_dim, 16)))
    return 2 * problem.batch * problem.heads * queries * keys * width
