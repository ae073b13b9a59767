"""The tensor cores' instructions, and those that move their fragments."""

import re

from llmspeed_lab.emulator.ptx.floats import format_of
from llmspeed_lab.emulator.ptx.instruction import HOPPER, Definitions, Instruction, cpp_bool
from llmspeed_lab.emulator.ptx.memory import pointer, take_space
from llmspeed_lab.emulator.ptx.registers import B32, PREDICATE, S32, U32, U64
from llmspeed_lab.emulator.ptx.syntax import UntranslatableError, elements_of

DEFINITIONS = Definitions()

_BITS = {
    "f16": 16,
    "bf16": 16,
    "tf32": 32,
    "e4m3": 8,
    "e5m2": 8,
    "s8": 8,
    "u8": 8,
    "s4": 4,
    "u4": 4,
}
_SUM_TYPES = ("f32", "f16", "s32")
# For the types that a and b may have together: those of the sums, and each shape's first arch.
_MMA_FORMS = {
    ("f16",): (("f32", "f16"), {(16, 8, 8): 75, (16, 8, 16): 80}),
    ("bf16",): (("f32",), {(16, 8, 8): 80, (16, 8, 16): 80}),
    ("tf32",): (("f32",), {(16, 8, 4): 80, (16, 8, 8): 80}),
    ("e4m3", "e5m2"): (("f32", "f16"), {(16, 8, 16): 89, (16, 8, 32): 89}),
    ("s8", "u8"): (("s32",), {(8, 8, 16): 75, (16, 8, 16): 80, (16, 8, 32): 80}),
    ("s4", "u4"): (("s32",), {(8, 8, 32): 75, (16, 8, 32): 80, (16, 8, 64): 80}),
}
_WGMMA_SUMS = {
    "f16": ("f32", "f16"),
    "bf16": ("f32",),
    "tf32": ("f32",),
    "e4m3": ("f32",),
    "s8": ("s32",),
}
_WGMMA_ROWS, _WGMMA_DEPTH_BITS, _WGMMA_MOST_WIDTH = 64, 256, 256
_WARP_BITS = 32 * 32  # one register of each lane


def _take_aligned(op: Instruction) -> None:
    op.require("sync")
    op.require("aligned")


def _take_shape(op: Instruction) -> tuple[int, int, int]:
    for modifier in op.modifiers:
        if shape := re.fullmatch(r"m(\d+)n(\d+)k(\d+)", modifier):
            op.take(modifier)
            return int(shape[1]), int(shape[2]), int(shape[3])
    raise op.lacking()


def _braced(items: list[str]) -> str:
    return f"{{{', '.join(items)}}}"


class _Arrays:
    """Hands lists of registers to the runtime as arrays: where they lie, or else as copies."""

    def __init__(self, op: Instruction) -> None:
        self._op = op
        self._before: list[str] = []
        self._after: list[str] = []

    def of(self, argument: str, count: int, *, written: bool = False) -> str:
        op, name = self._op, f"words{len(self._before)}_"
        elements = elements_of(argument, count)
        is_one_run = len(op.registers.runs(elements)) == 1
        if is_one_run and (in_place := op.registers.in_place(elements, written=written)):
            return in_place
        if written:
            self._before.append(f"uint32_t {name}[{count}];")
            self._after += (op.write(each, B32, f"{name}[{i}]") for i, each in enumerate(elements))
        else:
            words = _braced([op.read(each, B32) for each in elements])
            self._before.append(f"const uint32_t {name}[] = {words};")
        return name

    def around(self, call: str) -> str:
        return " ".join([*self._before, call, *self._after])


@DEFINITIONS.of("ldmatrix", "stmatrix")
def _load_or_store(op: Instruction) -> str:
    _take_aligned(op)
    op.require("m8n8")
    op.require("b16")
    count, space = int(op.require("x1", "x2", "x4")[1]), take_space(op, "shared")
    transposed = cpp_bool(op.take("trans"))
    arrays = _Arrays(op)
    if op.name == "ldmatrix":
        results, row = op.arguments(2)
        words = arrays.of(results, count, written=True)
    else:
        op.needs(HOPPER)
        row, sources = op.arguments(2)
        words = arrays.of(sources, count)
    call = f"emu::{op.name}({pointer(op, row, space)}, {words}, {count}, {transposed});"
    return arrays.around(call)


@DEFINITIONS.of("movmatrix")
def _transpose(op: Instruction) -> str:
    _take_aligned(op)
    for modifier in ("m8n8", "trans", "b16"):
        op.require(modifier)
    result, source = op.arguments(2)
    return op.write(result, U32, f"emu::movmatrix({op.read(source, U32)})")


