"""Cooperative groups and libcu++ give what a GPU gives, and their misuse is reported."""

import pytest

from tests.emulator.many_kernels import Kernels
from tests.support import require_hopper

PRELUDE = """
#include <cooperative_groups.h>
#include <cooperative_groups/memcpy_async.h>
#include <cooperative_groups/reduce.h>
#include <cooperative_groups/scan.h>
#include <cuda/atomic>
#include <cuda/barrier>
#include <cuda/pipeline>
namespace cg = cooperative_groups;

#define BLOCK cg::this_thread_block()
#define TILE(size) cg::tiled_partition<size>(BLOCK)
#define COOPERATIVE(kernel, blocks, threads) \\
  void* arguments[] = {&x}; cudaLaunchCooperativeKernel((void*)kernel, blocks, threads, arguments)

struct Wide { double low; int high[4]; };

__device__ int sum_through(cg::thread_group group, int* scratch, int value) {
  const int rank = group.thread_rank();
  for (int step = group.size() / 2; step > 0; step /= 2) {
    scratch[rank] = value;
    group.sync();
    if (rank < step) value += scratch[rank + step];
    group.sync();
  }
  return rank ? -1 : value;
}
"""
THIRDS = "x[t] = -1; if (t % 3) return; auto group = cg::coalesced_threads();"
# x[512 + j] = j, to be copied.
SOURCE = """for (int j = t; j < 512; j += 64) x[512 + j] = j;
  __syncthreads(); const int* source = x + 512; __shared__ __align__(16) int tile[2][64];\n"""
BARRIER = """__shared__ cuda::barrier<cuda::thread_scope_block> barrier;
  if (t % 32 == 0) init(&barrier, 64);
  __syncthreads();\n"""
STATE = "__shared__ cuda::pipeline_shared_state<cuda::thread_scope_block, 2> state;\n"


