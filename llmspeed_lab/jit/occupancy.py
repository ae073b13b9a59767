"""Whether a block fits on a multiprocessor, and how many do. Arithmetic only: it needs no GPU."""

import numbers
from dataclasses import dataclass

from llmspeed_lab.errors import InputError
from llmspeed_lab.jit.target import architecture, parse_arch
from llmspeed_lab.multiples import ceil_div, round_up

WARP_SIZE = 32
MAX_THREADS = 1024  # in a block
MAX_REGISTERS = 255  # in a thread
REGISTER_FILE = 65_536
PARTITIONS = 4  # each has a quarter of the register file, and a warp lives in one of them
REGISTER_UNIT = 256  # a warp's registers are a multiple of this


@dataclass(frozen=True)
class LaunchCheck:
    """The result of `check_launch`. It is true if the launch fits."""

    fits: bool
    reason: str  # what is short and by how much, or else what limits the occupancy
    max_threads: int  # the largest block that fits with these registers and this shared memory
    occupancy: float  # resident warps, as a share of the most that a multiprocessor can hold
    blocks: int  # resident on one multiprocessor
    blocks_by: dict[str, int]  # how many each resource that is used would allow by itself

    @property
    def limited_by(self) -> list[str]:
        return [resource for resource, blocks in self.blocks_by.items() if blocks == self.blocks]

    def __bool__(self) -> bool:
        return self.fits


def check_launch(
    registers: int, threads: int, shared_bytes: int = 0, arch: str | int = "sm_90"
) -> LaunchCheck:
    """Can a block of `threads` start on `arch`, if each thread takes `registers`?

    `shared_bytes` is the block's static and dynamic shared memory together. Past 48 KB, the kernel
    is taken to have asked for it with cudaFuncSetAttribute.
    """
    registers = _count("registers", registers, least=0)
    threads = _count("threads", threads, least=1)
    shared_bytes = _count("shared_bytes", shared_bytes, least=0)
    number = parse_arch(arch)
    limits, warps = architecture(number), warps_in(threads)

    blocks_by, largest = {}, MAX_THREADS
    if registers:
        room = _warps_with(registers)
        blocks_by["registers"], largest = room // warps, min(largest, room * WARP_SIZE)
    if taken := round_up(shared_bytes + limits.reserved_bytes, limits.shared_unit):
        blocks_by["shared memory"] = limits.shared_kb * 1024 // taken
        largest = largest if blocks_by["shared memory"] else 0
    blocks_by["warp slots"] = limits.warps // warps if threads <= MAX_THREADS else 0
    blocks_by["block slots"] = limits.blocks

    blocks = min(blocks_by.values())
    if blocks:
        scarce = " and ".join(name for name, allowed in blocks_by.items() if allowed == blocks)
        reason = f"fits, with {blocks * warps} of {limits.warps} warps, limited by {scarce}"
    else:
        reason = "; ".join(_shortages(registers, threads, shared_bytes, number))
    return LaunchCheck(
        blocks > 0, reason, largest, blocks * warps / limits.warps, blocks, blocks_by
    )


def warps_in(threads: int) -> int:
    return ceil_div(threads, WARP_SIZE)


def warp_registers(registers: int) -> int:
    """What a warp is given, if each of its threads needs `registers`."""
    return round_up(registers * WARP_SIZE, REGISTER_UNIT)


def _warps_with(registers: int) -> int:
    if registers > MAX_REGISTERS:
        return 0
    return REGISTER_FILE // PARTITIONS // warp_registers(registers) * PARTITIONS


def _shortages(registers: int, threads: int, shared_bytes: int, arch: int) -> list[str]:
    found = []
    warps = round_up(warps_in(threads), PARTITIONS)
    needed = warps * warp_registers(registers)
    if threads > MAX_THREADS:
        found.append(f"{threads:,} threads are {_excess(threads, MAX_THREADS)} of a block")
    if registers > MAX_REGISTERS:
        found.append(f"{registers} registers are {_excess(registers, MAX_REGISTERS)} of a thread")
    elif needed > REGISTER_FILE and threads <= MAX_THREADS:
        affordable = REGISTER_FILE // warps // REGISTER_UNIT * REGISTER_UNIT // WARP_SIZE
        asked = registers * threads
        rounded = f", allocated as {needed:,}" if needed != asked else ""
        found.append(
            f"{threads:,} threads with {registers} registers each need {asked:,} registers"
            f"{rounded}, which is {_excess(needed, REGISTER_FILE)} of a multiprocessor: use at "
            f"most {_warps_with(registers) * WARP_SIZE:,} threads, or {affordable} registers"
        )
    if shared_bytes > (most := architecture(arch).max_shared_bytes):
        found.append(
            f"{shared_bytes:,} bytes of shared memory are {_excess(shared_bytes, most)} "
            f"of a block on sm_{arch}"
        )
    return found


def _excess(needed: int, limit: int) -> str:
    return f"{needed - limit:,} more than the {limit:,}"


def _count(name: str, value: object, *, least: int) -> int:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or int(value) < least:
        raise InputError(f"{name} is {value!r}, but must be an int of at least {least}")
    return int(value)