@DEFINITIONS.of("mma")
def _multiply(op: Instruction) -> str:
    _take_aligned(op)
    rows, columns, depth = shape = _take_shape(op)
    layouts = op.take("row", "col"), op.take("row", "col")
    sums, a, b = op.require(*_SUM_TYPES), op.require(*_BITS), op.require(*_BITS)
    op.require(sums)
    kin = next(types for types in _MMA_FORMS if a in types)
    sum_types, shapes = _MMA_FORMS[kin]
    if layouts != ("row", "col") or b not in kin or sums not in sum_types or shape not in shapes:
        raise op.lacking()
    op.needs(shapes[shape])

    sum_bits = rows * columns * _BITS.get(sums, 32)
    bits = (sum_bits, rows * depth * _BITS[a], depth * columns * _BITS[b], sum_bits)
    arrays = _Arrays(op)
    pointers = [
        arrays.of(argument, size // _WARP_BITS, written=position == 0)
        for position, (argument, size) in enumerate(zip(op.arguments(4), bits, strict=True))
    ]
    saturates = cpp_bool(sums == "s32" and op.take("satfinite"))
    form = _braced([str(rows), str(depth), *map(format_of, (a, b, sums)), saturates])
    return arrays.around(f"emu::mma({form}, {', '.join(pointers)});")


@DEFINITIONS.of("wgmma.mma_async")
def _start_product(op: Instruction) -> str:
    """After the sums, a, b and whether to add, floats have two signs, and 16 bits may transpose."""
    op.needs(HOPPER, exactly=True)
    _take_aligned(op)
    rows, width, depth = _take_shape(op)
    sums, inputs = op.require(*_SUM_TYPES), op.require(*_WGMMA_SUMS)
    op.require(inputs)
    known_shape = (rows, width % 8, depth * _BITS[inputs]) == (_WGMMA_ROWS, 0, _WGMMA_DEPTH_BITS)
    if not known_shape or not 0 < width <= _WGMMA_MOST_WIDTH or sums not in _WGMMA_SUMS[inputs]:
        raise op.lacking()

    in_registers = op.arguments(4, 8)[1].startswith("{")
    signs = 0 if sums == "s32" else 2
    transposes = (1 if in_registers else 2) if _BITS[inputs] == _BITS["f16"] else 0
    results, a, b, adds, *rest = op.arguments(4 + signs + transposes)
    sign = " * ".join(op.read(each, S32) for each in rest[:signs]) or "1"
    *_, a_along_k, b_along_k = "true", "true", *(f"!{op.read(t, S32)}" for t in rest[signs:])
    if in_registers:
        fragment = _braced([op.read(each, U32) for each in elements_of(a, 4)])
        left = f"{{0, true, true, {fragment}}}"
    else:
        left = f"{{{op.read(a, U64)}, {a_along_k}}}"
    if op.registers.is_register(adds) and not op.registers.is_predicate(adds):
        raise UntranslatableError(f"wgmma takes a predicate or a constant for `{adds}`")
    count = width // (4 if sums == "f16" else 2)
    form = _braced([str(width), format_of(inputs), format_of(sums), op.read(adds, PREDICATE), sign])
    lent = _braced([_lend(op, run) for run in op.registers.runs(elements_of(results, count))])
    return f"emu::wgmma({form}, {left}, {{{op.read(b, U64)}, {b_along_k}}}, {lent});"


def _lend(op: Instruction, run: list[str]) -> str:
    """The sums are written after the statement has ended, so a copy would not do."""
    if in_place := op.registers.in_place(run, written=True):
        return f"{{{in_place}, {len(run)}}}"
    raise UntranslatableError(f"the emulator lacks wgmma sums that are not outputs, like {run[0]}")


@DEFINITIONS.of("wgmma.commit_group", "wgmma.wait_group", "wgmma.fence")
def _order_products(op: Instruction) -> str:
    op.needs(HOPPER, exactly=True)
    _take_aligned(op)
    if op.name == "wgmma.wait_group":
        return f"emu::wgmma_wait({op.constant(op.arguments(1)[0])});"
    op.arguments(0)
    # The fence is about registers, which only ptxas can check.
    return "emu::wgmma_commit();" if op.name == "wgmma.commit_group" else ""


@DEFINITIONS.of("setmaxnreg")
def _share_registers(op: Instruction) -> str:
    op.needs(HOPPER, exactly=True)
    _take_aligned(op)
    op.require("inc", "dec")
    op.require("u32")
    count = op.constant(op.arguments(1)[0])
    holds = f"{count} % 8 == 0 && {count} >= 24 && {count} <= 256"
    return f'static_assert({holds}, "setmaxnreg takes a multiple of 8, from 24 to 256");'
