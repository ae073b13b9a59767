"""A kernel is a variant that can be launched. It is built when it first is."""

import ctypes
import functools
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from pathlib import Path
from time import monotonic

import torch

from llmspeed_lab.emulator.runtime import Runtime, finish_launches
from llmspeed_lab.emulator.symbols import Symbols
from llmspeed_lab.emulator.tracing import current_observation
from llmspeed_lab.errors import BuildError, KernelError, LabError
from llmspeed_lab.jit.deferral import Deferred, deferred
from llmspeed_lab.jit.libraries import library_for, load, load_emulator
from llmspeed_lab.jit.recipes import Defines, emulator_recipe, gpu_recipe
from llmspeed_lab.jit.resources import rehearse, warn_of_slowdown
from llmspeed_lab.jit.sources import Snapshot
from llmspeed_lab.jit.structs import Struct
from llmspeed_lab.jit.target import Target
from llmspeed_lab.jit.variant import SHIPPED, Origin, Variant

# Looking for edits costs as much as a launch, so a GPU kernel does it only this often.
_SECONDS_BETWEEN_LOOKS = 0.1
# cudaErrorInvalidValue, cudaErrorInvalidConfiguration and cudaErrorLaunchOutOfResources.
_REFUSED_LAUNCHES = (1, 9, 701)

# For each free-standing source, the parameters of each launcher's latest call, oldest first.
_latest_calls: dict[Path, dict[bytes, bytes]] = {}


class _Loaded:
    """A library in memory, with the sources that it was built from."""

    def __init__(self, path: Path, snapshot: Snapshot, origin: Origin) -> None:
        self.snapshot = snapshot
        self.library = load(path)
        try:
            self.launch = self.library[f"{origin.prefix}launch"]
            self.describe_error = self.library[f"{origin.prefix}describe_error"]
        except AttributeError:
            raise BuildError(
                "a stage's source must include its family's params.cuh, and define "
                "EXPORT int launch(const Params* p, cudaStream_t stream)"
            ) from None
        self.launch.argtypes = [ctypes.c_char_p, ctypes.c_void_p]
        self.describe_error.restype = ctypes.c_char_p


class Kernel(Variant, ABC):
    """The source exports `int launch(const Params*, cudaStream_t)`, and includes launch.cuh."""

    @abstractmethod
    def build(self) -> Path:
        """The library for the source as it is now."""

    @abstractmethod
    def launch(self, params: bytes, used: Iterable[object]) -> None:
        """Run on the packed parameter struct, whose pointers lead into the tensors in `used`."""

    @abstractmethod
    def _load(self) -> _Loaded: ...

    def library(self) -> ctypes.CDLL:
        """The one that a launch would use now."""
        return self._load().library

    @property
    def latest_calls(self) -> list[bytes]:
        """What decides a free-standing source's launches, on whichever device they were made."""
        return list(_latest_calls.get(self.source, {}).values())

    def explain_failure(self, error: int, params: bytes | None = None) -> str:
        """CUDA's words for `error`, and what was short in the call with `params` or the latest."""
        reason = self._load().describe_error(error).decode()
        if self.target.emulated or error not in _REFUSED_LAUNCHES:
            return f"{self.name} failed: {reason}"
        return "\n  ".join([f"{self.name} did not launch: {reason}", *self.shortages(params)])

    def shortages(self, params: bytes | None = None) -> list[str]:
        """Why a GPU refuses the launches of the call with `params`, or else of the latest call."""
        try:
            usages = rehearse(self, [params] if params else self.latest_calls[-1:])
            return [
                f"{usage.resources.function}: {reason}"
                for usage in usages
                if usage.threads is not None and (reason := usage.why_not(self.target.arch))
            ]
        except LabError as error:  # which must not hide the failure that is being explained
            return [f"the cause could not be worked out: {error}"]

    def _remember(self, params: bytes) -> None:
        calls, launcher = _latest_calls.setdefault(self.source, {}), params[:8]
        calls.pop(launcher, None)
        calls[launcher] = params


def synchronize(device: torch.device) -> None:
    """Waits for the kernels so far. A dependent launch may read their results before its wait."""
    if device.type == "cuda":
        torch.cuda.current_stream(device).synchronize()
    else:
        finish_launches()


