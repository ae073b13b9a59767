"""What all stages have in common, and the usual kind: one CUDA source."""

import operator
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, ClassVar, Generic, TypeVar

import torch

from llmspeed_lab.emulator.frontend.outline import Outline
from llmspeed_lab.errors import InputError
from llmspeed_lab.jit.kernel import Kernel, kernel_for
from llmspeed_lab.jit.recipes import Defines
from llmspeed_lab.jit.sources import current_digest
from llmspeed_lab.jit.structs import Struct
from llmspeed_lab.jit.target import HOPPER, Target, usable_target
from llmspeed_lab.jit.variant import SHIPPED, Origin

CUDA_DIRECTORY = Path(__file__).resolve().parents[1] / "cuda"

# The oldest architecture that runs a stage, for each dtype that it takes.
ON_CUDA_CORES = {torch.float32: 75, torch.float16: 75, torch.bfloat16: 75}
ON_TENSOR_CORES = {torch.float16: 75, torch.bfloat16: 80}
ON_HOPPER = {torch.float16: HOPPER, torch.bfloat16: HOPPER}


Problem = TypeVar("Problem")
Tuning = dict[str, int]
Overrides = tuple[tuple[str, int], ...]  # the caller's tunables, hashable


def untuned(problem: object, target: Target) -> Tuning:
    return {}


@dataclass(frozen=True)
class Edit:
    """What makes a stage a reader's copy of another."""

    original: "CudaStage[Any]"
    source: Path
    origin: Origin
    defines: tuple[tuple[str, str], ...] = ()


@dataclass(frozen=True, eq=False, repr=False)
class Stage(ABC, Generic[Problem]):
    """One step of a ladder. Call it like its family's op; further keywords set its tunables."""

    family: ClassVar[str]  # the name of its Family
    tile_sides: ClassVar[tuple[str, ...]] = ("block_",)  # how the names of those tunables begin

    name: str
    lesson: int  # the number of its source file and of its notebook
    idea: str
    oldest_arch: Mapping[torch.dtype, int]
    tunables: Mapping[str, Sequence[int]] = field(default_factory=dict)  # with their choices
    tuning_rule: Callable[[Problem, Target], Tuning] = untuned
    hopper_only: bool = False  # among GPUs; the emulator runs it whatever it imitates
    edit: Edit | None = None

    @property
    def original(self) -> "Stage[Any]":
        return self.edit.original if self.edit else self

    @property
    @abstractmethod
    def source(self) -> Path:
        """The file in which to read it."""

    @property
    @abstractmethod
    def source_digest(self) -> str:
        """Changes with its code, but not with comments or layout."""

    @property
    def notebook(self) -> str:
        return f"{self.lesson:02}_{self.original.name.replace('/', '_')}.ipynb"

    @property
    def dtypes(self) -> tuple[torch.dtype, ...]:
        return tuple(self.oldest_arch)

    @property
    def best_device(self) -> torch.device:
        """The GPU if it can run this stage, in some dtype, and else the CPU with its emulator."""
        target = usable_target()
        is_able = any(self.runs_on(target, dtype) for dtype in self.dtypes)
        return target.device if is_able else torch.device("cpu")

    def __repr__(self) -> str:
        return f"<Stage {self.name}: {self.idea}>"

    @abstractmethod
    def __call__(self, *args: Any, **kwargs: Any) -> Any: ...

    @abstractmethod
    def kernels(self, problem: Problem, target: Target, overrides: Overrides = ()) -> list[Kernel]:
        """What can be built ahead of a call."""

    @abstractmethod
    def variants(self, target: Target, *, every_layout: bool = False) -> list[Kernel]:
        """The kernels that calls with no tunables use on `target`, FP16's largest tile first."""

    def workspace_bytes(self, problem: Problem, target: Target, overrides: Overrides = ()) -> int:
        """What it allocates besides its result, for inputs that it can read in place."""
        return 0

    def runs_on(self, target: Target, dtype: torch.dtype) -> bool:
        if dtype not in self.oldest_arch:
            return False
        if self.hopper_only:
            return target.is_hopper or target.emulated
        return target.arch >= self.oldest_arch[dtype]

    def suits(self, target: Target, dtype: torch.dtype) -> bool:
        """Whether an op may choose it: the emulator then goes by the GPU that it imitates."""
        return self.runs_on(target, dtype) and (target.is_hopper or not self.hopper_only)

    def check_dtype(self, argument: str, dtype: torch.dtype) -> None:
        if dtype not in self.oldest_arch:
            choices = " or ".join(str(choice) for choice in self.dtypes)
            raise InputError(f"{argument} is {dtype}, but {self.name} needs {choices}")

    def check_runs_on(self, target: Target, argument: str, dtype: torch.dtype) -> None:
        self.check_dtype(argument, dtype)
        if self.hopper_only and not self.runs_on(target, dtype):
            raise InputError(
                f"{self.name} needs a Hopper GPU (sm_{HOPPER}), but this is {target}: "
                "pass CPU tensors to run it on the emulator, or use an earlier stage"
            )
        if not self.runs_on(target, dtype):
            raise InputError(
                f"{argument} is {dtype}, which {self.name} takes from sm_{self.oldest_arch[dtype]} "
                f"on, but this is sm_{target.arch}: use torch.float16"
            )

    def check_tunables(self, tunables: Mapping[str, Any]) -> Overrides:
        for name, value in tunables.items():
            if name not in self.tunables:
                known = ", ".join(self.tunables) or "none"
                raise InputError(
                    f"{self.name} has no argument or tunable {name!r}; its tunables are: {known}"
                )
            if not hasattr(value, "__index__") or value not in self.tunables[name]:
                raise InputError(f"{name} is {value!r}, but must be one of {self.tunables[name]}")
        return tuple((name, int(operator.index(value))) for name, value in tunables.items())

    def tuning(self, problem: Problem, target: Target, overrides: Overrides = ()) -> Tuning:
        return self.tuning_rule(problem, target) | dict(overrides)

    def tuning_like(self, newer: Tuning, problem: Problem, older: Target) -> Tuning:
        """What an older GPU can run with the traffic that a newer one's tuning has."""
        return newer | {"stages": 2} if "stages" in newer else newer  # a longer ring may not fit


