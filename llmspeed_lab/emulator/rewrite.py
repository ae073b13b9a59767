"""Turns the pieces of CUDA that are not C++ into C++, keeping every line's number.

The text is a reader's, so the time has to stay in proportion to its length. Hence a pattern takes
what is never closed too, or gives up where the next of its kind begins.
"""

import re
import sys
from bisect import bisect_left
from collections import defaultdict
from pathlib import Path

_NOT_CODE = re.compile(
    r"""
      //[^\n]* | /\*.*?(?:\*/|\Z) | (?<!\w)'(?:\\.|[^'\\\n])'
    | "(?:\\.|[^"\\\n])*+ (?:"|(?P<unclosed>))
    """,
    re.DOTALL | re.VERBOSE,
)
_SYNTAX = re.compile(
    r"""
      (?P<kernel>(?<![\w:])[\w:]++ (?:\s*+<[^;{}<>]*+(?:<[^;{}<>]*+>[^;{}<>]*+)*+>)?) [\s\\]*+
      <<< (?P<configuration>(?:(?!<<<)[^;])*?) >>> (?=[\s\\]*+\()
    | (?P<qualifiers>(?:\b(?:extern|static|volatile|__device__)\s++){0,4})
      \b__shared__ \s+ (?P<declaration>[^;]+)
    | (?P<assembly>\b(?:asm|__asm__)\b (?:\s++(?:volatile|__volatile__))?) (?=\s*+\(\s*+"\s++")
    | (?P<device>\b__device__\b)
    | (?P<head>\b__global__\b (?:(?!__global__)[^;{}])*+) \{
    """,
    re.VERBOSE,
)
_DYNAMIC_ARRAY = re.compile(r"(?P<type>.+?)\b(?P<name>\w+)\s*\[\s*\]\s*", re.DOTALL)
_ALIGNMENT = re.compile(r"\b(?:__align__|alignas)\s*\((?:[^()]|\([^()]*\))*\)")
_BRACKETED = re.compile(r"\[[^][]*+\]|\([^()]*+\)|<[^<>]*+>")
_MOST_NESTED_BRACKETS = 16
_LONGEST_NAME = 100  # of a block's struct, which is repeated for each of its variables
_SCOPE = re.compile(r'(?P<outer>\bnamespace\b[\w:\s]*+|\bextern\s*+"\s*+"\s*+)\{?|[{}]')
_DIRECTIVE = re.compile(r"^[^\S\n]*+#(?:\\\n|.)*+", re.MULTILINE)
_NAME = r"\b(?P<name>operator[^\w(]*+(?=\()|\w++)\s*+"
_NAME_OR_STOP = re.compile(rf"{_NAME}\(|[;{{}}()=]")
_CALL = re.compile(rf"{_NAME}[(<]")


def code_only(cuda: str) -> str:
    """The same text, with comments and the insides of literals blanked out."""

    def blank(match: re.Match[str]) -> str:
        if match["unclosed"] is not None:
            return match[0]
        spaces = re.sub(r"[^\n]", " ", match[0])
        return f'"{spaces[2:]}"' if match[0].startswith('"') else spaces

    return _NOT_CODE.sub(blank, cuda)


def to_cpp(cuda: str) -> str:
    """Rewrite launches and shared memory, and name what the emulator lacks."""
    code, pieces, position = code_only(cuda), [], 0
    outline = _Outline(code)
    for match in _SYNTAX.finditer(code):
        original = cuda[match.start() : match.end()]
        newline = " \\\n" if "\\\n" in original else "\n"  # inside a macro
        cpp = " ".join(_translate(match, outline).replace("\\\n", " ").split())
        pieces += [cuda[position : match.start()], cpp, newline * original.count("\n")]
        position = match.end()
    return "".join(pieces) + cuda[position:]


