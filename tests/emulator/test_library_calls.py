"""memset, memcpy, memmove, malloc and new in a kernel are checked like anything else."""

import sys

import pytest
import torch

import llmspeed_lab as lab
from tests.emulator.many_kernels import Kernels

TILE = "__shared__ int tile[32];\n"
FAULTS = {
    "set_overruns": ("1, 1", "memset(x, 0, 1 << 20);  // !", "out-of-bounds 1048576-byte write"),
    "set_negative": ("1, 1", "memset(x + 1, 0, t - 4);  // !", "out-of-bounds"),
    "set_a_variable": ("1, 1", "memset(table, 0, t + (1 << 24));  // !", "out-of-bounds"),
    "set_a_local": ("1, 1", "int own[4]; memset(own, 0, t + 999);  // !", "a local variable"),
    "copy_overruns": ("1, 1", "memcpy(x, x + 1022, 12);  // !", "out-of-bounds 12-byte read"),
    "move_overruns": ("1, 1", TILE + "memmove(tile, x, 132);  // !", "write to shared memory"),
    "copy_unwritten": ("1, 1", TILE + "std::memcpy(x, tile, 24);  // !", "before anything was"),
    "set_races": ("1, 2", TILE + "memset(tile, t, 128);  // !", "shared-memory race"),
    "host_sets": ("KERNEL<<<1, 1>>>(x); memset(x, 0, 64)", "", "host code touches device"),
}
RIGHT = (
    TILE
    + """if (t == 0) memset(tile, 1, sizeof tile);
  __syncthreads();
  int own[3];
  memset(own, 0, sizeof own);
  memcpy(own, tile + t % 8, 12);
  memcpy(x + 3 * t, own, 12);
  memset(x + 1024, 0, 0);
  memset((char*)x + 513 + 4 * t, 2, 4);"""
)
KERNELS = Kernels(
    "#include <cstring>\n__device__ int table[4];",
    **{name: case[:2] for name, case in FAULTS.items()},
    right=("1, 32", RIGHT),
    heap=(
        "40, 32",
        """int* own = (int*)malloc(16 << 10); int* more = new int[2]{t, 1};
           own[5] = more[0] + more[1]; x[t] = own[5]; free(own); delete[] more;""",
    ),
    heap_overrun=("1, 1", "int* own = new int[4];\n own[4] = 1;  // !"),
    heap_after_free=("1, 1", "int* own = new int; delete own;\n x[0] = *own;  // !"),
    heap_freed_twice=("1, 1", "void* own = malloc(4); free(own);\n free(own);  // !"),
)


@pytest.mark.parametrize("name", FAULTS)
def test_a_fault_is_reported_with_its_line(name):
    KERNELS.assert_reports(name, FAULTS[name][2])


def test_they_fill_shared_memory_and_are_counted():
    x = torch.zeros(1024, dtype=torch.int32)
    trace = lab.trace(KERNELS.checked.right, x)
    assert x[:96].eq(0x01010101).all()
    assert (trace.global_store_bytes, trace.global_load_bytes) == (32 * (12 + 4), 0)
    assert trace.shared_store_wavefronts == 128 // 16


@pytest.mark.skipif(sys.platform == "darwin", reason="the heap's hooks need ELF")
def test_a_kernel_has_a_heap():
    assert KERNELS.run("heap")[:32] == list(range(1, 33))
    KERNELS.assert_reports("heap_overrun", "out-of-bounds 4-byte write")
    KERNELS.assert_reports("heap_after_free", "out-of-bounds 4-byte read")
    KERNELS.assert_reports("heap_freed_twice", "free already")
