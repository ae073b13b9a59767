"""Copies that run in the background: `cp.async`, `st.async`, and TMA's `cp.async.bulk`."""

from llmspeed_lab.emulator.ptx.instruction import HOPPER, Definitions, Instruction
from llmspeed_lab.emulator.ptx.memory import PREFETCH_SIZES, pointer, take_policy, take_space
from llmspeed_lab.emulator.ptx.registers import PREDICATE, S32, U16, U32
from llmspeed_lab.emulator.ptx.syntax import UntranslatableError, elements_of, inside_brackets

DEFINITIONS = Definitions()
_DIMENSIONS = ("1d", "2d", "3d", "4d", "5d")


@DEFINITIONS.of("cp.async")
def _copy(op: Instruction) -> str:
    """A fourth argument says how many of the bytes to read, or as a predicate, to read none."""
    op.needs(80)
    op.ignore(*PREFETCH_SIZES)
    level, space = op.require("ca", "cg"), op.require("shared", "shared::cta")
    op.require("global")
    policy = take_policy(op)
    to, source, size, fourth, *fifth = op.arguments(3 + policy, 4 + policy)
    size = read = op.constant(size)
    if fourth and all(fifth):
        ignores = op.registers.is_predicate(fourth)
        read = f"{op.read(fourth, PREDICATE)} ? 0 : {size}" if ignores else op.read(fourth, S32)
    sizes = (16,) if level == "cg" else (4, 8, 16)
    holds = " || ".join(f"{size} == {each}" for each in sizes)
    complaint = f"cp.async.{level} copies {' or '.join(map(str, sizes))} bytes"
    call = f"emu::cp_async({pointer(op, to, space)}, {pointer(op, source, '')}, {size}, {read});"
    return f'static_assert({holds}, "{complaint}"); {call}'


@DEFINITIONS.of("cp.async.commit_group", "cp.async.wait_group", "cp.async.wait_all")
def _order_copies(op: Instruction) -> str:
    op.needs(80)
    if op.name.endswith("wait_group"):
        return f"emu::cp_async_wait({op.constant(op.arguments(1)[0])});"
    op.arguments(0)
    return "emu::cp_async_commit();" + " emu::cp_async_wait(0);" * op.name.endswith("wait_all")


@DEFINITIONS.of("st.async")
def _store_in_cluster(op: Instruction) -> str:
    op.needs(HOPPER)
    op.ignore("weak")
    op.require("mbarrier::complete_tx::bytes")
    space = op.require("shared::cluster")
    kind = op.take_type("b32", "u32", "s32", "f32", "b64", "u64", "s64", "f64")
    to, source, barrier = op.arguments(3)
    values = [
        op.read(each, kind) for each in elements_of(source, int(op.take("v2", "v4")[1:] or 1))
    ]
    arguments = f"{pointer(op, to, space)}, data_, sizeof data_, {pointer(op, barrier, space)}"
    return f"const {kind.cpp} data_[] = {{{', '.join(values)}}}; emu::store_async({arguments});"


@DEFINITIONS.of("cp.async.bulk", "cp.async.bulk.tensor")
def _copy_in_bulk(op: Instruction) -> str:
    """A box of a tensor, or else a run of bytes, whose length then follows the two addresses."""
    op.needs(HOPPER)
    is_box, stores = op.name.endswith("tensor"), bool(op.take("bulk_group"))
    order = [each.split("::")[0] for each in op.modifiers if each.startswith(("global", "shared"))]
    if order != (["global", "shared"] if stores else ["shared", "global"]):
        raise op.lacking()
    op.require("global")
    space = take_space(op, "shared")
    multicasts = not stores and bool(op.take("multicast::cluster"))
    to, source, *rest = op.arguments(2 + (not is_box) + (not stores) + multicasts + take_policy(op))
    in_shared, in_global = (source, to) if stores else (to, source)
    if is_box:
        part = ", ".join(_box(op, in_global))
    else:
        part = f"emu::run_of_bytes({pointer(op, in_global, 'global')}, {op.read(rest.pop(0), U32)})"
        part += ", {}"
    if stores:
        return f"emu::tma_store({part}, {pointer(op, in_shared, space)});"
    op.require("mbarrier::complete_tx::bytes")
    blocks = op.read(rest[1], U16) if multicasts else "1 << emu::cluster_rank()"
    barrier = pointer(op, rest[0], space)
    return f"emu::tma_load({pointer(op, in_shared, space)}, {part}, {barrier}, {blocks});"


def _box(op: Instruction, argument: str) -> tuple[str, str]:
    """The map and the corner of `[map, {x, y}]`."""
    op.ignore("tile")
    dimensions = int(op.require(*_DIMENSIONS)[0])
    address, *corner = inside_brackets(argument)
    if len(corner) != 1:
        raise UntranslatableError(f"`{argument}` has to be a tensor map and its coordinates")
    coordinates = ", ".join(op.read(each, S32) for each in elements_of(corner[0], dimensions))
    return f"emu::tensor_map({op.registers.address(address)}, {dimensions})", f"{{{coordinates}}}"


@DEFINITIONS.of("cp.reduce.async.bulk")
def _add_in_bulk(op: Instruction) -> str:
    """Of the reductions, only the sum of a run of FP32 values into global memory."""
    op.needs(HOPPER)
    for modifier in ("global", "shared::cta", "bulk_group", "add", "f32"):
        op.require(modifier)
    to, source, size, *_ = op.arguments(3 + take_policy(op))
    run = f"emu::run_of_bytes({pointer(op, to, 'global')}, {op.read(size, U32)})"
    return f"emu::tma_store({run}, {{}}, {pointer(op, source, 'shared')}, true);"


@DEFINITIONS.of("cp.async.bulk.prefetch")
def _prefetch_in_bulk(op: Instruction) -> str:
    """There is no L2 to fill, but the hardware has its rules."""
    op.needs(HOPPER)
    op.require("L2")
    op.require("global")
    if op.take("tensor"):
        return f"{_box(op, op.arguments(1 + take_policy(op))[0])[0]};"
    start, size, *_ = op.arguments(2 + take_policy(op))
    return f"emu::run_of_bytes({pointer(op, start, 'global')}, {op.read(size, U32)});"


@DEFINITIONS.of("cp.async.bulk.commit_group", "cp.async.bulk.wait_group")
def _order_stores(op: Instruction) -> str:
    op.needs(HOPPER)
    if op.name.endswith("commit_group"):
        op.arguments(0)
        return "emu::tma_store_commit();"
    op.ignore("read")
    return f"emu::tma_store_wait({op.constant(op.arguments(1)[0])});"
