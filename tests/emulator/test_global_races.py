"""Races in global memory are reported with both lines, and what orders threads rightly is not."""

import pytest

from tests.emulator.many_kernels import Kernels

PRELUDE = """#include <cuda_fp16.h>
__device__ int total;
__device__ unsigned tickets;
__device__ bool is_last_block() {
  __shared__ bool last;
  if (threadIdx.x == 0) last = atomicInc(&tickets, gridDim.x - 1) == gridDim.x - 1;
  __syncthreads();
  return last;
}
__device__ void multiply(int* product, int factor) {
  int old = *product, assumed;
  do assumed = old, old = atomicCAS(product, assumed, assumed * factor); while (old != assumed);
}
__device__ void lock(int* mutex) { while (atomicCAS(mutex, 0, 1)) {} }
"""
LAST_BLOCK_ADDS = """
  if (is_last_block() && t == 0) {
    for (int j = 1; j <= gridDim.x * blockDim.x; ++j) x[0] += x[j];  // !
  }"""

# The launch, the body, and the report.
RACES = {
    "lanes_add": ("1, 32", "x[0] += 1;  // !", r"thread \(0, 0, 0\) .* writes .* no barrier"),
    "warps_add": ("1, 64", "if (t % 32 == 0) x[0] += 1;  // !", r"in thread \(32, 0, 0\)"),
    "blocks_add": ("2, 1", "x[0] += 1;  // !", r"block \(0, 0, 0\) writes .* of block \(1, 0, 0\)"),
    "volatile_lanes_add": ("1, 32", "v[0] += 1;  // !", "writes"),
    "volatile_blocks_add": ("2, 1", "v[0] += 1;  // !", "writes .* is written"),
    "device_variable": ("1, 32", "total = t;  // !", "writes .* is written"),
    "device_variable_read": (
        "2, 1",
        "if (b) total = 5;  // !\n if (!b) x[0] = total;  // !",
        "reads .* is written",
    ),
    "shift_in_place": ("1, 32", "int next = x[t + 1];  // !\n x[t] = next;  // !", "reads"),
    "only_a_warp_barrier": (
        "1, 64",
        "x[t] = t;  // !\n __syncwarp();\n if (t >= 32) x[64 + t] = x[t - 32];  // !",
        "no barrier",
    ),
    "barrier_between_blocks": (
        "2, 32",
        "x[i] = 1;  // !\n __syncthreads();\n if (b) x[64 + t] = x[t];  // !",
        r"no __threadfence\(\) and flag",
    ),
    "early_reader_is_kept": (
        "3, 64",
        "int first = x[0];  // !\n __syncthreads();\n if (i == 191) x[0] = first + 1;  // !",
        "reads",
    ),
    "zeroed_by_the_kernel": (
        "2, 32",
        "if (i == 0) x[0] = 0;  // !\n __syncthreads();\n atomicAdd(x, 1);  // !",
        "writes .* is updated",
    ),
    "sum_read_too_soon": (
        "2, 32",
        "atomicAdd(x, 1);  // !\n __syncthreads();\n if (i == 63) x[1] = x[0];  // !",
        "updates atomically .* is read",
    ),
    "ticket_read_apart": (
        "1, 32",
        "int own = x[0];  // !\n atomicAdd(x, 1);  // !\n x[1 + t] = own;",
        "updates atomically .* is read",
    ),
    "maximum_read_too_soon": (
        "2, 32",
        "if (i > x[0]) atomicMax(x, i);  // !\n __syncthreads();\n x[1 + i] = x[0];  // !",
        "reads .* is updated",
    ),
    "block_scope_between_blocks": ("2, 32", "atomicAdd_block(x, 1);  // !", "one block's scope"),
    "bytes_of_one_word": (
        "1, 2",
        "if (t == 0) x[0] = 1;  // !\n if (t == 1) ((char*)x)[2] = 1;  // !",
        "is written",
    ),
    "same_value_then_another": ("1, 32", "x[0] = t == 31;  // !", r"in thread \(31, 0, 0\)"),
    "no_fence": ("3, 32", "x[1 + i] = 1;  // !\n __syncthreads();" + LAST_BLOCK_ADDS, "flag"),
    "fence_too_soon": (
        "3, 32",
        "__threadfence();\n x[1 + i] = 1;  // !\n __syncthreads();" + LAST_BLOCK_ADDS,
        "flag",
    ),
    "fence_for_the_block": (
        "3, 32",
        "x[1 + i] = 1;  // !\n __threadfence_block(); __syncthreads();" + LAST_BLOCK_ADDS,
        "flag",
    ),
    "fence_but_no_barrier": (
        "3, 64",
        "x[1 + i] = 1;  // !\n __threadfence();" + LAST_BLOCK_ADDS,
        "",
    ),
    "lock_without_fence": ("2, 1", "lock(x + 1);\n x[0] += 1;  // !\n atomicExch(x + 1, 0);", ""),
    "copy": ("1, 2", "memcpy(x + 3 * t, x + 64, 12);  // !\n x[65] = 1;  // !", ""),
}

