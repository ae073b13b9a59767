"""Calls attention/backward: a plan, made once per set of layouts, and then the launch."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import torch

from llmspeed_lab.core.layout import (
    Layout,
    LayoutKey,
    check_dtype,
    check_one_device,
    check_shape,
    layout_key,
)
from llmspeed_lab.core.observers import Work, announce, observers
from llmspeed_lab.core.plan import cached_plan
from llmspeed_lab.core.stage import CudaStage, Overrides, Tuning
from llmspeed_lab.dtypes import DTYPE_NAMES
from llmspeed_lab.families.attention.backward.passes import check_one_pass, workspace_bytes
from llmspeed_lab.families.attention.backward.units import (
    HEAD_DIMS,
    Units,
    choose_units,
    padded_head_dim,
)
from llmspeed_lab.families.attention.forward.options import AttentionOptions
from llmspeed_lab.families.attention.forward.packing import tile_list_bytes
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
    check_window_is_causal,
    with_each_variant,
)
from llmspeed_lab.jit.kernel import Kernel
from llmspeed_lab.jit.recipes import Defines
from llmspeed_lab.jit.structs import FLOAT, Struct, pointer_to
from llmspeed_lab.jit.target import Target, target_for
from llmspeed_lab.multiples import round_up

_PARAMS = Struct(
    "BackwardParams",
    forward=ATTENTION_PARAMS,
    grad_out=HEADS,
    grad_q=HEADS,
    grad_k=HEADS,
    grad_v=HEADS,
    grad_lse=pointer_to(FLOAT),
    grad_sinks=pointer_to(FLOAT),
)
_NAMES = ("grad_out", "q", "k", "v", "out", "lse", "grad_lse")
_PASS_KERNELS = {
    Units.CUDA_CORES: "attention_backward_cores",
    Units.MMA: "attention_backward_mma",
    Units.WGMMA: "attention_backward_hopper",
}

Gradients = tuple[torch.Tensor, ...]  # of q, k and v, and of the sinks if there are any


@dataclass(frozen=True, eq=False, repr=False)
class BackwardStage(CudaStage[AttentionProblem]):
    family = "backward"
    params = _PARAMS
    tile_sides = ("own_", "step_")

    tile_rule: Callable[[AttentionProblem, Target, Units], Tuning] = field(kw_only=True)

    def __call__(
        self,
        grad_out: torch.Tensor,
        q: torch.Tensor,
        k: torch.Tensor,
        v: torch.Tensor,
        out: torch.Tensor,
        lse: torch.Tensor,
        scale: float | None = None,
        is_causal: bool = False,
        *,
        causal_offset: int = 0,
        kv_starts: torch.Tensor | None = None,
        kv_lens: torch.Tensor | None = None,
        grad_lse: torch.Tensor | None = None,
        window: int | None = None,
        softcap: float | None = None,
        sinks: torch.Tensor | None = None,
        cu_seqlens_q: torch.Tensor | None = None,
        cu_seqlens_k: torch.Tensor | None = None,
        **tunables: Any,
    ) -> Gradients:
        """`out` and `lse` are what `flash_attention` returned for the same arguments."""
        mask = (kv_starts, kv_lens, scale, is_causal, causal_offset, window)
        options = AttentionOptions(*mask, softcap, sinks, cu_seqlens_q, cu_seqlens_k)
        overrides = self.check_tunables(tunables)
        return run_backward(self, grad_out, grad_lse, out, lse, q, k, v, options, overrides)

    def tuning(
        self, problem: AttentionProblem, target: Target, overrides: Overrides = ()
    ) -> Tuning:
        """The tiles follow from the units, whoever chooses those. Other tiles mean two passes."""
        chosen = dict(overrides)
        units = choose_units(problem, target, chosen.get("units"))
        by_rule = self.tile_rule(problem, target, units)
        tuning = by_rule | chosen
        if "passes" not in chosen and not by_rule.items() <= tuning.items():
            tuning["passes"] = 2
        if tuning["passes"] == 1:
            check_one_pass(problem, tuning)
        return tuning

    def kernel(
        self, problem: AttentionProblem, target: Target, overrides: Overrides = ()
    ) -> Kernel:
        """So does the width that the head is padded to."""
        units = Units(self.tuning(problem, target, overrides)["units"])
        width = ("head_dim", padded_head_dim(problem.head_dim, units))
        return super().kernel(problem, target, (*overrides, width))

    def tuning_like(self, newer: Tuning, problem: AttentionProblem, older: Target) -> Tuning:
        """The nearest is its own, because it may lack the newer one's units."""
        return self.tuning(problem, older)

    def tuning_to_profile(self, problem: AttentionProblem, target: Target) -> Tuning:
        """Two passes, whose counts a trace can match: those of one depend on how long it polls."""
        return self.tuning(problem, target, (("passes", 2),))

    def launched_functions(self, tuning: Tuning) -> list[str]:
        """Two passes are one kernel, of three."""
        if tuning.get("passes") == 1:
            return ["attention_row_terms", "attention_backward_one_pass"]
        each_pass = _PASS_KERNELS[Units(tuning["units"])]
        return ["attention_row_terms", each_pass, each_pass]

    def problem_defines(self, problem: AttentionProblem) -> Defines:
        return {"ELEMENT": DTYPE_NAMES[problem.dtype], **problem.variant}

    def sample_problems(
        self, dtype: torch.dtype, *, every_layout: bool
    ) -> Iterator[AttentionProblem]:
        for head_dim in (128, 64, *(HEAD_DIMS[Units.MMA] if every_layout else ())):
            yield AttentionProblem(2, 8, 8, 4096, 4096, head_dim, dtype)
        for head_dim in (128, 64):  # too short for one pass
            yield AttentionProblem(2, 8, 8, 512, 512, head_dim, dtype)
        if every_layout:
            yield from with_each_variant(HEAD_DIMS[Units.MMA], dtype)

    def workspace_bytes(
        self, problem: AttentionProblem, target: Target, overrides: Overrides = ()
    ) -> int:
        return workspace_bytes(problem, self.tuning(problem, target, overrides)["passes"])


