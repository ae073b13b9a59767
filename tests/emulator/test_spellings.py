"""CUDA as people write it. One source holds every case, and runs on a GPU too."""

import math

import pytest
import torch

import llmspeed_lab as lab
from tests.emulator.many_kernels import Kernels

PRELUDE = r"""
#define SMEM __shared__
#define LAUNCH(kernel, threads, ...) \
  kernel<<<1, threads>>>(__VA_ARGS__)
#define REVERSED(s) (s[t] = t, __syncthreads(), s[3 - t])
#ifdef __CUDACC__
#define BOTH __host__ __device__
#endif
template <int N> __global__ void fill(int* x) { x[threadIdx.x] = N; }
namespace inner { template <class T> __global__ void fill(T* x, T v) { x[threadIdx.x] = v; } }
struct Owner {
  int* memory;
  Owner(int* memory) : memory(memory) {}
  Owner(const Owner&) = delete;
  operator int*() const { return memory; }
};
struct Pair { int a, b; };
__global__ void optional(int* x, int* none, Pair p, int more = 4) { *x = !none + p.b + more; }

__shared__ int outer[4];
namespace apart { __shared__ int outer[4]; }
extern __shared__ int outer_dynamic[];
__device__ int read_outer(int at) { return outer[at]; }
__device__ int hidden(const int* outer) { return outer[0]; }

__device__ bool is_odd(int n);
__device__ __noinline__ bool is_even(int n) { return n == 0 || is_odd(n - 1); }
__device__ bool is_odd(int n) { return n != 0 && is_even(n - 1); }
inline constexpr int warpSize = 32;
template <class T> struct Half { static const T VALUE = T(0.5); };
struct Lap {
  __device__ bool is_void() const { return time < 0; }
  float time;
};
template <class T> __device__ bool is_past(T time) { return time < 0; }
template <class T> __device__ bool is_late(T lap) { return lap.time < 0; }
struct Walker {
  __device__ int down(int n) { return n ? up(n - 1) : 0; }
  __device__ int up(int n) { return 1 + down(n); }
};

BOTH int side() {
#ifdef __CUDA_ARCH__
  return 1;
#else
  return 2;
#endif
}
#ifndef __CUDA_ARCH__
static int only_for_the_host() { return 3; }
#endif
int host_side() {
#if __CUDA_ARCH__ >= 500
  return 0;
#else
  return 10 * side() + only_for_the_host();
#endif
}

int min(int a, int b);
int on_host(int x) { return x; }
int host_table[4];
const int LIMIT = 5;
constexpr int twice(int x) { return 2 * x; }
float doubled(float x) { return 2 * x; }
__device__ int doubled(int x) { return 2 * x; }
template <class T> __device__ int never_used(T) { return on_host(1); }
__device__ void set(int& x) { x = 7; }
"""
REVERSED = [3, 2, 1, 0]
CASES = {
    "type_first": ("1, 4", "int __shared__ s[4]; x[t] = REVERSED(s);", REVERSED),
    "by_macro": ("1, 4", "SMEM volatile int s[4], other; x[t] = REVERSED(s);", REVERSED),
    "aligned": ("1, 4", "alignas(16) static __shared__ int s[4]; x[t] = REVERSED(s);", REVERSED),
    "no_name": (
        "1, 4",
        "__shared__ union { int s[4]; char c; } u; x[t] = REVERSED(u.s);",
        REVERSED,
    ),
    "rows": ("1, 4, 32", "extern __shared__ int s[][4]; x[t] = REVERSED(s[1]);", REVERSED),
    "address": ("1, 4, 16", "extern __shared__ char c[]; x[t] = REVERSED(((int*)&c));", REVERSED),
    "lambda": ("1, 4", "__shared__ int s[4]; x[t] = [=] { return REVERSED(s); }();", REVERSED),
    "at_file_scope": (
        "2, 2",
        """outer[t] = i, apart::outer[t] = 10; __syncthreads();
        x[i] = read_outer(1 - t) + hidden(apart::outer);""",
        [11, 10, 13, 12],
    ),
    "dynamic": ("1, 4, 16", "x[t] = REVERSED(reinterpret_cast<float*>(outer_dynamic));", REVERSED),
    "shift": ("(void)KERNEL; fill<(64>>1)><<<1, (4>>1)>>>(x)", "", [32, 32, 0]),
    "spaced": ("(void)KERNEL; fill<3> << <1, 2 >> > (x)", "", [3, 3, 0]),
    "in_macro": ("(void)KERNEL; LAUNCH(::inner::fill, 2, x, 5)", "", [5, 5, 0]),
    "pointer": ("void (*k[])(int*) = {KERNEL}; if (x) (*k[0])<<<1, 1>>>(x)", "*x = 1;", [1]),
    "literals": ("(void)KERNEL; optional<<<1, 1>>>(x, NULL, {1, 2})", "", [7]),
    "converted": ("Owner owner(x); KERNEL<<<1, 1>>>(owner)", "*x = 1;", [1]),
    "no_comma": ("1, 1", 'asm("add.s32 %0, %1, %2;" : "=r"(*x) : "r"(2) "r"(3));', [5]),
    "named_time": ("1, 1", "*x = Lap{-1}.is_void() + is_past(1.0f) + is_late(Lap{-2});", [2]),
    "constants": ("1, 1", "*x = warpSize * Half<float>::VALUE;", [16]),
    "returned_struct": (
        "1, 1",
        """__shared__ Pair s[1]; int n = 0;
        auto get = [&](int a) mutable noexcept -> Pair { return {a, ++n}; };
        s[0] = get(5); *x = s[0].a + s[0].b;""",
        [6],
    ),
    "recursive_lambda": (
        "1, 1",
        """auto sum = [](auto again, int n) -> int { return n ? n + again(again, n - 1) : 0; };
        int (*one)() = [] { return 1; };
        auto [one_, two] = Pair{1, 2}; int** heap = new int*[2]{x, x}; *x = 4;
        *x = sum(sum, 3) + one() + []<class T>(T v) { return v; }(two) + *heap[1];
        delete[] heap;""",
        [13],
    ),
    "recursion": ("1, 3", "x[t] = is_even(t) + 2 * Walker().down(t);", [1, 2, 5]),
    "sides": ("KERNEL<<<1, 1>>>(x); fill<0><<<1, 1>>>(x + host_side())", "*x = side();", [1]),
    "host": ("(void)KERNEL; inner::fill<<<1, 1>>>(x, host_side())", "", [23]),
    "allowed": ("1, 1", "*x = sizeof(host_table) + twice(LIMIT) + doubled(min(1, 2));", [28]),
    "written": ("1, 1", "int a, c[2], *p; set(a), p = c, *p = 1; *x = a + c[0];", [8]),
    "broadcast": ("1, 32", "int w; if (t == 0) w = 4; x[t] = __shfl_sync(~0u, w, 0);", [4] * 32),
}
KERNELS = Kernels(PRELUDE, **{name: case[:2] for name, case in CASES.items()})


