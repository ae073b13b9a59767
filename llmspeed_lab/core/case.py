"""A case is one size of one family's problem, as benchmarks, panels and tests pose it."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, NamedTuple, Self

import torch

from llmspeed_lab.core.peers import EAGER, Peer
from llmspeed_lab.core.stage import CudaStage, Tuning

FP32_EPSILON = torch.finfo(torch.float32).eps

Inputs = tuple[torch.Tensor, ...]
WholeCall = Callable[[], Any]


class Expected(NamedTuple):
    """The right answer in float64, and how far from it each element may be before it is stored."""

    exact: torch.Tensor
    slack: torch.Tensor

    @classmethod
    def exactly(cls, exact: torch.Tensor) -> "Expected":
        return cls(exact, torch.zeros_like(exact))

    def at(self, *index: int) -> "Expected":
        """A part of it, such as one head of one sequence."""
        return Expected(self.exact[index], self.slack[index])


def summation_error(terms: int) -> float:
    """The error allowed to an FP32 sum, as a share of the sum of its terms' magnitudes.

    Each addition rounds. The roundings have either sign, so together they grow like a random walk.
    """
    return (4 + math.sqrt(terms)) * FP32_EPSILON


class Case(ABC):
    """A frozen dataclass, whose fields are what a results file stores."""

    dtype: str  # a key of ALL_DTYPES

    # Fields that a results file has only where they are set, so that other cases' rows stay short.
    rare_fields: ClassVar[tuple[str, ...]] = ()

    def __str__(self) -> str:
        fields = (f"{name}={value}" for name, value in vars(self).items() if name != "dtype")
        return " ".join([*fields, self.dtype])

    @property
    def problem(self) -> Any:
        """What the family's tuning rules look at."""
        return self

    @abstractmethod
    def resized(self, size: int) -> "Case":
        """The same case as a square product, or a sequence, of this size."""

    def sample(self, tile: int, steps: int) -> "Case":
        """A case small enough to trace, of whole tiles, with sums that lengthen with `steps`."""
        return self.resized(tile * steps)

    @property
    def flops(self) -> int:
        """Two per multiply-add that the result needs. A speed in TB/s can do without."""
        return 0

    @property
    def input_bytes(self) -> int:
        return sum(each.nbytes for each in self.make_inputs("meta"))

    @property
    def output_bytes(self) -> int:
        return self.pytorch(*self.make_inputs("meta")).nbytes

    @property
    def least_bytes(self) -> int:
        """The least traffic possible: every input read once, the output written once."""
        return self.input_bytes + self.output_bytes

    @property
    def kept_bytes(self) -> int:
        """What one kernel of the case hands to the next, besides a stage's own workspace."""
        return 0

    def saved_bytes(self, peak_bytes: int) -> int | None:
        """What a call with this peak saves, for an op whose plain form stores much more."""
        return None

    @abstractmethod
    def make_inputs(self, device: torch.device | str, *, seed: int = 0, scale: float = 1) -> Inputs:
        """Random normal inputs, with standard deviation `scale`."""

    def bind(self, fn: Callable[..., Any]) -> Callable[..., torch.Tensor]:
        """`fn`, a stage or another callable of the family, as a function of the inputs alone."""
        return fn

    def bind_unjoined(self, fn: Callable[..., Any]) -> Callable[..., Any]:
        """Without the copy by which `bind` makes one tensor of several results."""
        return self.bind(fn)

    def stages_before(self, tuning: Tuning) -> tuple[CudaStage[Any], ...]:
        """Those that `bind` runs first, on a GPU for which the stage has this tuning."""
        return ()

    @abstractmethod
    def pytorch(self, *inputs: torch.Tensor) -> torch.Tensor:
        """PyTorch's own op."""

    def reference(self, *inputs: torch.Tensor) -> torch.Tensor:
        """PyTorch on the very values that a stage reads, in any precision up to float64."""
        return self.pytorch(*inputs)

    def peers(self, inputs: Inputs, *, with_unfused: bool = False) -> dict[str, Peer]:
        """Those that can run here, the most telling first. Unfused ones join if asked, or alone."""
        return {EAGER: self.pytorch}

    def expected(self, *inputs: torch.Tensor) -> Expected:
        """This suits an elementwise op. One that sums or cancels has to allow for that."""
        exact = self.reference(*(x.double() if x.is_floating_point() else x for x in inputs))
        return Expected(exact.double(), summation_error(1) * exact.double().abs())

    def describe_slack(self) -> str:
        """What `expected` allows besides the rounding of the result, to end a sentence."""
        return "a few roundings in FP32."


class WholeCallCase(Case):
    """Its calls launch, replay and wait by themselves, so the wall clock times them whole."""

    @property
    @abstractmethod
    def tokens(self) -> int:
        """How many a call makes."""

    @abstractmethod
    def whole_call(self, fn: Callable[..., Any], inputs: Inputs) -> WholeCall:
        """Sets `fn` up, and returns what is timed."""

    @abstractmethod
    def whole_peers(self, inputs: Inputs, *, with_slow: bool) -> dict[str, WholeCall]:
        """Those that are slow to set up join if asked."""

    @abstractmethod
    def worst_ratio(self, inputs: Inputs, result: Any) -> float:
        """The largest error in a whole call's result, as a share of its tolerance."""


@dataclass(frozen=True)
class ProductCase(Case):
    """[M, K] times [K, N]."""

    m: int
    n: int
    k: int

    def resized(self, size: int) -> Self:
        return replace(self, m=size, n=size, k=size)

    @property
    def flops(self) -> int:
        return 2 * self.m * self.n * self.k


def random_normal(
    shapes: Sequence[tuple[int, ...]],
    dtype: torch.dtype,
    device: torch.device | str,
    seed: int,
    scale: float,
) -> Inputs:
    blanks = tuple(torch.empty(shape, dtype=dtype, device=device) for shape in shapes)
    if torch.device(device).type == "meta":  # no values, and `normal_` would import the compiler
        return blanks
    generator = torch.Generator(device).manual_seed(seed)
    return tuple(each.normal_(std=scale, generator=generator) for each in blanks)
