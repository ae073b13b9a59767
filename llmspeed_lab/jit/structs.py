"""The struct that a launcher takes. One list of fields tells Python how to pack it, and has the
compiler check that the source declares the same.

A mismatch would else be silent: the kernel would take a stride for an address.
"""

import struct
from collections.abc import Iterator
from dataclasses import dataclass

CHECKS_HEADER = "params_checks.h"

# The source is not yet read here, so its macros cannot touch these lines. The template is
# instantiated after it. The comment on each check is what a reader is told if it fails.
_CHECKS = """\
#include <stddef.h>
#include <type_traits>
#include <utility>
struct CUstream_st;
namespace params_checks {{
template <class T, size_t BYTES>
constexpr bool is_int = std::is_integral_v<T> && std::is_signed_v<T> && sizeof(T) == BYTES;
template <class Params>
auto check(Params& p) {{
{checks}
  return std::true_type();
}}
template <class Params>
constexpr bool passed = decltype(check(std::declval<Params&>()))::value;
}}
"""


@dataclass(frozen=True)
class FieldType:
    format: str  # as `struct` spells it
    description: str
    condition: str  # C++ that is true if the type `{0}` is of this kind and size


INT = FieldType("i", "an int", "is_int<{0}, 4>")
INT64 = FieldType("q", "an int64_t", "is_int<{0}, 8>")
FLOAT = FieldType("f", "a float", "std::is_floating_point_v<{0}> && sizeof({0}) == 4")
POINTER = FieldType("P", "a pointer", "std::is_pointer_v<{0}>")


def pointer_to(item: FieldType) -> FieldType:
    condition = f"{POINTER.condition} && {item.condition.format('std::remove_pointer_t<{0}>')}"
    return FieldType("P", f"a pointer to {item.description}", condition)


def array_of(item: FieldType, length: int) -> FieldType:
    """Its value is one `bytes`, which is padded with zeros: far quicker than item by item."""
    items = item.condition.format("std::remove_extent_t<{0}>")
    return FieldType(
        f"0{item.format}{length * struct.calcsize(item.format)}s",
        f"an array of {length}, each {item.description}",
        f"std::extent_v<{{0}}> == {length} && {items}",
    )


class Struct:
    """A C++ struct, with its fields in order. `pack` takes a value for each, depth first."""

    def __init__(self, name: str, /, **fields: "FieldType | Struct") -> None:
        self.name, self.fields = name, fields
        inside = "".join(field.format for field in fields.values())
        # A count of 0 only aligns. A struct starts and ends at a multiple of its widest member.
        widest = max(filter(str.isalpha, inside), key=struct.calcsize)
        self.format: str = f"0{widest}{inside}0{widest}"
        self.pack = struct.Struct(self.format).pack

    def __repr__(self) -> str:
        return f"<Struct {self.name}>"

    def checks(self, launcher: str) -> str:
        """The text of CHECKS_HEADER, for a source whose function `launcher` takes this struct."""
        call = f"{launcher}(&p, std::declval<CUstream_st*>())"
        signature = f"EXPORT int {launcher}(const {self.name}* p, cudaStream_t stream)"
        checks = [
            f"static_assert(sizeof(Params) > 0);  // define or include struct {self.name}",
            *self._field_checks(self.name, (), ""),
            f"static_assert(sizeof({call}) == sizeof(int));  // define {signature}",
        ]
        return _CHECKS.format(checks="\n".join(f"  {check}" for check in checks))

    def checked(self, source: str) -> str:
        instantiation = f"static_assert(params_checks::passed<struct {self.name}>);"
        return f'#include "{CHECKS_HEADER}"\n{source}{instantiation}\n'

    def _field_checks(self, outermost: str, path: tuple[str, ...], before: str) -> Iterator[str]:
        """`path` leads to this struct in the outermost, and `before` is the format up to there."""
        before += self.format[:2]
        for name, field in self.fields.items():
            if isinstance(field, Struct):
                yield from field._field_checks(outermost, (*path, name), before)
            else:
                member = ".".join((*path, name))
                offset = struct.calcsize(before + field.format) - struct.calcsize(field.format)
                is_of_type = field.condition.format(f"decltype(p.{member})")
                yield (
                    f"static_assert({is_of_type} && offsetof(Params, {member}) == {offset});"
                    f"  // have {outermost}::{member}, {field.description}, at byte {offset}"
                )
            before += field.format
        # One more field could lie in the padding, where no offset or size would give it away.
        bindings = ", ".join(f"field_{number}" for number in range(len(self.fields)))
        yield (
            f"{{ [[maybe_unused]] auto& [{bindings}] = {'.'.join(('p', *path))}; }}"
            f"  // have no fields in {self.name} but {', '.join(self.fields)}"
        )


def explain_mismatch(checks: str, line: int) -> str:
    """What to tell the reader whose compiler has complained of that line of the checks."""
    rule = checks.split("\n")[line - 1].partition("  // ")[2]
    return (
        f"the source does not take its parameters as Python packs them: it must {rule}. If it is "
        "a copy of a stage, run %cuda_copy again, and make your changes in the new copy"
    )
