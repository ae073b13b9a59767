"""The tokenizer, and the declarations that are read from its tokens."""

import pytest

from llmspeed_lab.emulator.frontend.outline import Outline
from llmspeed_lab.emulator.frontend.tokens import tokenize, words_in


@pytest.mark.parametrize(
    ("text", "tokens"),
    [
        ("a /* b */ c // d \\\n e\nf", ["a", "c", "f"]),
        ("1'000 0x1p-3f .5e+2 '\"' '\\''", ["1'000", "0x1p-3f", ".5e+2", "'\"'", "'\\''"]),
        ('R"x(a)" // b\n)x" u8"\\"" c', ['R"x(a)" // b\n)x"', 'u8"\\""', "c"]),
        ("#define A \\\n  1 /* b\n */ 2\nc", ["#define A \\\n  1 /* b\n */ 2", "c"]),
        ("#error don't\na", ["#error don't", "a"]),
        (
            "k<<<1>>>::a->b<=c",
            ["k", "<<", "<", "1", ">", ">", ">", "::", "a", "->", "b", "<=", "c"],
        ),
    ],
)
def test_tokens(text, tokens):
    assert [token.text for token in tokenize(text)] == tokens


def test_words_are_those_of_code_and_macros():
    assert list(words_in('#define SAY(x) printf("a", #x) // b\nc')) == [
        *("define", "SAY", "x", "printf", "x", "c")
    ]


SOURCE = """
namespace a::b {
template <class T, int N = (4 > 2), typename = void>
static __global__ void __launch_bounds__(N * 32) tiled(const T* __restrict__ x, int y[2], T) {}
}
extern "C" { int first(void) { if (1) { hidden(); } } }
extern "C" std::pair<int, int> second(float (*rows)[4], unsigned long n = f(1, 2));
struct alignas(16) Pair : Base<1> {
 public:
  float x, y;
  __device__ Pair(float x) : x{x}, y(0) {}
  __host__ __device__ bool operator<(const Pair& other) const { return x < other.x; }
  __device__ auto operator()(ns::T) -> int;
} pair;
void Pair::late() {}
typedef struct { int z; } Plain;
enum class Kind : int { one };
void (*pointer)(int);
std::vector<int> sizes(3), more{1};
__constant__ float table[2] = {f(1), 2};
"""


def test_functions_are_found_with_their_signatures():
    functions = {each.qualified_name: each for each in Outline(SOURCE).functions}
    assert list(functions) == [
        *("a::b::tiled", "first", "second"),
        *("Pair::Pair", "Pair::operator<", "Pair::operator()", "Pair::late"),
    ]
    tiled, first, second, *_ = functions.values()
    assert (tiled.is_kernel, tiled.is_extern_c, tiled.result) == (True, False, "void")
    assert tiled.template == (
        ("class", "T", None),
        ("int", "N", "(4 > 2)"),
        ("typename", None, "void"),
    )
    assert [each[:2] for each in tiled.parameters] == [
        *(("const T* __restrict__", "x"), ("int [2]", "y"), ("T", None))
    ]
    assert (first.is_extern_c, first.parameters, first.template) == (True, (), None)
    assert (second.is_extern_c, second.body, second.result) == (True, None, "std::pair<int, int>")
    assert second.parameters == (("float (* )[4]", "rows", None), ("unsigned long", "n", "f(1, 2)"))
    assert [each.is_device for each in functions.values()] == [0, 0, 0, 1, 1, 1, 0]


def test_classes_and_variables_are_found():
    outline = Outline(SOURCE)
    assert [each.name for each in outline.classes] == ["Pair", ""]
    assert [each.qualified_name for each in outline.variables] == ["Pair::x", "z", "sizes", "table"]
