"""What the forward, backward and decode stages all plan, and tell an observer of."""

from dataclasses import dataclass
from typing import Any

import torch

from llmspeed_lab.core.layout import with_vector_rows
from llmspeed_lab.core.observers import Launch, Work
from llmspeed_lab.core.plan import Plan
from llmspeed_lab.families.attention.forward.options import AttentionOptions
from llmspeed_lab.families.attention.forward.problem import AttentionProblem


@dataclass(frozen=True, slots=True)
class AttentionPlan(Plan):
    problem: AttentionProblem
    copies: tuple[bool, ...]  # for each operand, whether the kernel cannot read it in place
    workspace_bytes: int
    tensor_cores: bool

    def readable(self, *operands: torch.Tensor) -> tuple[torch.Tensor, ...]:
        pairs = zip(operands, self.copies, strict=True)
        return tuple(with_vector_rows(operand) if copy else operand for operand, copy in pairs)

    def new_workspace(self, q: torch.Tensor) -> torch.Tensor | None:
        size = self.workspace_bytes
        return q.new_empty(size, dtype=torch.uint8) if size else None


@dataclass(frozen=True)
class AttentionLaunch(Launch):
    problem: AttentionProblem
    options: AttentionOptions  # as the kernel reads them
    has_lse: bool
    cached_row_bytes: int | None  # of a key or a value, where that differs from a query's

    @classmethod
    def of(
        cls,
        plan: AttentionPlan,
        options: AttentionOptions,
        has_lse: bool,
        cached_row_bytes: int | None = None,
    ) -> "AttentionLaunch":
        """Copies the bounds: to read them now would wait for the GPU, and later they may differ."""
        copies: dict[str, Any] = {
            name: each.clone() for name, each in options.tensors().items() if each is not None
        }
        where = plan.kernel.target.device, plan.tensor_cores
        return cls(*where, plan.problem, options._replace(**copies), has_lse, cached_row_bytes)

    def work(self) -> Work:
        """Counts only the pairs that no mask hides, and the keys that some query sees."""
        p, options = self.problem, self.options
        starts = [0] * p.batch if options.kv_starts is None else options.kv_starts.tolist()
        ends = [p.kv_len] * p.batch if options.kv_lens is None else options.kv_lens.tolist()
        causal_ends = torch.arange(p.q_len, device="cpu") + options.causal_offset + 1
        pairs = keys = 0
        for start, end in zip(starts, ends, strict=True):
            first, last = (min(max(bound, 0), p.kv_len) for bound in (start, end))
            seen = (causal_ends.clamp(max=last) - first).clamp(min=0)
            pairs, keys = pairs + int(seen.sum()), keys + int(seen[-1])
        queries, row_bytes = p.batch * p.heads * p.q_len, p.head_dim * p.dtype.itemsize
        cached_bytes = keys * p.kv_heads * (self.cached_row_bytes or row_bytes)
        least_bytes = 2 * (queries * row_bytes + cached_bytes) + 4 * queries * self.has_lse
        return Work(4 * p.heads * pairs * p.head_dim, least_bytes)