@dataclass(frozen=True, eq=False, repr=False)
class CudaStage(Stage[Problem]):
    """A stage that is one file under cuda/, which is named after it and exports `launch`."""

    params: ClassVar[Struct]  # what `launch` takes
    arguments: ClassVar[tuple[str, ...]] = ()  # tunables that a launch is given, and not a build

    @property
    def source(self) -> Path:
        if self.edit:
            return self.edit.source
        folder, _, name = self.name.partition("/")
        return CUDA_DIRECTORY / folder / f"{self.lesson:02}_{name}.cu"

    @property
    def source_digest(self) -> str:
        return current_digest(self.source)

    @abstractmethod
    def problem_defines(self, problem: Problem) -> Defines:
        """What the build must know of the problem, apart from the tuning."""

    @abstractmethod
    def sample_problems(self, dtype: torch.dtype, *, every_layout: bool) -> Iterator[Problem]:
        """Problems that between them reach every choice of the tuning rule, the largest first."""

    def tuning_to_profile(self, problem: Problem, target: Target) -> Tuning:
        """One with which a call launches all of `launched_functions`."""
        return self.tuning_rule(problem, target)

    def launched_functions(self, tuning: Tuning) -> list[str]:
        """One for each launch of a call. Most stages launch each kernel of their source once."""
        functions = Outline(self.source.read_text(encoding="utf-8")).functions
        names = (function.name for function in functions if function.is_kernel)
        return list(dict.fromkeys(names))  # `#if` may give one two bodies

    def kernel(self, problem: Problem, target: Target, overrides: Overrides = ()) -> Kernel:
        if self.hopper_only and target.emulated:
            target = replace(target, arch=HOPPER)
        tuning = self.tuning(problem, target, overrides)
        tuned = {
            name.upper(): value for name, value in tuning.items() if name not in self.arguments
        }
        defines = {**self.problem_defines(problem), **tuned}
        origin = self.edit.origin if self.edit else SHIPPED
        defines = {**dict(self.edit.defines if self.edit else ()), **defines}
        return kernel_for(self.name, self.source, defines, target, origin, self.params)

    def kernels(self, problem: Problem, target: Target, overrides: Overrides = ()) -> list[Kernel]:
        return [self.kernel(problem, target, overrides)]

    def variants(self, target: Target, *, every_layout: bool = False) -> list[Kernel]:
        dtypes = sorted(self.dtypes, key=lambda dtype: dtype != torch.float16)
        kernels = (
            self.kernel(problem, target)
            for dtype in dtypes
            if self.runs_on(target, dtype)
            for problem in self.sample_problems(dtype, every_layout=every_layout)
        )
        return list(dict.fromkeys(kernels))
