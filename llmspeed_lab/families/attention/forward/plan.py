"""What the forward, backward and decode stages all plan, and tell an observer of."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import torch

from llmspeed_lab.core.layout import MAX_SIZE, with_vector_rows
from llmspeed_lab.core.observers import Launch, Work
from llmspeed_lab.core.plan import Plan
from llmspeed_lab.families.attention.forward.options import AttentionOptions
from llmspeed_lab.families.attention.forward.packing import packed_lengths
from llmspeed_lab.families.attention.forward.problem import AttentionProblem


@dataclass(frozen=True, slots=True)
class AttentionPlan(Plan):
    problem: AttentionProblem
    copies: tuple[bool, ...]  # for each operand, whether the kernel cannot read it in place
    workspace_bytes: int
    tensor_cores: bool
    tile_list_bytes: int = field(default=0, kw_only=True)

    def ready(self, options: AttentionOptions) -> AttentionOptions:
        """As the kernel reads them, for a call that is not too much for the emulator."""
        p = self.problem
        if p.sequences is None:
            self.check_work()
            return options.for_kernel(p)
        ready = options.for_packed_kernel(p, self.kernel.target.device)
        if self.emulated_work:  # which was planned as if for one sequence
            lengths = packed_lengths(p, ready.cu_seqlens_q, ready.cu_seqlens_k)
            share = sum(queries * keys for queries, keys in lengths) / max(p.q_len * p.kv_len, 1)
            replace(self, emulated_work=int(self.emulated_work * share)).check_work()
        return ready

    def readable(self, *operands: torch.Tensor) -> tuple[torch.Tensor, ...]:
        pairs = zip(operands, self.copies, strict=True)
        return tuple(with_vector_rows(operand) if copy else operand for operand, copy in pairs)

    def new_workspace(self, q: torch.Tensor) -> torch.Tensor | None:
        size = self.workspace_bytes
        return q.new_empty(size, dtype=torch.uint8) if size else None

    def new_tile_list(self, q: torch.Tensor) -> torch.Tensor | None:
        size = self.tile_list_bytes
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
        p, pairs, keys = self.problem, 0, 0
        for queries, first, end, offset in self._sequences():
            diagonal = torch.arange(queries, device="cpu") + offset + 1
            ends = diagonal.clamp(first, end)
            starts = (diagonal - self._window).clamp(first, end)
            pairs += int((ends - starts).sum())
            keys += int(ends[-1] - starts[0]) if queries else 0
        queries, row_bytes = p.batch * p.heads * p.q_len, p.head_dim * p.dtype.itemsize
        cached_bytes = keys * p.kv_heads * (self.cached_row_bytes or row_bytes)
        least_bytes = 2 * (queries * row_bytes + cached_bytes) + 4 * queries * self.has_lse
        return Work(4 * p.heads * pairs * p.head_dim, least_bytes)

    @property
    def _window(self) -> int:
        return (self.options.window or 0) if self.problem.window else 4 * MAX_SIZE

    def _sequences(self) -> Iterator[tuple[int, int, int, int]]:
        """For each: how many queries, its first key and their end, and its causal offset."""
        p, options = self.problem, self.options
        if p.is_packed:
            for queries, keys in packed_lengths(p, options.cu_seqlens_q, options.cu_seqlens_k):
                yield queries, 0, keys, keys - queries + options.causal_offset
            return
        starts = [0] * p.batch if options.kv_starts is None else options.kv_starts.tolist()
        ends = [p.kv_len] * p.batch if options.kv_lens is None else options.kv_lens.tolist()
        for start, end in zip(starts, ends, strict=True):
            first, last = (min(max(bound, 0), p.kv_len) for bound in (start, end))
            # Without a causal mask, a window is decoding's: it ends at the last key.
            yield p.q_len, first, max(first, last), options.causal_offset if p.causal else last - 1
