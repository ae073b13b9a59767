"""Loads, stores and atomics, and the addresses that they take."""

from llmspeed_lab.emulator.ptx.floats import elements_in, flushed, packed, values_of
from llmspeed_lab.emulator.ptx.instruction import HOPPER, Definitions, Instruction
from llmspeed_lab.emulator.ptx.integers import BIT_TYPES, INTEGER_TYPES
from llmspeed_lab.emulator.ptx.registers import PREDICATE, U32, U64, Type
from llmspeed_lab.emulator.ptx.syntax import elements_of, inside_brackets

DEFINITIONS = Definitions()

SCOPES = {"cta": "block", "cluster": "cluster", "gpu": "device", "sys": "device"}
PREFETCH_SIZES = ("L2::64B", "L2::128B", "L2::256B")
_EVICTIONS = ("evict_normal", "evict_unchanged", "evict_first", "evict_last")
_L2_PRIORITIES = tuple(f"L2::{each}" for each in _EVICTIONS)
_CACHE_HINTS = (
    *("ca", "cg", "cs", "lu", "cv", "wb", "wt", "nc", "L1::no_allocate"),
    *(f"L1::{each}" for each in _EVICTIONS),
    *PREFETCH_SIZES,
)
_STORED_TYPES = (*BIT_TYPES, *INTEGER_TYPES, "b8", "u8", "s8", "f32", "f64")
_WIDEST_ACCESS = 128  # bits, before sm_100
_POINTERS = {
    "": "(void*)",
    "global": "emu::global_pointer",
    "shared": "emu::shared_pointer",
    "shared::cta": "emu::shared_pointer",
    "shared::cluster": "emu::cluster_pointer",
}
_UPDATES = {
    "add": "old_ + {0}",
    "min": "{0} < old_ ? {0} : old_",
    "max": "{0} > old_ ? {0} : old_",
    "inc": "old_ >= {0} ? 0 : old_ + 1",
    "dec": "old_ == 0 || old_ > {0} ? {0} : old_ - 1",
    "and": "old_ & {0}",
    "or": "old_ | {0}",
    "xor": "old_ ^ {0}",
    "exch": "{0}",
    "cas": "{1}",
}


def take_space(op: Instruction, *kinds: str) -> str:
    """One of the spaces whose names start like this, or "" for a generic address."""
    space = op.take(*(each for each in _POINTERS if each.startswith(kinds)))
    if space == "shared::cluster":
        op.needs(HOPPER)
    return space


def pointer(op: Instruction, argument: str, space: str) -> str:
    """The `void*` for `[address]`."""
    return f"{_POINTERS[space]}({op.registers.address(inside_brackets(argument)[0])})"


def take_scope(op: Instruction) -> str:
    return f"emu::Scope::{SCOPES[op.take(*SCOPES) or 'gpu']}"


def take_policy(op: Instruction) -> int:
    """How many arguments at the end are a policy for L2."""
    if not op.take("L2::cache_hint"):
        return 0
    op.needs(80)
    return 1


def _data_pointer(op: Instruction, argument: str) -> str:
    space = take_space(op, "global", "shared")
    if space == "shared::cluster":
        return f"emu::reach_to({op.registers.address(inside_brackets(argument)[0])})"
    return pointer(op, argument, space)


@DEFINITIONS.of("ld", "ldu", "st")
def _load_or_store(op: Instruction) -> str:
    """One access, of all the elements, which a trace sees as it does those of C++."""
    op.ignore("weak", *_CACHE_HINTS)
    kind, count = op.take_type(*_STORED_TYPES), int(op.take("v2", "v4", "v8")[1:] or 1)
    if count * kind.bits > _WIDEST_ACCESS:
        op.needs(100)
        op.ignore(*_L2_PRIORITIES)
    first, second, *_ = op.arguments(2 + take_policy(op))
    data = "volatile Data_" if op.take("volatile") else "Data_"
    order = op.take("relaxed", "release" if op.name == "st" else "acquire")
    scope = take_scope(op) if order else ""
    vector = f" __attribute__((vector_size({count * kind.bits // 8})))" * (count > 1)
    start = f"typedef {kind.cpp} Data_{vector};"

    if op.name == "st":
        values = [op.read(each, kind, may_be_wider=True) for each in elements_of(second, count)]
        start, to = f"{start} Data_ data_ = {{{', '.join(values)}}};", _data_pointer(op, first)
        if not order:
            return f"{start} *({data}*){to} = data_;"
        fence = f"emu::fence({scope}); " * (order == "release")
        return f"{start} {fence}emu::atomic_store({to}, &data_, sizeof data_);"

    source = _data_pointer(op, second)
    load = (
        f"; emu::atomic_load({source}, &data_, sizeof data_)" if order else f" = *({data}*){source}"
    )
    writes = (
        op.write(each, kind, f"data_[{i}]" if count > 1 else "data_", may_be_wider=True)
        for i, each in enumerate(elements_of(first, count))
    )
    return f"{start} Data_ data_{load}; {' '.join(writes)}"