def thirds(value_at_rank):
    return lambda t: -1 if t % 3 else value_at_rank(t // 3)


# The launch, the body, and x[t] for t below 32 or 64.
RIGHT = {
    "ranks": (
        "dim3(1, 2), dim3(4, 4, 2)",
        """auto grid = cg::this_grid(); const int own = BLOCK.thread_rank();
           x[grid.thread_rank()] = 1000 * grid.size() + 100 * grid.block_rank() + own;""",
        lambda t: 64_000 + 100 * (t // 32) + t % 32,
    ),
    "meta_groups": (
        "1, 64",
        """cg::thread_block_tile<16> half = TILE(16); auto four = cg::tiled_partition<4>(half);
           x[t] = 1000 * half.meta_group_size() + 100 * half.meta_group_rank() +
                  10 * four.meta_group_rank() + four.thread_rank();""",
        lambda t: 4000 + 100 * (t // 16) + 10 * (t % 16 // 4) + t % 4,
    ),
    "shuffles": (
        "1, 64",
        """auto tile = TILE(8);
           x[t] = tile.shfl(t, 2) + 64 * tile.shfl_down(t, 3) + 4096 * tile.shfl_up(t, 1)
                  + 262144 * tile.shfl_xor(Wide{0, {0, 0, 0, t}}, 5).high[3];""",
        lambda t: (
            t // 8 * 8 + 2 + 64 * (t + 3 * (t % 8 < 5)) + 4096 * (t - (t % 8 > 0)) + 64**3 * (t ^ 5)
        ),
    ),
    "votes": (
        "1, 64",
        """auto tile = TILE(8);
           x[t] = tile.ballot(t % 8 == t / 8) + 256 * tile.any(t == 9) + 512 * tile.all(t < 20)
                  + 1024 * tile.match_any(t / 2);""",
        lambda t: (1 << t // 8) + 256 * (t // 8 == 1) + 512 * (t < 16) + 1024 * (3 << (t & 6)),
    ),
    "reduce": (
        "1, 64",
        """x[t] = cg::reduce(TILE(32), t, cg::plus<int>())
                  + 10000 * cg::reduce(TILE(4), float(t), cg::greater<float>());""",
        lambda t: sum(range(t & 32, (t & 32) + 32)) + 10_000 * (t | 3),
    ),
    "scans": (
        "1, 64",
        "x[t] = cg::inclusive_scan(TILE(16), t) + 1000 * cg::exclusive_scan(TILE(8), 1);",
        lambda t: sum(range(t & 48, t + 1)) + 1000 * (t % 8),
    ),
    "several_warps": (
        "1, 256",
        """__shared__ cg::block_tile_memory<256> memory;
           auto tile = cg::tiled_partition<128>(cg::this_thread_block(memory));
           x[256 + t] = t; tile.sync();
           x[t] = cg::reduce(tile, x[256 + (t ^ 64)], cg::plus<int>()) + tile.any(t == 100);""",
        lambda t: sum(range(128)) + 1,
    ),
    "any_group": (
        "1, 64",
        """__shared__ int scratch[64]; x[t] = sum_through(BLOCK, scratch, t);
           x[t] += sum_through(cg::tiled_partition(BLOCK, 16), scratch + t / 16 * 16, 1);""",
        lambda t: (-1 if t else sum(range(64))) + (-1 if t % 16 else 16),
    ),
    "coalesced": (
        "1, 32",
        THIRDS + "x[t] = 100 * group.size() + group.shfl_down(group.thread_rank(), 1);",
        thirds(lambda rank: 1100 + min(rank + 1, 10)),
    ),
    "coalesced_sums": (
        "1, 32",
        THIRDS
        + """x[t] = 100 * cg::reduce(group, t, cg::plus<int>());
                    x[t] += cg::exclusive_scan(group, 1);""",
        thirds(lambda rank: 100 * sum(range(0, 32, 3)) + rank),
    ),
    "coalesced_tiles": (
        "1, 32",
        THIRDS
        + """auto tile = cg::tiled_partition(group, 4);
                    x[t] = tile.ballot(1) + 16 * tile.meta_group_rank();""",
        thirds(lambda rank: (15 if rank < 8 else 7) + 16 * (rank // 4)),
    ),
    "partitions": (
        "1, 32",
        """auto odd = cg::binary_partition(TILE(32), t % 2);
           auto alike = cg::labeled_partition(TILE(32), t % 5);
           x[t] = cg::reduce(odd, t, cg::less<int>()) + 10 * alike.size()
                  + 100 * alike.thread_rank();""",
        lambda t: t % 2 + 10 * len(range(t % 5, 32, 5)) + 100 * (t // 5),
    ),
    "grid_sync": (
        "COOPERATIVE(KERNEL, 5, 64)",
        """auto grid = cg::this_grid(); int value = i;
           for (int turn = 0; turn < 3; ++turn) {
             x[i] = value; grid.sync(); value = x[(i + 64) % 320]; cg::sync(grid);
           }
           x[i] = value;""",
        lambda t: t + 192,
    ),
    "group_copies": (
        "1, 64",
        SOURCE
        + """cg::memcpy_async(BLOCK, tile[0], source, sizeof tile[0]);
             cg::memcpy_async(BLOCK, (char*)tile[1], (const char*)source + 1, 255);
             cg::wait(BLOCK); x[t] = tile[0][63 - t] + tile[1][0];""",
        lambda t: 63 - t + (1 << 24),
    ),
    "barrier": (
        "1, 64",
        SOURCE
        + BARRIER
        + """for (int turn = 0; turn < 3; ++turn) {
               cuda::memcpy_async(BLOCK, tile[0], source + 64 * turn, sizeof tile[0], barrier);
               barrier.arrive_and_wait(); x[t] += tile[0][63 - t]; barrier.wait(barrier.arrive());
             }""",
        lambda t: 3 * (63 - t) + 192,
    ),
    "thread_pipeline": (
        "1, 64",
        SOURCE
        + """auto pipe = cuda::make_pipeline();
             for (int stage = 0; stage < 2; ++stage) {
               pipe.producer_acquire();
               cuda::memcpy_async(&tile[stage][t], source + 64 * stage + t,
                                  cuda::aligned_size_t<4>(4), pipe);
               pipe.producer_commit();
             }
             pipe.consumer_wait(); x[t] = tile[0][t]; pipe.consumer_release();
             cuda::pipeline_consumer_wait_prior<0>(pipe); x[t] += tile[1][t];""",
        lambda t: 2 * t + 64,
    ),
    "block_pipeline": (
        "1, 64",
        SOURCE
        + STATE
        + """auto role = t < 32 ? cuda::pipeline_role::producer : cuda::pipeline_role::consumer;
             auto pipe = cuda::make_pipeline(BLOCK, &state, role);
             for (int turn = 0; turn < 5; ++turn) {
               if (t < 32) {
                 pipe.producer_acquire();
                 cuda::memcpy_async(&tile[turn % 2][2 * t], source + 64 * turn + 2 * t, 8, pipe);
                 pipe.producer_commit();
               } else {
                 pipe.consumer_wait(); x[t] += tile[turn % 2][t]; pipe.consumer_release();
               }
             }""",
        lambda t: (t >= 32) * (5 * t + 640),
    ),
    "release_and_acquire": (
        "2, 64",
        """cuda::atomic_ref<int, cuda::thread_scope_device> flag(x[200 + t]), count(x[300]);
           count.fetch_add(1, cuda::memory_order_relaxed);
           if (b) x[64 + t] = t, flag.store(1, cuda::std::memory_order_release);
           if (!b) { while (!flag.load(cuda::memory_order_acquire)) {} x[t] = x[64 + t]; }""",
        lambda t: t,
    ),
}

MISUSES = {
    "no_cooperative_launch": (
        "2, 32",
        "cg::this_grid().sync();  // !",
        "cudaLaunchCooperativeKernel",
    ),
    "too_many_blocks": (
        "COOPERATIVE(KERNEL, 33, 256)",
        "cg::this_grid().sync();",
        "cooperative grid of 33 blocks.* hold 32",
    ),
    "a_block_stays_away": (
        "COOPERATIVE(KERNEL, 3, 32)",
        "if (b) cg::this_grid().sync();  // !",
        "deadlock.*waits for the grid",
    ),
    "one_grid_sync_too_few": (
        "COOPERATIVE(KERNEL, 2, 32)",
        "cg::this_grid().sync();\n x[i] = x[63 - i] + 1;  // !",
        "global-memory race",
    ),
    "tile_sync_for_a_block": (
        "1, 64",
        "x[t] = t;  // !\n TILE(32).sync();\n x[64 + t] = x[63 - t];  // !",
        "race",
    ),
    "half_a_block_syncs": ("1, 64", "if (t < 32) BLOCK.sync();  // !", "divergent barrier"),
    "copy_not_awaited": (
        "1, 64",
        SOURCE
        + """cg::memcpy_async(BLOCK, tile[0], source, 256);  // !
             BLOCK.sync();
             x[t] = tile[0][t];  // !""",
        "has not been waited for",
    ),
    "barrier_not_awaited": (
        "1, 64",
        SOURCE
        + BARRIER
        + """cuda::memcpy_async(&tile[0][t], source, 4, barrier);  // !
             auto token = barrier.arrive();
             x[t] = tile[0][t];  // !""",
        "has not been waited for",
    ),
    "broken_promise": (
        "1, 64",
        SOURCE + "cg::memcpy_async(BLOCK, *tile, source + 1, cuda::aligned_size_t<8>(8));  // !",
        "misaligned memcpy_async",
    ),
    "relaxed_flag": (
        "2, 1",
        """cuda::atomic_ref<int> flag(x[2]);
           if (b) x[1] = 1;  // !
           if (b) flag.store(1, cuda::memory_order_relaxed); else flag.wait(0);
           if (!b) x[0] = x[1];  // !""",
        "global-memory race",
    ),
}
KERNELS = Kernels(PRELUDE, **{name: case[:2] for name, case in (RIGHT | MISUSES).items()})

CLUSTERS = Kernels(
    """#include <cooperative_groups.h>
namespace cg = cooperative_groups;
__global__ void __cluster_dims__(2, 2, 1) __launch_bounds__(32) pass_on(int* x, bool last_sync) {
  __shared__ int own;
  const cg::cluster_group cluster = cg::this_cluster();
  const int place = blockIdx.y * gridDim.x + blockIdx.x, next = (cluster.block_rank() + 1) % 4;
  if (threadIdx.x == 0) own = place, x[16 + place] = cluster.block_rank();
  cluster.sync();
  if (threadIdx.x == 1) x[place] = *cluster.map_shared_rank(&own, next);
  if (threadIdx.x == 2) x[8 + place] = x[16 + (place ^ 1)];
  if (last_sync) cluster.sync();
}""",
    ring=("(void)KERNEL; pass_on<<<dim3(4, 2), 32>>>(x, true)", ""),
    ends_too_soon=("(void)KERNEL; pass_on<<<dim3(4, 2), 32>>>(x, false)", ""),
    odd_grid=("(void)KERNEL; pass_on<<<dim3(4, 3), 32>>>(x, true)", ""),
    past_its_bounds=("(void)KERNEL; pass_on<<<dim3(4, 2), 64>>>(x, true)", ""),
)


@pytest.mark.parametrize("name", RIGHT)
def test_result(name, device):
    launch, _, expected = RIGHT[name]
    threads = 32 if launch == "1, 32" else 64
    assert KERNELS.run(name, device=device)[:threads] == [expected(t) for t in range(threads)]


@pytest.mark.parametrize("name", MISUSES)
def test_a_misuse_is_reported(name):
    KERNELS.assert_reports(name, MISUSES[name][2])


def test_a_cluster_of_two_by_two(device):
    require_hopper(device)
    x = CLUSTERS.run("ring", device=device)
    assert x[:8] == [1, 4, 3, 6, 5, 0, 7, 2]
    assert x[8:16] == [1, 0, 1, 0, 3, 2, 3, 2]


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("ends_too_soon", "after that block has ended"),
        ("odd_grid", "must divide the grid"),
        ("past_its_bounds", "__launch_bounds__ allow 32"),
    ],
)
def test_a_misused_cluster_is_reported(name, message):
    CLUSTERS.assert_reports(name, message)
