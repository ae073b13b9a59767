"""Turns the pieces of CUDA that are not C++ into C++, keeping every line's number."""

import re
import sys
from pathlib import Path

_NOT_CODE = re.compile(
    r"""//[^\n]*|/\*.*?\*/|"(?:\\.|[^"\\\n])*"|(?<!\w)'(?:\\.|[^'\\\n])'""", re.DOTALL
)
_SYNTAX = re.compile(
    r"""
      (?P<kernel>(?<![\w:])[\w:]+ (?:\s*<[^;{}<>]*(?:<[^;{}<>]*>[^;{}<>]*)*>)?) [\s\\]*
      <<< (?P<configuration>[^;]*?) >>> (?=[\s\\]*\()
    | (?P<qualifiers>(?:\b(?:extern|static|volatile|__device__)\s+)*)
      \b__shared__ \s+ (?P<declaration>[^;]+)
    | (?P<assembly>\b(?:asm|__asm__)\b (?:\s+(?:volatile|__volatile__))?) (?=\s*\(\s*"\s+")
    | (?P<device>\b__device__\b) (?=[^;{}()=]*? (?P<function>\w+|operator\W+?) \s* \()
    """,
    re.VERBOSE,
)
_DYNAMIC_ARRAY = re.compile(r"(?P<type>.+?)\b(?P<name>\w+)\s*\[\s*\]\s*", re.DOTALL)
_ALIGNMENT = re.compile(r"\b(?:__align__|alignas)\s*\((?:[^()]|\([^()]*\))*\)")
_BRACKETED = re.compile(r"\[[^][]*\]|\([^()]*\)|<[^<>]*>")
_SCOPE = re.compile(r'(?P<outer>(?:\bnamespace\b[\w:\s]*|\bextern\s*"\s*"\s*)\{)|[{}]')


def code_only(cuda: str) -> str:
    """The same text, with comments and the insides of literals blanked out."""

    def blank(match: re.Match[str]) -> str:
        spaces = re.sub(r"[^\n]", " ", match[0])
        return f'"{spaces[2:]}"' if match[0].startswith('"') else spaces

    return _NOT_CODE.sub(blank, cuda)


def to_cpp(cuda: str) -> str:
    """Rewrite launches and shared memory, and name what the emulator lacks."""
    code, pieces, position = code_only(cuda), [], 0
    for match in _SYNTAX.finditer(code):
        original = cuda[match.start() : match.end()]
        newline = " \\\n" if "\\\n" in original else "\n"  # inside a macro
        cpp = " ".join(_translate(match, code).replace("\\\n", " ").split())
        pieces += [cuda[position : match.start()], cpp, newline * original.count("\n")]
        position = match.end()
    return "".join(pieces) + cuda[position:]


def _translate(match: re.Match[str], code: str) -> str:
    if match["kernel"]:
        call = f"[=](auto... arguments_) {{ {match['kernel']}(arguments_...); }}"
        return f"emu::launch({call}, {match['configuration']})"
    if match["assembly"]:
        return f"{_lacks('inline PTX; common/ptx.cuh has the instructions that it knows')}; asm"
    if match["device"]:
        # g++ does not show the tracer a struct that is passed by value, unless the call is inlined.
        return "" if _calls_itself(match["function"], code, match.end()) else "EMU_ALWAYS_INLINE"
    declaration = "volatile " * ("volatile" in match["qualifiers"]) + match["declaration"]
    in_function = _is_in_function(code, match.start())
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
    while _BRACKETED.search(declarators):
        declarators = _BRACKETED.sub(" ", declarators)
    names = [(re.findall(r"\w+", each) or ["_"])[-1] for each in declarators.split(",")]
    struct = f"Shared_{names[0]}_"
    owner = f"emu::shared_variables<{'volatile ' * volatile}{struct}>()"
    references = "; ".join(f"auto& {name} = {owner}.{name}" for name in names)
    return f"struct {struct} {{ {declaration}; }}; {references}"


def _is_in_function(code: str, position: int) -> bool:
    """Inside any braces but those of a namespace or of `extern "C"`; or in a macro."""
    scopes: list[bool] = []
    for brace in _SCOPE.finditer(code, 0, position):
        scopes = scopes[:-1] if brace[0] == "}" else [*scopes, not brace["outer"]]
    line = code[:position].replace("\\\n", "").rpartition("\n")[2]
    return any(scopes) or line.lstrip().startswith("#")


def _calls_itself(name: str, code: str, start: int) -> bool:
    """Also true of a declaration with no body, which is how mutual recursion begins."""
    opening = re.compile(r"[{;]").search(code, start)
    if opening is None or opening[0] == ";":
        return True
    depth = 0
    for brace in re.compile(r"[{}]").finditer(code, opening.start()):
        depth += 1 if brace[0] == "{" else -1
        if depth == 0:
            return bool(
                re.search(rf"\b{re.escape(name)}\s*[(<]", code[opening.end() : brace.end()])
            )
    return False


if __name__ == "__main__":  # for exercises/building.py, which has to be able to stop it
    cuda_file, cpp_file = map(Path, sys.argv[1:])
    cpp_file.write_text(to_cpp(cuda_file.read_text("utf-8")), "utf-8")
