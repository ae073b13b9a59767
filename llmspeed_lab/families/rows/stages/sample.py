"""rows/sample."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch

from llmspeed_lab.checks import amount, whole
from llmspeed_lab.core.arguments import as_factor
from llmspeed_lab.core.layout import Layout, LayoutKey, layout_key
from llmspeed_lab.core.plan import cached_plan
from llmspeed_lab.core.stage import ON_CUDA_CORES, Overrides, Tuning
from llmspeed_lab.errors import InputError
from llmspeed_lab.families.rows.call import RowProblem, as_rows, launch, rows_fields
from llmspeed_lab.families.rows.grid import (
    MAX_CLUSTER,
    ROW_GRID,
    ROWS,
    WARP_SIZE,
    Grid,
    GridPlan,
    GridStage,
    vectors_in,
)
from llmspeed_lab.jit.structs import FLOAT, INT, INT64, Struct, pointer_to
from llmspeed_lab.jit.target import Target
from llmspeed_lab.multiples import ceil_div

_FP32_MAX = torch.finfo(torch.float32).max


class Sampling(NamedTuple):
    temperature: float = 1.0
    top_k: int = 0
    top_p: float = 1.0

    def checked(self) -> "Sampling":
        if (temperature := as_factor("temperature", self.temperature)) < 0:
            raise InputError(f"temperature is {temperature}, but must not be negative")
        top_k = whole("top_k", self.top_k, 0, 2**63 - 1)
        return Sampling(temperature, top_k, amount("top_p", self.top_p, 0, 1))


@dataclass(frozen=True, eq=False, repr=False)
class SampleStage(GridStage):
    family = "sample"
    arguments = ("warps", "parts")
    params = Struct(
        "SampleParams",
        grid=ROW_GRID,
        logits=ROWS,
        tokens=pointer_to(INT64),
        seed=pointer_to(INT64),
        steps=pointer_to(INT64),
        scale=FLOAT,
        top_k=INT,
        top_p=FLOAT,
    )

    def __call__(
        self,
        logits: torch.Tensor,
        temperature: float = 1.0,
        top_k: int = 0,
        top_p: float = 1.0,
        *,
        generator: torch.Generator | None = None,
        seed: torch.Tensor | None = None,
        **tunables: Any,
    ) -> torch.Tensor:
        """`seed`, one int64 beside the logits, takes the place of a draw from `generator`."""
        sampling = Sampling(temperature, top_k, top_p).checked()
        plan = _plan(self, layout_key("logits", logits), self.check_tunables(tunables))
        if seed is not None:
            _check_seed(Layout(*layout_key("seed", seed)), logits.device)
        elif sampling.temperature:
            seed = draw_seed(logits.device, generator)
        tokens = logits.new_empty(logits.shape[:-1], dtype=torch.int64)
        if tokens.numel():
            self._launch(plan, as_rows(logits), tokens, sampling, seed, None)
        return tokens

    def into(
        self,
        tokens: torch.Tensor,
        logits: torch.Tensor,
        sampling: Sampling,
        seed: torch.Tensor,
        steps: torch.Tensor,
    ) -> None:
        """For a loop that keeps one seed, and counts each row's steps on the device."""
        plan = _plan(self, layout_key("logits", logits), ())
        self._launch(plan, logits, tokens, sampling, seed, steps)

    def grid(self, problem: RowProblem, target: Target, tuning: Tuning) -> Grid:
        if tuning["parts"] > 1 and not target.is_hopper:
            raise InputError(f"parts is {tuning['parts']}, but clusters need Hopper")
        return Grid(problem.rows, problem.cols, tuning["warps"], tuning["parts"])

    def _launch(
        self,
        plan: GridPlan,
        logits: torch.Tensor,
        tokens: torch.Tensor,
        sampling: Sampling,
        seed: torch.Tensor | None,
        steps: torch.Tensor | None,
    ) -> None:
        temperature, top_k, top_p = sampling
        params = self.params.pack(
            *plan.fields(logits)[0],
            *rows_fields(logits),
            tokens.data_ptr(),
            seed.data_ptr() if temperature and seed is not None else 0,
            0 if steps is None else steps.data_ptr(),
            min(math.log2(math.e) / temperature, _FP32_MAX) if temperature else 0,
            top_k if top_k < plan.grid.cols else 0,
            top_p,
        )
        launch(plan, params, (logits, tokens), (seed, steps))


def draw_seed(device: torch.device, generator: torch.Generator | None) -> torch.Tensor:
    """By a kernel of PyTorch's, whose generator moves on with each replay of a CUDA graph."""
    if generator is None:  # torch.compile takes no such argument
        return torch.randint(2**63 - 1, (1,), device=device)
    if not isinstance(generator, torch.Generator) or generator.device.type != device.type:
        raise InputError(f"generator must be a torch.Generator on {device}, like logits")
    return torch.randint(2**63 - 1, (1,), device=device, generator=generator)


def _check_seed(seed: Layout, device: torch.device) -> None:
    if (seed.shape.numel(), seed.dtype, seed.device) != (1, torch.int64, device):
        raise InputError(f"seed must be one torch.int64 on {device}, like logits")


@cached_plan
def _plan(stage: SampleStage, logits_key: LayoutKey, overrides: Overrides) -> GridPlan:
    logits = Layout(*logits_key)
    problem = stage.problem_of("logits", logits)
    if problem.rows and not problem.cols:
        raise InputError(f"logits has shape {list(logits.shape)}, so there is no token to choose")
    return stage.plan(problem, logits.device, overrides)


def _tune(problem: RowProblem, target: Target) -> Tuning:
    """Clusters as large as leave a multiprocessor for each block, and each thread some work."""
    length, room = vectors_in(problem), target.multiprocessors // max(problem.rows, 1)
    most = max(min(room, ceil_div(length, 512), MAX_CLUSTER if target.is_hopper else 1), 1)
    parts = 1 << most.bit_length() - 1
    vectors = 1 if room else 4
    return {"warps": min(max(ceil_div(length, parts * vectors * WARP_SIZE), 2), 32), "parts": parts}


SAMPLE = SampleStage(
    "rows/sample",
    74,
    "choose a token without sorting",
    ON_CUDA_CORES,
    tunables={"warps": range(2, 33), "parts": range(1, MAX_CLUSTER + 1)},
    tuning_rule=_tune,
)
