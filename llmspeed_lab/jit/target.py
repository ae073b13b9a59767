"""What a kernel is built for: a GPU, or the emulator standing in for one."""

import functools
import os
import re
from dataclasses import dataclass

import torch

from llmspeed_lab.errors import InputError, SetupError
from llmspeed_lab.jit import driver
from llmspeed_lab.jit.toolkit_choice import toolkit_to_run
from llmspeed_lab.jit.toolkits import HOPPER as HOPPER
from llmspeed_lab.jit.toolkits import Toolkit

OLDEST_ARCH = 75
EMULATED_ARCH = HOPPER

_IMITABLE_ARCHS = (75, 80, 86, 89, 90)


@dataclass(frozen=True)
class Architecture:
    """What one multiprocessor can hold. jit/occupancy.py has the limits that all of them share."""

    warps: int
    blocks: int
    shared_kb: int
    reserved_bytes: int = 1024  # of the shared memory, which CUDA keeps for itself in every block
    shared_unit: int = 128  # a block's shared memory is a multiple of this many bytes

    @property
    def max_shared_bytes(self) -> int:
        """The most that a block can ask for."""
        return self.shared_kb * 1024 - self.reserved_bytes


ARCHITECTURES = {
    75: Architecture(warps=32, blocks=16, shared_kb=64, reserved_bytes=0, shared_unit=256),
    80: Architecture(warps=64, blocks=32, shared_kb=164),
    86: Architecture(warps=48, blocks=16, shared_kb=100),
    87: Architecture(warps=48, blocks=16, shared_kb=164),
    88: Architecture(warps=48, blocks=16, shared_kb=100),
    89: Architecture(warps=48, blocks=24, shared_kb=100),
    90: Architecture(warps=64, blocks=32, shared_kb=228),
    100: Architecture(warps=64, blocks=32, shared_kb=228),
    101: Architecture(warps=48, blocks=24, shared_kb=228),  # from CUDA 13 on, it is sm_110
    103: Architecture(warps=64, blocks=32, shared_kb=228),
    110: Architecture(warps=48, blocks=24, shared_kb=228),
    120: Architecture(warps=48, blocks=24, shared_kb=100),
    121: Architecture(warps=48, blocks=24, shared_kb=100),
}
_MODEST = ARCHITECTURES[86]  # what every GPU since sm_80 has had


def architecture(arch: int) -> Architecture:
    """From the table. For a GPU that is newer than the table, from the driver."""
    if arch in ARCHITECTURES:
        return ARCHITECTURES[arch]
    index = _gpus().get(arch)
    return _MODEST if index is None else ask_the_driver(index)


@functools.cache
def ask_the_driver(index: int) -> Architecture:
    threads, blocks, shared, reserved = (
        driver.gpu_attribute(attribute, index)
        for attribute in (
            driver.MAX_THREADS_PER_MULTIPROCESSOR,
            driver.MAX_BLOCKS_PER_MULTIPROCESSOR,
            driver.MAX_SHARED_MEMORY_PER_BLOCK_OPTIN,
            driver.RESERVED_SHARED_MEMORY_PER_BLOCK,
        )
    )
    if threads is None or blocks is None or shared is None or reserved is None:
        return _MODEST
    return Architecture(threads // 32, blocks, (shared + reserved) // 1024, reserved)


def _gpus() -> dict[int, int]:
    """The index of a GPU of each architecture that this machine has."""
    if not torch.cuda.is_available():
        return {}
    indices = {*range(torch.cuda.device_count()), torch.cuda.current_device()}
    capabilities = {index: torch.cuda.get_device_capability(index) for index in indices}
    return {major * 10 + minor: index for index, (major, minor) in capabilities.items()}


@dataclass(frozen=True)
class Target:
    device: torch.device
    arch: int  # the compute capability whose instructions and limits apply: 86 for sm_86
    multiprocessors: int
    imitated: bool = False  # a newer GPU runs this architecture's PTX

    @property
    def emulated(self) -> bool:
        return self.device.type == "cpu"

    @property
    def is_hopper(self) -> bool:
        """Whether it has wgmma, which neither earlier nor later GPUs do."""
        return self.arch == HOPPER and not self.imitated

    @property
    def max_shared_bytes(self) -> int:
        return architecture(self.arch).max_shared_bytes

    def toolkit(self) -> Toolkit:
        return toolkit_to_run(self.arch, as_ptx=self.imitated)

    def __str__(self) -> str:
        return "the emulator" if self.emulated else f"sm_{self.arch}"


# Exercises run on this, so that a verdict is the same for every reader.
STANDARD_EMULATOR = Target(torch.device("cpu"), EMULATED_ARCH, multiprocessors=1)


def target_for(device: torch.device) -> Target:
    """The target for tensors on `device`, under LLMSPEED_LAB_ARCH if that is set."""
    wanted = _wanted_arch()
    if device.type == "cpu":
        # One multiprocessor is always full, so the emulator gets the tiles of a large problem.
        return Target(device, wanted or EMULATED_ARCH, multiprocessors=1)
    if device.type != "cuda" or torch.version.hip:
        raise InputError(f"the tensors are on {device}, but must be on the CPU or an NVIDIA GPU")

    gpu = torch.cuda.get_device_properties(device)
    arch = gpu.major * 10 + gpu.minor
    if arch < OLDEST_ARCH:
        raise InputError(
            f"the {gpu.name} is sm_{arch}, and the kernels need sm_{OLDEST_ARCH} or later: "
            "pass CPU tensors to run them on the emulator"
        )
    target = Target(device, wanted or arch, gpu.multi_processor_count, wanted not in (None, arch))
    if target.arch > arch or target.max_shared_bytes > Target(device, arch, 1).max_shared_bytes:
        raise InputError(f"LLMSPEED_LAB_ARCH is {wanted}, which this sm_{arch} GPU cannot imitate")
    return target


def parse_arch(arch: str | int) -> int:
    """90, from "sm_90", "sm_90a" or 90. It is in the table, or is that of a GPU here."""
    named = re.fullmatch(r"(?:sm_)?([0-9]{2,3})[af]?", str(arch))
    if named is None or not (int(named[1]) in ARCHITECTURES or int(named[1]) in _gpus()):
        choices = ", ".join(f"sm_{known}" for known in ARCHITECTURES)
        raise InputError(f"arch is {arch!r}, but must be one of {choices}")
    return int(named[1])


def default_device() -> torch.device:
    """The current GPU if the kernels can run on it, else the CPU."""
    if torch.cuda.is_available() and not torch.version.hip:
        major, minor = torch.cuda.get_device_capability()
        if major * 10 + minor >= OLDEST_ARCH:
            return torch.device("cuda", torch.cuda.current_device())
    return torch.device("cpu")


def usable_target() -> Target:
    """The GPU if there is one and kernels can be built for it, else the emulator."""
    target = target_for(default_device())
    if not target.emulated:
        try:
            target.toolkit()
        except SetupError:
            return target_for(torch.device("cpu"))
    return target


def _wanted_arch() -> int | None:
    setting = os.environ.get("LLMSPEED_LAB_ARCH", "").strip()
    choices = [str(arch) for arch in _IMITABLE_ARCHS]
    if setting and setting not in choices:
        raise InputError(
            f"LLMSPEED_LAB_ARCH is {setting!r}, but must be one of {', '.join(choices)}"
        )
    return int(setting) if setting else None
