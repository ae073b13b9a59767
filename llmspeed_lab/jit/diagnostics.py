"""Turns a compiler's output into one complaint that a reader can act on."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from llmspeed_lab.emulator.symbols import Place
from llmspeed_lab.jit.structs import CHECKS_HEADER, explain_mismatch

# "file:3:1: error: ...", "file(3): error: ...", "nvcc fatal   : ...", and the linker's complaint.
_COMPLAINT = re.compile(
    r"^.*(?:: (?:fatal )?[Ee]rror\b|\b(?:error|fatal) +:|[Uu]ndefined (?:reference|symbol)).*$",
    re.M,
)
_WARNING = re.compile(r"^.*: warning\b.*\n(?:.*: note: .*\n)*", re.M)
_LINKER = re.compile(r"^\S*\bld: |\(\.\w+\S*\+0x\w+\): ")  # its name, and a place in a section
# Its place is of no use, since nvcc deletes that file.
_IN_TEMPORARY_PTX = re.compile(r"ptxas .*\.ptx, line \d+; (?:error|fatal) *: (.*)")
_NINJA = re.compile(r"ninja|FAILED|\[\d+/\d+\]")
_INCLUDED_FROM = re.compile(r"^(?:In file included| +) from .*", re.M)
_PLACE = re.compile(
    r"""(?P<file> (?:/|\binclude/) [^\n]*? \.(?:cuh?|[ch](?:pp)?|cc|in[cl]) | \binclude/[\w/]+ )
    [:(] (?P<line>\d+) (?:\)|:\d+)?""",
    re.VERBOSE,
)
# What the front end has had the compiler say, in the words of g++ and of clang.
_PASSED_ON = re.compile(r"(?:is deprecated|attribute error|'error' attribute): (.*?)(?: \[-W.*)?$")
_ONLY_FOR_INTEGERS = "CUDA has this atomic only for integers: floats have atomicAdd and atomicExch"
# nvcc's complaint, with the note that follows it.
_ATOMIC_ON_FLOATS = re.compile(
    r'.*overloaded function "atomic(?:Min|Max|Sub|Inc|Dec|And|Or|Xor|CAS)".*\n'
    r" *argument types are: \((?:float|double) \*"
)
_MEANINGS = {
    r"device_atomics\.h.*invalid operands": _ONLY_FOR_INTEGERS,
    r"\[-W.*vla[\w-]*\]": "the size of an array in device code has to be a constant",
    r"invalid template-argument-list": (
        "in C++20, a function's name before `<` starts a template's arguments: if a variable was "
        "meant, such as `time`, none of that name is declared here"
    ),
    r"type_of_extern_shared|differ only in their return type": (
        "a name is declared with two types, as an extern __shared__ array is if its type differs "
        "between kernels: declare bytes, and cast them"
    ),
}
_FAILED_CHECK = re.compile(rf"(?:.*/)?{re.escape(CHECKS_HEADER)}[:(](\d+)")
_SHARED_NEEDED = re.compile(r"(?:\bSHARED_BYTES ?= ?|check_shared_bytes<)(\d+)")
_SHARED_LIMIT = re.compile(r"-DMAX_SHARED_BYTES=(\d+)")
_UNKNOWN_NAME = re.compile(
    r"not (?:been )?declared|undeclared|not name|unknown|no template|No such|not found"
)
# The helpers that readers meet in the lessons' excerpts, and then use in cells of their own.
HELPERS = {
    "common/launch.cuh": ("WARP_SIZE", "ALL_LANES", "ceil_div"),
    "common/element.cuh": ("Vector", "vector_at", "to_float", "from_float", "same_bits_as"),
    "common/fragment.cuh": ("Sums", "FragmentA", "FragmentB", "multiply_add"),
    "common/swizzled_tile.cuh": ("CHUNK", "start_copy", "commit_copies", "wait_for_copies"),
    "attention/softmax.cuh": (
        "LOG2_E",
        "max_over_lanes",
        "sum_over_lanes",
        "shift_for",
        "normalizer_for",
    ),
}
# In the words of g++, nvcc and clang, whose quotation marks vary.
_UNDECLARED = re.compile(
    r"error: .(\w+). (?:was not declared|does not name)"
    r"|error: identifier .(\w+). is undefined"
    r"|error: (?:use of undeclared identifier|unknown type name|no template named) .(\w+)"
)
_LACKING = {
    "CUB": r"cub\b",
    "Thrust": r"thrust\b",
    "CUTLASS": r"(?:cutlass|cute)\b",
    "textures": r"tex(?:\dD|Cube|ture\b)|cuda\w*(?:Texture|Array|Channel|ResourceDesc)",
    "surfaces": r"surf\dD|cuda\w*Surface",
    "cuDNN": r"cudnn",
    "cuFFT": r"cufft",
    "cuSPARSE": r"cusparse",
    "NCCL": r"nccl",
}
_CUDA_NAME = re.compile(
    r"""(?<![\w/]) (?: __\w+
    | (?:cuda|atomic|cublas|curand|nvtx) \w* (?:\.h|/[\w/.]+)?
    | cooperative_groups \b [\w/.]* )""",
    re.VERBOSE,
)


class ToolFailed(Exception):
    """With the tool's output."""


