"""Barriers, mbarriers and fences, within a warp and up to whole grids."""

from llmspeed_lab.emulator.ptx.instruction import HOPPER, Definitions, Instruction, cpp_bool
from llmspeed_lab.emulator.ptx.memory import SCOPES, pointer, take_scope, take_space
from llmspeed_lab.emulator.ptx.registers import PREDICATE, S32, U32, U64

DEFINITIONS = Definitions()
_VOTES = {"popc": "count", "and": "and", "or": "or"}


@DEFINITIONS.of("bar", "barrier")
def _block_barrier(op: Instruction) -> str:
    op.ignore("cta", "aligned")
    if op.take("red"):
        vote = _VOTES[op.require(*_VOTES)]
        result, number, predicate = op.arguments(3)
        if number != "0":
            raise op.lacking()
        kind = op.take_type("u32" if vote == "count" else "pred")
        return op.write(result, kind, f"::__syncthreads_{vote}({op.read(predicate, PREDICATE)})")
    waits = op.require("sync", "arrive") == "sync"
    number, threads = op.arguments(1 if waits else 2, 2)
    threads = op.read(threads, S32) if threads else "emu::block_size()"
    return f"emu::block_barrier({op.read(number, S32)}, {threads}, {cpp_bool(waits)});"


@DEFINITIONS.of("bar.warp.sync")
def _warp_barrier(op: Instruction) -> str:
    return f"::__syncwarp({op.read(op.arguments(1)[0], U32)});"


@DEFINITIONS.of("barrier.cluster")
def _cluster_barrier(op: Instruction) -> str:
    op.needs(HOPPER)
    op.ignore("aligned")
    op.arguments(0)
    if op.require("arrive", "wait") == "wait":
        op.ignore("acquire")
        return "emu::wait_for_cluster();"
    return f"emu::arrive_at_cluster({cpp_bool(op.take('release', 'relaxed') == 'relaxed')});"


@DEFINITIONS.of("griddepcontrol")
def _depend_on_grid(op: Instruction) -> str:
    op.needs(HOPPER)
    op.arguments(0)
    waits = op.require("wait", "launch_dependents") == "wait"
    return "emu::wait_for_previous_kernel();" if waits else "emu::let_next_kernel_start();"


@DEFINITIONS.of("fence", "membar")
def _fence(op: Instruction) -> str:
    op.ignore("sc", "acq_rel", "acquire", "release", "gl")
    op.arguments(0)
    return f"emu::fence({take_scope(op)});"


@DEFINITIONS.of("fence.proxy.async")
def _fence_for_async(op: Instruction) -> str:
    op.needs(HOPPER)
    op.arguments(0)
    return "" if take_space(op, "global", "shared") == "global" else "emu::fence_for_async();"


@DEFINITIONS.of("fence.mbarrier_init.release.cluster")
def _fence_for_mbarriers(op: Instruction) -> str:
    """Here the cluster's barrier that has to follow orders them by itself."""
    op.needs(HOPPER)
    op.arguments(0)
    return ""


def _take_mbarrier(op: Instruction, argument: str) -> str:
    op.needs(80)
    op.require("b64")
    op.ignore("release", "acquire", "relaxed", *SCOPES)
    return pointer(op, argument, take_space(op, "shared"))


@DEFINITIONS.of("mbarrier.init")
def _initialise(op: Instruction) -> str:
    barrier, arrivals = op.arguments(2)
    return f"emu::mbarrier_init({_take_mbarrier(op, barrier)}, {op.read(arrivals, S32)});"


@DEFINITIONS.of("mbarrier.inval")
def _invalidate(op: Instruction) -> str:
    return f"emu::mbarrier_invalidate({_take_mbarrier(op, op.arguments(1)[0])});"


@DEFINITIONS.of("mbarrier.expect_tx")
def _expect(op: Instruction) -> str:
    op.needs(HOPPER)
    barrier, size = op.arguments(2)
    return f"emu::mbarrier_expect({_take_mbarrier(op, barrier)}, {op.read(size, S32)});"


@DEFINITIONS.of("mbarrier.arrive")
def _arrive(op: Instruction) -> str:
    """The last argument counts bytes to expect, or else arrivals. The result names the phase."""
    expects = bool(op.take("expect_tx"))
    state, barrier, count = op.arguments(2 + expects, 3)
    if count and not op.take("noComplete"):
        op.needs(HOPPER)
    count = op.read(count or "1", S32)
    counts = f"{count}, 1" if expects else f"0, {count}"
    return op.write(state, U64, f"emu::mbarrier_arrive({_take_mbarrier(op, barrier)}, {counts})")


@DEFINITIONS.of("cp.async.mbarrier.arrive")
def _arrive_with_copies(op: Instruction) -> str:
    """Unless it says `.noinc`, it raises the count that it then lowers."""
    barrier = _take_mbarrier(op, op.arguments(1)[0])
    arrival = f" emu::mbarrier_arrive({barrier}, 0);" if op.take("noinc") else ""
    return f"emu::mbarrier_take_copies({barrier});{arrival}"


@DEFINITIONS.of("mbarrier.try_wait", "mbarrier.test_wait")
def _test(op: Instruction) -> str:
    """In a loop of the asm's own it simply sleeps. Elsewhere it fails if it comes early."""
    tries = op.name.endswith("try_wait")
    op.needs(HOPPER if tries else 80)
    result, barrier, phase, *_ = op.arguments(3, 3 + tries)
    parity = op.read(phase, U32 if op.take("parity") else U64)
    given = f"{_take_mbarrier(op, barrier)}, {parity} % 2"
    if op.follows_label:
        return f"emu::mbarrier_wait({given}); {op.write(result, PREDICATE, 'true')}"
    return op.write(result, PREDICATE, f"emu::mbarrier_test({given})")
