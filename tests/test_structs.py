"""A launcher's struct, as Python packs it and as its source declares it."""

import ctypes

import pytest
import torch

import llmspeed_lab as lab
from llmspeed_lab.core.stage import CUDA_DIRECTORY
from llmspeed_lab.jit.kernel import kernel_for
from llmspeed_lab.jit.resources import compile_resources
from llmspeed_lab.jit.structs import FLOAT, INT, INT64, POINTER, Struct, array_of, pointer_to
from llmspeed_lab.jit.target import STANDARD_EMULATOR, Target

SPAN = Struct("Span", start=INT64, length=INT)  # which ends in padding
PARAMS = Struct(
    "Params", first=INT, span=SPAN, scale=FLOAT, out=pointer_to(FLOAT), terms=array_of(INT, 3)
)
SOURCE = f"""#include "{CUDA_DIRECTORY}/common/launch.cuh"
struct Span {{ int64_t start; int length; }};
struct Params {{ int first; Span span; float scale; float* out; int terms[3]; }};
__global__ void nothing() {{}}
EXPORT int launch(const Params* p, cudaStream_t stream) {{ return 0; }}
"""
MISMATCHES = {
    "a field before": ("{ int first;", "{ int window, first;", "Params::first, an int, at byte 0"),
    "swapped": ("int64_t start; int length;", "int length; int64_t start;", "span.start, an int64"),
    "missing": ("float scale;", "", "Params::scale, a float, at byte 24"),
    "another kind": ("float scale", "int scale", "Params::scale, a float"),
    "another size": ("int length", "int64_t length", "Params::span.length, an int, at byte 16"),
    "another pointee": ("float* out", "double* out", "Params::out, a pointer to a float"),
    "a shorter array": ("terms[3]", "terms[2]", "Params::terms, an array of 3"),
    "in the padding": ("int length;", "int length, step;", "no fields in Span but start, length"),
    "no struct": ("Params", "Other", "define or include struct Params"),
    "no launcher": ("int launch", "int start", r"define EXPORT int launch\(const Params\* p"),
    "another argument": ("const Params* p", "const Span* p", "define EXPORT int launch"),
}
COMPILERS = {
    "host": (STANDARD_EMULATOR, lambda kernel: kernel.build()),
    "nvcc": (Target(torch.device("cuda", 0), 86, multiprocessors=1), compile_resources),
}


@pytest.fixture(params=["host", pytest.param("nvcc", marks=pytest.mark.slow)])
def build(request, tmp_path):
    if request.param == "nvcc":
        request.getfixturevalue("nvcc")
    target, compile_it = COMPILERS[request.param]

    def build(text):
        (tmp_path / "test.cu").write_text(text)
        compile_it(kernel_for("test", tmp_path / "test.cu", {}, target, params=PARAMS))

    return build


def test_values_lie_where_c_puts_them():
    class Span(ctypes.Structure):
        _fields_ = (("start", ctypes.c_int64), ("length", ctypes.c_int))

    class Params(ctypes.Structure):
        _fields_ = (
            *(("first", ctypes.c_int), ("span", Span), ("scale", ctypes.c_float)),
            *(("out", ctypes.c_void_p), ("terms", ctypes.c_int * 3)),
        )

    terms = (ctypes.c_int * 2)(7, 8)
    expected = Params(1, Span(-2, 3), 0.5, 2**40, (7, 8, 0))
    assert PARAMS.pack(1, -2, 3, 0.5, 2**40, bytes(terms)) == bytes(expected)
    assert len(Struct("Narrow", a=INT, inner=Struct("Inner", b=FLOAT)).pack(1, 2)) == 8
    assert len(Struct("Wide", a=POINTER, b=INT).pack(1, 2)) == 16


def test_the_same_struct_builds_whatever_else_the_source_does(build):
    respelt = SOURCE.replace("int64_t start", "const long long start")
    build(f"{respelt}template <int N> void launch() {{}}\n#define scale 2\n#define p ?")


@pytest.mark.slow
@pytest.mark.parametrize("mismatch", MISMATCHES)
def test_another_struct_is_a_build_error_that_names_the_difference(build, mismatch):
    old, new, difference = MISMATCHES[mismatch]
    with pytest.raises(lab.BuildError, match=f"{difference}.*run %cuda_copy again"):
        build(SOURCE.replace(old, new))


def test_another_error_is_not_taken_for_a_mismatch(build):
    with pytest.raises(lab.BuildError, match=r"expected .{1,3}}"):
        build(SOURCE.replace("return 0; }", "return 0;"))


def test_an_old_copy_of_a_stage_is_refused():
    stage = lab.stage("kv_cache/fp8")
    old = stage.source.read_text().replace("  int quantizes,", "  int window, quantizes,", 1)
    with pytest.raises(lab.BuildError, match="CacheParams::quantizes, an int, at byte 184"):
        lab.compile_kernel(old, like=stage)
