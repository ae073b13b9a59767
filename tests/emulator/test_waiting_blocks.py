"""Resident blocks can wait for each other, and those that wait in vain are reported."""

import pytest

from tests.emulator.many_kernels import Kernels

PRELUDE = """
__device__ void meet(int* count, int expected) {
  __syncthreads();
  if (threadIdx.x == 0) {
    __threadfence();
    atomicAdd(count, 1);
    while (atomicAdd(count, 0) < expected) {}
  }
  __syncthreads();
}
"""

RIGHT = {
    "for_a_later_block": (
        "3, 32",
        """if (i == 64) x[1] = 5, __threadfence(), v[2] = 1;
           if (i == 0) { while (!v[2]) {} x[0] = x[1]; }""",
        [5],
    ),
    "all_threads_at_once": ("2, 512", "if (b) v[1] = 1; while (!v[1]) {} x[0] = 2;", [2]),
    "for_a_later_lane": ("1, 2", "if (t) v[1] = 3; else { while (!v[1]) {} x[0] = v[1]; }", [3]),
    "for_several_flags": (
        "4, 1",
        "v[1 + b] = 1; while (v[1] + v[2] + v[3] + v[4] < 4) {} atomicAdd(x, 1);",
        [4],
    ),
    "with_a_backoff": (
        "2, 1",
        "if (b) v[1] = 2; else { for (int ns = 1; !v[1]; ++ns) __nanosleep(ns); x[0] = v[1]; }",
        [2],
    ),
    "as_a_whole_block": (
        "2, 64",
        "if (i == 64) v[1] = 4; while (!b && !__syncthreads_or(t == 5 && v[1])) {} x[0] = 4;",
        [4],
    ),
    "at_a_barrier_of_their_own": (
        "8, 64",
        """int value = i;
           for (int turn = 1; turn <= 3; ++turn) {
             x[2 + i] = value;
             meet(x + 1, 8 * (2 * turn - 1));
             value = x[2 + (i + 64) % 512];
             meet(x + 1, 8 * 2 * turn);
           }
           if (i == 0) x[0] = value;""",
        [192],
    ),
    "long_but_not_for_ever": (
        "2, 32",
        "for (int j = 0; j < 1000; ++j) atomicMax(x, 1);",
        [1],
    ),
    "for_the_clock": ("1, 1", "for (auto end = clock64() + 9999; clock64() < end;) x[0] = 1;", [1]),
}

STUCK = {
    "nobody_sets_the_flag": ("2, 32", "while (!v[0]) {}  // !", "deadlock.*one spins"),
    "each_waits_for_the_other": (
        "2, 1",
        "if (b) while (!atomicAdd(x, 0)) {}  // !\n if (!b) while (!v[1]) {}  // !\n v[b] = 1;",
        r"deadlock.*block \(0, 0, 0\).*block \(1, 0, 0\)",
    ),
    "too_many_to_be_resident": (
        "9, 1024",
        "meet(x, 9);",
        "deadlock.*4 multiprocessors hold 8 of these blocks, and 1 more cannot start",
    ),
}

KERNELS = Kernels(
    PRELUDE,
    **{name: case[:2] for name, case in (RIGHT | STUCK).items()},
    endless=("1000, 32", "for (;;) v[i % 1024] = t;  // !"),
)


@pytest.mark.parametrize("checked", [True, False])
@pytest.mark.parametrize("name", RIGHT)
def test_a_thread_can_wait(name, checked):
    assert KERNELS.run(name, checked=checked)[:1] == RIGHT[name][2]


@pytest.mark.parametrize("name", STUCK)
def test_waiting_in_vain_is_a_deadlock(name):
    KERNELS.assert_reports(name, STUCK[name][2])


def test_an_endless_loop_in_an_unchecked_grid_of_many_blocks():
    KERNELS.assert_reports("endless", "endless loop", checked=False)