# The launch, the body, and what x begins with afterwards.
RIGHT = {
    "histogram": ("4, 64", "atomicAdd(&x[i % 2], 1);", [128, 128]),
    "scoped_atomics": (
        "2, 32",
        "atomicAdd_block(x + b, 1); atomicOr_system(x + 2, 4);",
        [32, 32, 4],
    ),
    "compare_and_swap": (
        "KERNEL<<<1, 1>>>(x); KERNEL<<<3, 2>>>(x)",
        "if (gridDim.x == 1) x[0] = 1; else multiply(x, 2), multiply(x, 3);",
        [6**6],
    ),
    "compare_and_swap_in_shared": (
        "1, 4",
        """__shared__ int product; product = 1; __syncthreads();
           multiply(&product, 2); multiply(&product, 3); __syncthreads(); x[0] = product;""",
        [6**4],
    ),
    "look_before_maximum": ("2, 32", "if (i % 9 > x[0]) atomicMax(x, i % 9);", [8]),
    "same_value": ("4, 64", "x[0] = 7;", [7]),
    "same_value_read_back": ("2, 64", "x[0] = 7; x[1 + i] = x[0];", [7, 7, 7]),
    "same_value_in_shared": (
        "1, 64",
        "__shared__ int sums[2]; sums[t / 32] = t / 32; __syncthreads(); x[t] = sums[1];",
        [1, 1],
    ),
    "neighbouring_bytes": ("2, 2", "((char*)x)[i] = 1;", [0x01010101]),
    "halves_add": ("2, 32", "atomicAdd((half*)x, __float2half(1));", [0x5400]),
    "vectors_add": ("1, 2", "atomicAdd((float2*)x, make_float2(0, 1));", [0, 0x40000000]),
    "after_a_barrier": (
        "2, 64",
        "x[2 + i] = i; __syncthreads(); if (!t) x[b] = x[65 + i];",
        [63, 127],
    ),
    "after_a_warp_barrier": ("1, 32", "x[1 + t] = t; __syncwarp(); if (!t) x[0] = x[32];", [31]),
    "next_launch": ("KERNEL<<<1, 2>>>(x); KERNEL<<<1, 1>>>(x + 1)", "x[t] += 1;", [1, 2]),
    "each_thread_fences": (
        "5, 64",
        "x[1 + i] = 1; __threadfence(); __syncthreads();" + LAST_BLOCK_ADDS,
        [320],
    ),
    "one_thread_fences": (
        "5, 64",
        "x[1 + i] = 1; __syncthreads(); if (!t) __threadfence();" + LAST_BLOCK_ADDS,
        [320],
    ),
    "last_ticket_resets": (
        "4, 1",
        "if (atomicAdd(x + 1, 1) == 3) x[1] = 0, x[0] = b;",
        [3, 0],
    ),
    "locked": (
        "3, 40",
        "lock(x + 1); x[0] += 1; __syncwarp(1u << t % 32); __threadfence(); atomicExch(x + 1, 0);",
        [120, 0],
    ),
    "news_is_passed_on": (
        "3, 1",
        """if (b == 0) x[1] = 9, __threadfence(), v[2] = 1;
           if (b == 1) { while (!v[2]) {} atomicExch(x + 3, 1); }
           if (b == 2) { while (!v[3]) {} x[0] = x[1]; x[3] = 0; }""",
        [9],
    ),
    "message_in_one_word": (
        "4, 1",
        "if (b) while (!v[b - 1]) {} v[b] = b ? v[b - 1] + 1 : 1;",
        [1, 2, 3, 4],
    ),
    "flag_in_shared": (
        "1, 64",
        """__shared__ int value; __shared__ volatile int ready;
           if (t == 0) ready = 0;
           __syncthreads();
           if (t == 32) value = 6, __threadfence_block(), ready = 1;
           if (t == 0) { while (!ready) {} x[0] = value; }""",
        [6],
    ),
}

LOCKSTEP = """__shared__ volatile int s[64]; s[t] = s[32 + t] = 1; __syncthreads();
  s[t] += s[t + 16];  // !"""
KERNELS = Kernels(
    PRELUDE,
    **{name: case[:2] for name, case in (RACES | RIGHT).items()},
    lockstep=("1, 32", LOCKSTEP),
)


@pytest.mark.parametrize("name", RACES)
def test_a_race_is_reported_with_both_lines(name):
    KERNELS.assert_reports(name, f"global-memory race: .*{RACES[name][2]}")


@pytest.mark.parametrize("name", RIGHT)
def test_a_right_kernel_is_left_alone(name):
    expected = RIGHT[name][2]
    assert KERNELS.run(name)[: len(expected)] == expected


def test_volatile_does_not_put_a_warp_in_lockstep():
    KERNELS.assert_reports("lockstep", "shared-memory race")