class _Outline:
    """Where the scopes, names and calls of some code are. Each is found once, and looked up."""

    def __init__(self, code: str) -> None:
        self._code = code
        self._directive_edges = [at for each in _DIRECTIVE.finditer(code) for at in each.span()]
        self._names_and_stops = [
            (each.start(), each["name"]) for each in _NAME_OR_STOP.finditer(code)
        ]
        self._openings = [each.start() for each in re.finditer(r"[{;]", code)]
        self._calls: dict[str, list[int]] = defaultdict(list)
        for call in _CALL.finditer(code):
            self._calls[call["name"]].append(call.start())

        self._closings: dict[int, int] = {}
        self._function_edges: list[int] = []  # where each outermost function starts, and ends
        opened: list[int] = []
        for scope in _SCOPE.finditer(code):
            at, in_function = scope.end() - 1, len(self._function_edges) % 2
            if code[at] == "{":
                opened.append(at)
                if not in_function and not scope["outer"]:
                    self._function_edges.append(at)
            elif code[at] == "}" and opened:
                self._closings[opened[-1]] = at
                if in_function and opened[-1] == self._function_edges[-1]:
                    self._function_edges.append(at)
                opened.pop()

    def is_in_function(self, position: int) -> bool:
        """Inside any braces but those of a namespace or of `extern "C"`; or in a macro."""
        spans = (self._function_edges, self._directive_edges)
        return any(bisect_left(edges, position) % 2 for edges in spans)

    def function_after(self, position: int) -> str | None:
        """The name that the declaration there gives to a function, if it is of one."""
        following = bisect_left(self._names_and_stops, (position,))
        if following == len(self._names_and_stops):
            return None
        return self._names_and_stops[following][1]

    def calls_itself(self, name: str, position: int) -> bool:
        """Also true of a declaration with no body, which is how mutual recursion begins."""
        following = bisect_left(self._openings, position)
        if following == len(self._openings) or self._code[self._openings[following]] == ";":
            return True
        start, calls = self._openings[following], self._calls[name]
        return bisect_left(calls, start) < bisect_left(calls, self._closings.get(start, start))


def _translate(match: re.Match[str], outline: _Outline) -> str:
    if match["kernel"]:
        call = f"[=](auto... arguments_) {{ {match['kernel']}(arguments_...); }}"
        return f"emu::launch({call}, {match['configuration']})"
    if match["head"]:
        parameters = re.findall(r"\((?:[^()]|\([^()]*+\))*+\)", match["head"])[-1:] or ["()"]
        kernel = "static emu::Kernel emu_kernel_{emu::launch_bounds(), dim3(0)};"
        signature = re.sub(r"=[^,)]*", "", parameters[0])
        return f"{match[0]} {kernel} if (emu::introduce<void{signature}>(emu_kernel_)) return;"
    if match["assembly"]:
        return f"{_lacks('inline PTX; common/ptx.cuh has the instructions that it knows')}; asm"
    if match["device"]:
        if (function := outline.function_after(match.end())) is None:
            return match["device"]
        # g++ does not show the tracer a struct that is passed by value, unless the call is inlined.
        return "" if outline.calls_itself(function, match.end()) else "EMU_ALWAYS_INLINE"
    declaration = "volatile " * ("volatile" in match["qualifiers"]) + match["declaration"]
    in_function = outline.is_in_function(match.start())
    if array := _DYNAMIC_ARRAY.fullmatch(_ALIGNMENT.sub("", declaration)):
        if not in_function:
            return f"constexpr emu::DynamicShared<{array['type']}> {array['name']}"
        return f"auto* const {array['name']} = static_cast<{array['type']}*>(emu::dynamic_shared())"
    if not in_function:
        return _lacks("__shared__ variables outside a function")
    return _block_variables(match["declaration"], "volatile" in match["qualifiers"])


def _lacks(construct: str) -> str:
    return f'static_assert(false, "the emulator lacks {construct}")'


def _block_variables(declaration: str, volatile: bool) -> str:
    """`float a[4], b` becomes a struct of the block's, and a reference to each member."""
    declarators = declaration
    for _ in range(_MOST_NESTED_BRACKETS):
        declarators = _BRACKETED.sub(" ", declarators)
    names = [(re.findall(r"\w+", each) or ["_"])[-1] for each in declarators.split(",")]
    struct = f"Shared_{names[0][:_LONGEST_NAME]}_"
    owner = f"emu::shared_variables<{'volatile ' * volatile}{struct}>()"
    references = "; ".join(f"auto& {name} = {owner}.{name}" for name in names)
    return f"struct {struct} {{ {declaration}; }}; {references}"


if __name__ == "__main__":  # for exercises/building.py, which has to be able to stop it
    cuda_file, cpp_file = map(Path, sys.argv[1:])
    cpp_file.write_text(to_cpp(cuda_file.read_text("utf-8")), "utf-8")
