"""Reading a source takes time in proportion to its length, whatever is in it."""

import time

import pytest

from llmspeed_lab.emulator.rewrite import code_only, to_cpp
from llmspeed_lab.own.files import MAX_SOURCE_CHARACTERS
from llmspeed_lab.own.module import _find_launchers

# What a text starts with, and then what it repeats: one run after the other.
TEXTS = {
    "open comments": ("", "/* "),
    "open strings": ('"', '\\"'),
    "open launches": ("", "k<<<"),
    "open templates": ("", "k<a<b> "),
    "qualifiers": ("", "static "),
    "a long name": ("__device__ ", "x"),
    "a long gap": ("__device__ operator", " "),
    "operators": ("__device__ ", "operator+ "),
    "device words": ("", "__device__ "),
    "device words of one function": ("", "__device__ ", "f", "(){}"),
    "nested functions": ("", "__device__ int f(){", "}"),
    "shared variables": ("{", "__shared__ int x;{"),
    "nested brackets": ("{__shared__ int x", "(", ")"),
    "many declarators": ("{__shared__ int ", "x", ",y"),
    "alignments": ("{__shared__ ", "alignas(("),
    "namespaces": ("", "namespace ", "__shared__ int x;"),
    "exports": ("", "EXPORT "),
    "extern blocks": ("", 'extern "C" {'),
}


@pytest.mark.parametrize("kind", TEXTS)
def test_the_longest_source_is_read_quickly(kind):
    start, *runs = TEXTS[kind]
    text = start + "".join(run * (MAX_SOURCE_CHARACTERS // len(runs) // len(run)) for run in runs)
    before = time.process_time()
    to_cpp(text)
    list(_find_launchers(code_only(text)))
    assert time.process_time() - before < 5


@pytest.mark.parametrize(
    ("cuda", "start"),
    [
        ("__device__ int f(int n) { return g(n); }", "EMU_ALWAYS_INLINE int f"),
        ("__device__ int f(int n) { if (n) { return f(n - 1); } }", " int f"),
        ("__device__ int f(int n); int g() {}", " int f"),
        ("__device__ int f() {} int g() { return f(); }", "EMU_ALWAYS_INLINE int f"),
        ("__device__ V& operator+=(V b) { return add(b); }", "EMU_ALWAYS_INLINE V&"),
        ("__device__ int counter = f(1);", "__device__ int counter"),
    ],
)
def test_only_functions_that_cannot_recur_are_inlined(cuda, start):
    assert to_cpp(cuda).startswith(start)


def test_launchers_are_found_in_every_way_that_c_linkage_is_written():
    source = """#define API extern "C"
    API void first(int n) { if (n) { hidden(n); } }
    extern "C" __global__ void kernel() {}
    extern "C" {
    #if 1
    void second(float* x, int y[2]) {}
    #endif
    extern "C" { void third() {} }
    struct S { void method() {} };
    void fourth() {}
    }
    void outside() {}
    """
    found = dict(_find_launchers(code_only(source)))
    assert found == {"first": ["n"], "second": ["x", "y"], "third": [], "fourth": []}