@pytest.mark.parametrize("name", CASES)
def test_it_runs(name, device):
    expected = CASES[name][2]
    assert KERNELS.run(name, device=device)[: len(expected)] == expected


def test_a_header_is_the_one_beside_the_source_wherever_it_is_first_named(
    tmp_path, monkeypatch, device
):
    project = tmp_path / "a project"
    project.mkdir()
    monkeypatch.chdir(tmp_path)
    (tmp_path / "cfg.h").write_text("#define VALUE 1")
    (project / "cfg.h").write_text('#pragma once\n#include "cfg.h"\n#define VALUE 20')
    (project / "add.inc").write_text("++*x;")
    (project / "k.cu").write_text(
        """#if 0
        #include "cfg.h"
        #include "missing.h"
        #elif __has_include("cfg.h")
        #include "cfg.h"
        #endif
        #define ADD "add.inc"
        __global__ void kernel(int* x) {
          *x = VALUE;
        #include "add.inc"
        #include ADD
        }
        extern "C" void run(int* x) { kernel<<<1, 1>>>(x); }"""
    )
    x = torch.zeros(1, dtype=torch.int32, device=device)
    lab.compile_kernel(project.relative_to(tmp_path) / "k.cu").run(x)
    assert x.item() == 22


def test_host_code_still_has_the_special_functions_of_cmath():
    """The prelude edits their declarations."""
    module = lab.compile_kernel("""
        #include <cmath>
        extern "C" float zeta() { return std::riemann_zetaf(2) + std::betal(1, 2); }
    """)
    assert module.zeta() == pytest.approx(math.pi**2 / 6 + 0.5)
