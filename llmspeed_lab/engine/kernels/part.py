"""A kernel of the engine's own. The rungs are made of these and of the lab's public ops."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, NoReturn

import torch

from llmspeed_lab.core.plan import cached_plan
from llmspeed_lab.core.stage import CudaStage, Overrides
from llmspeed_lab.dtypes import DTYPE_NAMES
from llmspeed_lab.errors import InputError
from llmspeed_lab.jit.kernel import Kernel
from llmspeed_lab.jit.recipes import Defines
from llmspeed_lab.jit.structs import Struct
from llmspeed_lab.jit.target import target_for


class PartProblem(NamedTuple):
    dtype: torch.dtype
    sizes: tuple[tuple[str, int | str], ...] = ()  # a model's, which its builds are told


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Part(CudaStage[PartProblem]):
    family = "token"

    params: Struct  # type: ignore[misc]  # each part has its own
    samples: Sequence[Defines] = ({},)

    def __call__(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise InputError(f"{self.name} is a part of the engine, and only lab.Engine calls it")

    def problem_defines(self, problem: PartProblem) -> Defines:
        return {"ELEMENT": DTYPE_NAMES[problem.dtype], **dict(problem.sizes)}

    def sample_problems(self, dtype: torch.dtype, *, every_layout: bool) -> Iterator[PartProblem]:
        return (PartProblem(dtype, tuple(sizes.items())) for sizes in self.samples)

    def kernel_like(self, x: torch.Tensor, overrides: Overrides = (), **sizes: int | str) -> Kernel:
        return _kernel(self, PartProblem(x.dtype, tuple(sizes.items())), x.device, overrides)


@cached_plan
def _kernel(part: Part, problem: PartProblem, device: torch.device, overrides: Overrides) -> Kernel:
    return part.kernel(problem, target_for(device), overrides)


def address(tensor: torch.Tensor | None) -> int:
    return 0 if tensor is None else tensor.data_ptr()