@DEFINITIONS.of("atom", "red")
def _update(op: Instruction) -> str:
    """`red` returns nothing. A vector is updated element by element."""
    op.ignore("noftz")
    operation, kind = op.require(*_UPDATES), op.take_type()
    count = int(op.take("v2", "v4", "v8")[1:] or 1)
    if count > 1 or kind.name.startswith("bf16"):
        op.needs(HOPPER)
    if "f" in kind.name and operation != "add":
        raise op.lacking()
    operands, returns = 1 + (operation == "cas"), op.name == "atom"
    arguments = op.arguments(returns + 1 + operands + take_policy(op))
    results = elements_of(arguments.pop(0), count) if returns else ["_"] * count
    releases = op.take("relaxed", "acquire", "release", "acq_rel") in ("release", "acq_rel")
    scope = take_scope(op)
    code = [f"const auto at_ = ({kind.cpp}*){_data_pointer(op, arguments[0])};"]
    code += [f"emu::fence({scope});"] * releases
    for i, result in enumerate(results):
        values = [op.read(elements_of(each, count)[i], kind) for each in arguments[1:][:operands]]
        condition = f"if (old_ == {values[0]}) " * (operation == "cas")
        code.append(
            f"{{ {kind.cpp} old_; emu::atomic_read(at_ + {i}, &old_, sizeof old_, {scope}); "
            f"const {kind.cpp} new_ = {_updated(operation, values, kind)}; "
            f"{condition}emu::atomic_write(at_ + {i}, &new_, sizeof new_); "
            f"{op.write(result, kind, 'old_')} }}"
        )
    return " ".join(code)


def _updated(operation: str, values: list[str], kind: Type) -> str:
    if kind.name == "f32":  # global memory's adder knows no subnormals
        flushing = flushed(f"{flushed('old_', kind)} + {flushed(values[0], kind)}", kind)
        return f"emu::is_shared(at_) ? old_ + {values[0]} : {flushing}"
    if "f16" not in kind.name:
        return _UPDATES[operation].format(*values)
    old, more = values_of("old_", kind), values_of(values[0], kind)
    return packed([f"{old[i]} + {more[i]}" for i in range(elements_in(kind))], kind)


@DEFINITIONS.of("cvta")
def _convert_address(op: Instruction) -> str:
    """From a generic address `.to` one in some space, or else back."""
    inward, space, kind = op.take("to"), take_space(op, "global", "shared"), op.take_type("u64")
    result, source = op.arguments(2)
    address = op.registers.address(source)
    if not space or (inward and space == "shared::cluster"):
        raise op.lacking()
    if inward and space != "global":
        return op.write(result, kind, f"emu::shared_offset((void*){address})")
    return op.write(result, kind, f"{_POINTERS[space]}({address})")


@DEFINITIONS.of("isspacep")
def _is_in_space(op: Instruction) -> str:
    test = (
        "__isGlobal" if op.require("global", "shared", "shared::cta") == "global" else "__isShared"
    )
    result, address = op.arguments(2)
    return op.write(result, PREDICATE, f"::{test}((void*){op.read(address, U64)})")


@DEFINITIONS.of("mapa")
def _map_to_block(op: Instruction) -> str:
    op.needs(HOPPER)
    result, source, rank = op.arguments(3)
    address, rank = op.registers.address(source), op.read(rank, U32)
    if op.take("shared::cluster"):
        mapped = f"emu::cluster_address({address}, {rank})"
        return op.write(result, op.take_type("u32", "u64"), mapped)
    return op.write(result, op.take_type("u64"), f"emu::reach_into_block({rank}, (void*){address})")


@DEFINITIONS.of("prefetch", "prefetchu", "applypriority")
def _prefetch(op: Instruction) -> str:
    """There are no caches here, and a prefetch may have any address."""
    if op.take("tensormap"):
        op.needs(HOPPER)
    op.ignore("global", "param", "const", "L1", "L2", *_L2_PRIORITIES)
    address = op.arguments(2 if op.name == "applypriority" else 1)[0]
    return f"(void){op.registers.address(inside_brackets(address)[0])};"


@DEFINITIONS.of("createpolicy")
def _create_policy(op: Instruction) -> str:
    op.needs(80)
    op.require("fractional", "range")
    op.ignore("global", *_L2_PRIORITIES)
    return op.write(op.arguments(1, 4)[0], op.take_type("b64"), "0")
