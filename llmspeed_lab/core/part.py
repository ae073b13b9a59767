"""A kernel that is no stage by itself, but that stages and ops are made of."""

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
    sizes: tuple[tuple[str, int | str], ...] = ()  # what its builds are told besides


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Part(CudaStage[PartProblem]):
    params: Struct  # type: ignore[misc]  # each part has its own
    samples: Sequence[Defines] = ({},)

    def __call__(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise InputError(f"{self.name} is only a part of other stages, which call it")

    def problem_defines(self, problem: PartProblem) -> Defines:
        return {"ELEMENT": DTYPE_NAMES[problem.dtype], **dict(problem.sizes)}

    def sample_problems(self, dtype: torch.dtype, *, every_layout: bool) -> Iterator[PartProblem]:
        return (PartProblem(dtype, tuple(sizes.items())) for sizes in self.samples)

    def kernel_on(
        self,
        device: torch.device,
        dtype: torch.dtype,
        overrides: Overrides = (),
        **sizes: int | str,
    ) -> Kernel:
        return _kernel(self, PartProblem(dtype, tuple(sizes.items())), device, overrides)


@cached_plan
def _kernel(part: Part, problem: PartProblem, device: torch.device, overrides: Overrides) -> Kernel:
    return part.kernel(problem, target_for(device), overrides)


def address(tensor: torch.Tensor | None) -> int:
    return 0 if tensor is None else tensor.data_ptr()