def kernel_for(
    name: str,
    source: Path,
    defines: Defines,
    target: Target,
    origin: Origin = SHIPPED,
    params: Struct | None = None,
) -> Kernel:
    """The one object for this variant, so that all shapes share its loaded library."""
    return _kernel_for(name, source, tuple(defines.items()), target, origin, params)


@functools.cache
def _kernel_for(
    name: str,
    source: Path,
    defines: tuple[tuple[str, int | str], ...],
    target: Target,
    origin: Origin,
    params: Struct | None,
) -> Kernel:
    kind = EmulatedKernel if target.emulated else GpuKernel
    return kind(name, source, dict(defines), target, origin, params)


class GpuKernel(Kernel):
    _loaded: _Loaded | None = None
    _next_look = 0.0

    def build(self) -> Path:
        return self._build(self.snapshot())

    def launch(self, params: bytes, used: Iterable[object]) -> None:
        if (launches := deferred.get()) is not None:
            return launches.append(Deferred(self, params, tuple(used)))
        index = self.target.device.index
        # The public forms of these two calls take several microseconds each.
        if torch._C._cuda_getDevice() != index:
            with torch.cuda.device(index):
                return self.launch(params, used)
        loaded = self._loaded
        if loaded is None or monotonic() > self._next_look:
            loaded = self._load()
        if self.origin.free_standing:
            self._remember(params)
        if error := loaded.launch(params, torch._C._cuda_getCurrentRawStream(index)):
            raise KernelError(self.explain_failure(error, params))

    def _load(self) -> _Loaded:
        if self._loaded is None or not self._loaded.snapshot.is_current():
            snapshot = self.snapshot()
            library = self._build(snapshot)
            warn_of_slowdown(self, library)
            self._loaded = _Loaded(library, snapshot, self.origin)
        self._next_look = monotonic() + _SECONDS_BETWEEN_LOOKS
        return self._loaded

    def _build(self, snapshot: Snapshot) -> Path:
        target, wrap = self.target, self.origin.free_standing
        toolkit = target.toolkit()
        recipe = gpu_recipe(
            self.name, snapshot, self.defines, target, toolkit, self.origin.needs, wrap_streams=wrap
        )
        return library_for(recipe.checking(self.params, self.origin.prefix))


class _Emulated(_Loaded):
    def __init__(self, build: Callable[[], Path], snapshot: Snapshot, origin: Origin) -> None:
        super().__init__(build(), snapshot, origin)
        self.runtime, self.symbols = Runtime(self.library), Symbols(build)


class EmulatedKernel(Kernel):
    @functools.cached_property
    def _builds(self) -> dict[bool, _Emulated]:
        """The plain build and the traced one."""
        return {}

    @property
    def _traced(self) -> bool:
        return self.origin.checked or current_observation.get() is not None

    def build(self) -> Path:
        return self._build(self.snapshot(), self._traced)

    def launch(self, params: bytes, used: Iterable[object]) -> None:
        if (launches := deferred.get()) is not None:
            return launches.append(Deferred(self, params, tuple(used)))
        loaded = self._load()
        if self.origin.free_standing:
            self._remember(params)
        error = loaded.runtime.run(
            loaded.launch,
            params,
            [each for each in used if isinstance(each, torch.Tensor)],
            loaded.symbols,
            max_shared_bytes=self.target.max_shared_bytes,
            checked=self.origin.checked,
            name=self.name,
        )
        if error:
            raise KernelError(self.explain_failure(error))

    def _load(self) -> _Emulated:
        traced = self._traced
        if traced not in self._builds or not self._builds[traced].snapshot.is_current():
            snapshot = self.snapshot()
            build = functools.partial(self._build, snapshot, traced)
            self._builds[traced] = _Emulated(build, snapshot, self.origin)
        return self._builds[traced]

    def _build(self, snapshot: Snapshot, traced: bool) -> Path:
        runtime, watch = load_emulator(), {"traced": traced, "guarded": self.origin.readers}
        recipe = emulator_recipe(
            self.name, snapshot, self.defines, self.target, runtime, self.origin.needs, **watch
        )
        return library_for(recipe.checking(self.params, self.origin.prefix))
