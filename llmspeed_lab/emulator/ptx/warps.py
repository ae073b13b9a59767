"""What the lanes of a warp exchange: shuffles, votes, matches and reductions."""

from llmspeed_lab.emulator.ptx.instruction import HOPPER, Definitions, Instruction
from llmspeed_lab.emulator.ptx.registers import PREDICATE, S32, U32

DEFINITIONS = Definitions()

# The lane to read from, before it is held to the segment's edge.
_SOURCES = {
    "up": "lane_ - step_",
    "down": "lane_ + step_",
    "bfly": "lane_ ^ step_",
    "idx": "(lane_ & segment_) | (step_ & ~segment_)",
}


def _with_predicate(argument: str) -> tuple[str, str]:
    """The two halves of `d|p`, of which the second may be left out."""
    result, _, predicate = argument.partition("|")
    return result.strip(), predicate.strip() or "_"


@DEFINITIONS.of("shfl")
def _shuffle(op: Instruction) -> str:
    """The fourth argument packs the bits that number a lane's segment, and the segment's edge."""
    op.require("sync")
    mode, kind = op.require(*_SOURCES), op.take_type("b32")
    results, value, step, bounds, mask = op.arguments(5)
    result, predicate = _with_predicate(results)
    lane = f"{op.read(mask, U32)}, {op.read(value, kind)}, inside_ ? source_ : lane_"
    return (
        f"const int lane_ = emu::lane_id(), step_ = {op.read(step, S32)} & 31, "
        f"bounds_ = {op.read(bounds, S32)}, segment_ = bounds_ >> 8 & 31, "
        f"edge_ = (lane_ & segment_) | (bounds_ & 31 & ~segment_), source_ = {_SOURCES[mode]}; "
        f"const bool inside_ = source_ {'>=' if mode == 'up' else '<='} edge_; "
        f"{op.write(result, kind, f'emu::read_lane({lane})')} "
        f"{op.write(predicate, PREDICATE, 'inside_')}"
    )


@DEFINITIONS.of("vote")
def _vote(op: Instruction) -> str:
    op.require("sync")
    mode = op.require("all", "any", "uni", "ballot")
    kind = op.take_type("b32" if mode == "ballot" else "pred")
    result, vote, mask = op.arguments(3)
    call = f"::__{mode}_sync({op.read(mask, U32)}, {op.read(vote, PREDICATE)})"
    return op.write(result, kind, call)


@DEFINITIONS.of("match")
def _match(op: Instruction) -> str:
    op.require("sync")
    mode, kind = op.require("any", "all"), op.take_type("b32", "b64")
    results, value, mask = op.arguments(3)
    result, predicate = _with_predicate(results)
    given = f"{op.read(mask, U32)}, {op.read(value, kind)}"
    if mode == "any":
        return op.write(results, U32, f"::__match_any_sync({given})")
    lanes = op.write(result, U32, f"::__match_all_sync({given}, &alike_)")
    return f"int alike_; {lanes} {op.write(predicate, PREDICATE, 'alike_')}"


@DEFINITIONS.of("redux")
def _reduce(op: Instruction) -> str:
    op.needs(80)
    op.require("sync")
    operation = op.require("add", "min", "max", "and", "or", "xor")
    kind = op.take_type("u32", "s32") if operation in ("add", "min", "max") else op.take_type("b32")
    result, value, mask = op.arguments(3)
    call = f"::__reduce_{operation}_sync({op.read(mask, U32)}, {op.read(value, kind)})"
    return op.write(result, kind, call)


@DEFINITIONS.of("activemask")
def _active_mask(op: Instruction) -> str:
    return op.write(op.arguments(1)[0], op.take_type("b32"), "::__activemask()")


@DEFINITIONS.of("elect")
def _elect(op: Instruction) -> str:
    op.needs(HOPPER)
    op.require("sync")
    results, mask = op.arguments(2)
    result, predicate = _with_predicate(results)
    elected = op.write(predicate, PREDICATE, "emu::lane_id() == leader_")
    leader = f"::__ffs({op.read(mask, U32)}) - 1"
    return f"const int leader_ = {leader}; {op.write(result, U32, 'leader_')} {elected}"