class _BackwardLaunch(AttentionLaunch):
    def work(self) -> Work:
        """The result needs five products where the forward has two, however many are made."""
        p, forward = self.problem, super().work()
        rows = p.batch * (p.heads * p.q_len + p.kv_heads * p.kv_len)
        more_bytes = 2 * rows * p.head_dim * p.dtype.itemsize  # grad_out and the three gradients
        return Work(forward.flops * 5 // 2, forward.least_bytes + more_bytes)


def run_backward(
    stage: BackwardStage,
    grad_out: torch.Tensor,
    grad_lse: torch.Tensor | None,
    out: torch.Tensor,
    lse: torch.Tensor,
    q: torch.Tensor,
    k: torch.Tensor,
    v: torch.Tensor,
    options: AttentionOptions,
    overrides: Overrides = (),
) -> Gradients:
    tensors = (grad_out, q, k, v, out, lse, grad_lse)
    keys = tuple(
        None if tensor is None and name == "grad_lse" else layout_key(name, tensor)
        for name, tensor in zip(_NAMES, tensors, strict=True)
    )
    plan = plan_backward(stage, keys, options.key(), overrides)
    p, ready = plan.problem, plan.ready(options)
    gradients = empty_gradients(q, k, v, options.sinks)
    if q.numel() == 0 or k.numel() == 0:
        for gradient in gradients:
            gradient.zero_()
        if q.numel() == 0 or not p.has_sinks:  # with no keys, lse is still the sink
            return gradients

    if any(plan.copies):
        grad_out, q, k, v = plan.readable(grad_out, q, k, v)
    workspace, tile_list = plan.new_workspace(q), plan.new_tile_list(q)
    lse, grad_lse = lse.contiguous(), None if grad_lse is None else grad_lse.contiguous()
    params = _PARAMS.pack(
        *tensor_fields(q),
        *tensor_fields(k),
        *tensor_fields(v),
        *tensor_fields(out),
        *fields_after_out(p, ready, lse, workspace, tile_list),
        *(number for each in (grad_out, *gradients[:3]) for number in tensor_fields(each)),
        0 if grad_lse is None else grad_lse.data_ptr(),
        gradients[3].data_ptr() if p.has_sinks else 0,
    )
    if observers.get():
        announce(_BackwardLaunch.of(plan, ready, has_lse=True))
    used = (grad_out, q, k, v, out, lse, grad_lse, workspace, tile_list, *gradients, *ready)
    plan.kernel.launch(params, used)
    return gradients


def empty_gradients(
    q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, sinks: torch.Tensor | None
) -> Gradients:
    """Laid out like the inputs, so that undoing a model's `transpose(1, 2)` copies nothing."""
    of_sinks = () if sinks is None else (q.new_empty(sinks.shape, dtype=torch.float32),)
    of_qkv = (torch.empty_like(x) if x.stride(3) == 1 else x.new_empty(x.shape) for x in (q, k, v))
    return *of_qkv, *of_sinks


@cached_plan
def plan_backward(
    stage: BackwardStage,
    keys: tuple[LayoutKey | None, ...],
    options: OptionsKey,
    overrides: Overrides,
) -> AttentionPlan:
    given = {name: Layout(*key) for name, key in zip(_NAMES, keys, strict=True) if key}
    q, k, v = given["q"], given["k"], given["v"]
    p = check_attention(q, k, v, None, options)
    check_window_is_causal(p.window, p.causal)
    check_one_device(**{"q": q} | given)
    for name in ("grad_out", "out"):
        check_shape(name, given[name], q.shape)
        check_dtype(name, given[name], q.dtype, like="q")
    for name in ("lse", "grad_lse"):
        if name in given:
            check_shape(name, given[name], q.shape[:3])
            check_dtype(name, given[name], torch.float32, like="the lse of flash_attention")
    target = target_for(q.device)
    stage.check_runs_on(target, "q", q.dtype)

    kernel = stage.kernel(p, target, overrides)
    tensor_cores = kernel.defines["UNITS"] != Units.CUDA_CORES
    operands = (given["grad_out"], q, k, v)
    return AttentionPlan(
        kernel,
        emulated_work=_work(p, kernel.defines) if target.emulated else 0,
        problem=p,
        copies=tuple(tensor_cores and not each.has_vector_rows() for each in operands),
        workspace_bytes=stage.workspace_bytes(p, target, overrides),
        tensor_cores=tensor_cores,
        tile_list_bytes=max(  # the passes use one list in turn
            tile_list_bytes(p, p.q_len, int(kernel.defines["OWN_QUERIES"])),
            tile_list_bytes(p, p.kv_len, int(kernel.defines["OWN_KEYS"])),
        ),
    )


def _work(p: AttentionProblem, defines: Defines) -> int:
    def pairs(queries: str, keys: str) -> int:
        height, width = int(defines[queries]), int(defines[keys])
        return round_up(p.q_len, height) * round_up(p.most_keys_for(height), width)

    by_queries, by_keys = pairs("OWN_QUERIES", "STEP_KEYS"), pairs("STEP_QUERIES", "OWN_KEYS")
    products = 5 * by_keys if defines["PASSES"] == 1 else 3 * by_queries + 4 * by_keys
    return p.batch * p.heads * products * int(defines["HEAD_DIM"])
