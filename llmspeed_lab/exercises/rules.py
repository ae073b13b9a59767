"""What an answer's text may not hold, since it would make the compiler read other files, or hide
code from the tracer.

Comments and strings are not exempt: a lexer that differed from the compiler's would be a way round.
"""

import re
from pathlib import Path

from llmspeed_lab.core.stage import CUDA_DIRECTORY
from llmspeed_lab.emulator.frontend.unit import LINE_MARKER
from llmspeed_lab.exercises.verdict import NotYet

MAX_CHARACTERS = 30_000  # the text is read in the grader's own process, with no time limit
LAUNCHERS_HEADER = CUDA_DIRECTORY / "common" / "launchers.cuh"

_C_LIBRARY = """assert complex ctype errno fenv float inttypes iso646 limits locale math setjmp
    signal stdalign stdarg stdbool stddef stdint stdio stdlib string tgmath time uchar wchar
    wctype"""
_CPP_LIBRARY = """algorithm any array atomic barrier bit bitset charconv chrono codecvt compare
    complex concepts condition_variable coroutine deque exception execution filesystem format
    forward_list fstream functional future initializer_list iomanip ios iosfwd iostream istream
    iterator latch limits list locale map memory memory_resource mutex new numbers numeric optional
    ostream queue random ranges ratio regex scoped_allocator semaphore set shared_mutex
    source_location span sstream stack stdexcept stop_token streambuf string string_view syncstream
    system_error thread tuple type_traits typeindex typeinfo unordered_map unordered_set utility
    valarray variant vector version"""
_CUDA_LIBRARY = """cuda.h cuda_bf16.h cuda_fp16.h cuda_pipeline.h cuda_runtime.h
    device_launch_parameters.h mma.h cooperative_groups.h cooperative_groups/memcpy_async.h
    cooperative_groups/reduce.h cooperative_groups/scan.h cuda/atomic cuda/barrier cuda/pipeline
    """
STANDARD_HEADERS = frozenset(
    [form.format(name) for name in _C_LIBRARY.split() for form in ("{}.h", "c{}")]
    + _CPP_LIBRARY.split()
    + _CUDA_LIBRARY.split()
)

_CONTINUATION = re.compile(r"\\[^!-~\n]*\n")
# Whatever a compiler may take for space, and a word that the front end deletes.
_BLANK = r"[^!-~\n]|\\[uU][0-9a-fA-F]+|\\[uN]\{[^}\n]*\}|__device__"
_RISKY_DIRECTIVE = re.compile(
    rf"(?:^|\*/)(?:{_BLANK})*+(?:#|%:)[ \t]*+(?=include|import|embed|line\b|\d|/\*|{_BLANK})", re.M
)
_INCLUDE = re.compile(
    r'^[ \t]*#[ \t]*include[ \t]*(?:<(?P<system>[\w./]+)>|"(?P<own>[\w./]+)")', re.M
)
# The word is also in the messages of translated PTX, where what follows it would be no statement.
_ASSEMBLY = re.compile(
    r'\b_*asm_*\b(?!\s*(?:_*volatile_*\s*)?\(\s*""\s*[:)]|,| (?:constraint|statement|has)\b)'
)
_ATTRIBUTE = re.compile(
    r"""\b_*(?:
      (?:section|alias|weakref|ifunc|symver|fentry_name|fentry_section)_*(?=\s*\()  # into assembly
    | no_sanitize\w* | disable_sanitizer\w* | optimize_*(?=\s*\()  # these hide accesses
    )""",
    re.VERBOSE,
)
# The compiler's preprocessor sees the text once more, so it must find nothing to do.
_DIRECTIVE = re.compile(
    r"^[^!-~\n]*+(?:#|%:)(?![ \t]*pragma[ \t]+(?:unroll|nounroll|once|nv_|pack|(?:end)?region"
    r"|(?:GCC|clang)[ \t]+(?:unroll|ivdep|loop|diagnostic))).*|\b_Pragma\b|\\(?=[^!-~\n]*+\n)",
    re.M,
)


def with_vetted_includes(answer: str) -> str:
    """The same answer, in which no include is left for the working folder to satisfy."""
    if len(answer) > MAX_CHARACTERS:
        raise NotYet(f"the answer has {len(answer):,} characters; the limit is {MAX_CHARACTERS:,}")
    if "\0" in answer:  # the file would be read back as UTF-16, and so as another text
        raise NotYet("the answer holds a null character")
    if "__has_include" in answer:  # the lab would look for the file, and read it
        raise NotYet(_not_a_header("__has_include"))
    lab_headers = {path.relative_to(CUDA_DIRECTORY).as_posix() for path in _lab_headers()}

    def vetted(include: re.Match[str]) -> str:
        name = include["system"] or include["own"]
        if name not in STANDARD_HEADERS and name not in lab_headers:
            raise NotYet(_not_a_header(include[0]))
        return f'#include "{name}"' if name in lab_headers else f"#include <{name}>"

    answer = _INCLUDE.sub(vetted, answer)
    # The lab looks for headers in the text as it is, and the compiler joins continued lines first.
    for text in (answer, _CONTINUATION.sub("", answer)):
        rest = _INCLUDE.sub(";", _INCLUDE.sub(vetted, text))
        if found := _RISKY_DIRECTIVE.search(rest):
            raise NotYet(_not_a_header(rest[found.start() :].partition("\n")[0]))
    return answer


def check_rewritten(text: str) -> None:
    """`text` is the answer as the compiler gets it, so that no macro can hide a word."""
    text = LINE_MARKER.sub("", text)
    if _ASSEMBLY.search(text):  # which the front end leaves only where it is not PTX
        raise NotYet("an answer may not use asm outside its kernels and __device__ functions")
    if found := _ATTRIBUTE.search(text) or _DIRECTIVE.search(text):
        raise NotYet(f"an answer may not use `{found[0].strip()[:80]}`")


def _lab_headers() -> set[Path]:
    return set(CUDA_DIRECTORY.glob("*/*.cuh")) - {LAUNCHERS_HEADER}


def _not_a_header(directive: str) -> str:
    return (
        f"an answer may not use `{directive.strip()[:80]}`. It may include only these, by name: "
        f"C++'s standard headers, the lab's .cuh files, and {', '.join(_CUDA_LIBRARY.split())}"
    )