def first_error(
    output: str,
    flags: Sequence[str],
    *,
    emulated: bool = False,
    files: Mapping[str, str] | None = None,
) -> str:
    """The first complaint, at the `.cu` line that led to it, with that line underneath.

    `files` are the recipe's, whose checks of the parameter struct say what they ask for.
    """
    found = _COMPLAINT.search(output)
    if found is None:
        lines = output.strip().splitlines()
        return next(
            (line for line in reversed(lines) if not _NINJA.search(line)), lines[-1]
        ).strip()
    complaint = _LINKER.sub("", found[0].strip())
    if shortage := _shared_memory_shortage(complaint, output, flags):
        return shortage
    if files and CHECKS_HEADER in files and (check := _FAILED_CHECK.match(complaint)):
        return explain_mismatch(files[CHECKS_HEADER], int(check[1]))

    if in_ptx := _IN_TEMPORARY_PTX.match(complaint):
        return f"ptxas refuses the PTX: {in_ptx[1]}"

    named = _PLACE.match(complaint)
    if named is None:
        return complaint
    place, message = _place_of(named), complaint[named.end() :].lstrip(": ")
    if advice := _missing_include(message):
        message = advice
    elif _ATOMIC_ON_FLOATS.match(output, found.start()):
        message = f"error: {_ONLY_FOR_INTEGERS}"
    elif emulated:
        message = _for_the_emulator(message, complaint)
    if place.file.suffix != ".cu" and (user := _user_of(place, output, found)):
        place, message = user, f"in {place}: {message}"
    return f"{place}: {message}" + (f"\n  {place.code}" if place.code else "")


def _missing_include(message: str) -> str | None:
    found = _UNDECLARED.match(message)
    name = found and "".join(found.groups(""))
    for header, names in HELPERS.items():
        if name in names:
            return f'error: {name} is not declared. For the lab\'s, add #include "{header}"'
    return None


def _for_the_emulator(message: str, complaint: str) -> str:
    if passed_on := _PASSED_ON.search(message):
        return f"error: {passed_on[1]}"
    for pattern, meaning in _MEANINGS.items():
        if re.search(pattern, complaint):
            return f"error: {meaning}"
    if not _UNKNOWN_NAME.search(message):
        return message
    said = message.partition("; did you mean")[0]
    for library, pattern in _LACKING.items():
        if name := re.search(rf"(?<![\w/])(?:{pattern})[\w/.]*", said):
            return f"the emulator lacks {library} ({name[0]}), so this needs a GPU"
    if name := _CUDA_NAME.search(said):
        return f"the emulator lacks {name[0]}, unless that is misspelt or not included ({message})"
    return message


def _user_of(header: Place, output: str, complaint: re.Match[str]) -> Place | None:
    """A fault inside a header's template comes with the `.cu` line that used it."""
    following = _COMPLAINT.search(output, complaint.end())
    before = _WARNING.split(output[: complaint.start()])[-1]
    context = before + output[complaint.start() : following.start() if following else None]
    if header.file.is_absolute():  # so its own line can be shown, which says more than an #include
        context = _INCLUDED_FROM.sub("", context)
    places = map(_place_of, _PLACE.finditer(context))
    return next((place for place in places if place.file.suffix == ".cu"), None)


def _place_of(match: re.Match[str]) -> Place:
    return Place(Path(match["file"]), int(match["line"]))


def _shared_memory_shortage(complaint: str, output: str, flags: Sequence[str]) -> str | None:
    """The assertion in cuda/common/launch.cuh, with its numbers."""
    needed, limit = _SHARED_NEEDED.search(output), _SHARED_LIMIT.search(" ".join(flags))
    if not needed or not limit or "more shared memory" not in complaint:
        return None
    excess, most = int(needed[1]) - int(limit[1]), int(limit[1])
    return f"these tiles need {excess:,} bytes more shared memory than a block's {most:,}"
