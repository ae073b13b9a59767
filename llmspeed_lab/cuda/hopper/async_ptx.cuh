// Hopper's barriers, clusters and copy engine (TMA): one wrapper per PTX instruction, as in
// common/ptx.cuh.
#pragma once
#include <cuda.h>

#include "../common/ptx.cuh"

// A barrier in shared memory that counts both arriving threads and arriving bytes. When it has
// all that it expects, its phase is complete, and the next phase begins with the same count.
struct Mbarrier {
  uint64_t state;
};

namespace ptx {

// True in one lane of the warp, always the same. Unlike `lane == 0`, the compiler knows that.
__device__ __forceinline__ bool elect_one() {
  uint32_t elected;
  asm volatile("{ .reg .pred p; elect.sync _|p, 0xffffffff; selp.u32 %0, 1, 0, p; }"
               : "=r"(elected));
  return elected;
}

// __syncthreads() for some of a block's warps. Barrier 0 is __syncthreads()'s own; 1 to 15 are
// free.
__device__ __forceinline__ void named_barrier_sync(int barrier, int threads) {
  asm volatile("bar.sync %0, %1;" ::"r"(barrier), "r"(threads) : "memory");
}

// Counts this thread in, and goes on without waiting.
__device__ __forceinline__ void named_barrier_arrive(int barrier, int threads) {
  asm volatile("bar.arrive %0, %1;" ::"r"(barrier), "r"(threads) : "memory");
}

// A cluster is a few blocks that run at the same time and can reach each other's shared memory.
__device__ __forceinline__ int cluster_rank() {
  int rank;
  asm("mov.u32 %0, %%cluster_ctarank;" : "=r"(rank));
  return rank;
}

// __syncthreads() for all the threads of the cluster that have not ended.
__device__ __forceinline__ void cluster_sync() {
  asm volatile("barrier.cluster.arrive; barrier.cluster.wait;" ::: "memory");
}

// Its two halves. This arrival is quicker, because it is relaxed: of the accesses before it, it
// orders only mbarrier_init.
__device__ __forceinline__ void cluster_arrive_relaxed() {
  asm volatile("fence.mbarrier_init.release.cluster; barrier.cluster.arrive.relaxed;" ::: "memory");
}

__device__ __forceinline__ void cluster_wait() {
  asm volatile("barrier.cluster.wait;" ::: "memory");
}

__device__ __forceinline__ void cluster_meet() {
  cluster_arrive_relaxed();
  cluster_wait();
}

// The same shared variable in another block of the cluster, which must not have ended.
template <class T>
__device__ __forceinline__ T& in_block(int rank, T& own) {
  return *static_cast<T*>(__cluster_map_shared_rank(&own, rank));
}

__device__ __forceinline__ void mbarrier_init(Mbarrier& barrier, int arrivals) {
  asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;"
               :
               : "r"(shared_address(&barrier)), "r"(arrivals)
               : "memory");
}

__device__ __forceinline__ void mbarrier_arrive(Mbarrier& barrier) {
  asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(shared_address(&barrier))
               : "memory");
}

// Arrives at this barrier's counterpart in block `rank` of the cluster.
__device__ __forceinline__ void mbarrier_arrive_in_block(int rank, Mbarrier& barrier) {
  asm volatile(
      "{ .reg .b32 remote; mapa.shared::cluster.u32 remote, %0, %1;"
      "  mbarrier.arrive.shared::cluster.b64 _, [remote]; }"
      :
      : "r"(shared_address(&barrier)), "r"(rank)
      : "memory");
}

// Starts a store to the counterpart of `own` in block `rank`, and tells `barrier`'s counterpart of
// its bytes, as TMA would. So the data needs no fence and no flag behind it. From nvcc 12.1.
__device__ __forceinline__ void store_in_block(int rank, float4& own, float4 value,
                                               Mbarrier& barrier) {
  asm volatile(
      "{ .reg .b32 to, told; mapa.shared::cluster.u32 to, %0, %2;"
      "  mapa.shared::cluster.u32 told, %1, %2;"
      "  st.async.shared::cluster.mbarrier::complete_tx::bytes.v4.f32 "
      "  [to], {%3, %4, %5, %6}, [told]; }"
      :
      : "r"(shared_address(&own)), "r"(shared_address(&barrier)), "r"(rank), "f"(value.x),
        "f"(value.y), "f"(value.z), "f"(value.w)
      : "memory");
}

// Arrives, and makes the phase wait for this many bytes as well.
__device__ __forceinline__ void mbarrier_arrive_expecting(Mbarrier& barrier, int bytes) {
  asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;"
               :
               : "r"(shared_address(&barrier)), "r"(bytes)
               : "memory");
}

// Waits until phase number `phase` is complete. The barrier remembers only whether its present
// phase is even or odd, so it must be that phase or the next. Phase -1 is complete from the start.
__device__ __forceinline__ void mbarrier_wait(Mbarrier& barrier, unsigned phase) {
  asm volatile(
      "{ .reg .pred done; AGAIN: mbarrier.try_wait.parity.shared::cta.b64 done, [%0], %1;"
      "  @!done bra AGAIN; }"
      :
      : "r"(shared_address(&barrier)), "r"(phase % 2)
      : "memory");
}

// TMA and wgmma reach shared memory by a path of their own. This shows them what the thread has
// written there by ordinary means, a new mbarrier included.
__device__ __forceinline__ void fence_for_async() {
  asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
}

// Starts to copy the box of a matrix that begins at (row, col) to shared memory. What lies outside
// the matrix becomes zero. `barrier` is told of all the box's bytes.
__device__ __forceinline__ void tma_load(void* shared, const CUtensorMap& map, int row, int col,
                                         Mbarrier& barrier) {
  asm volatile(
      "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes "
      "[%0], [%1, {%2, %3}], [%4];"
      :
      : "r"(shared_address(shared)), "l"(&map), "r"(col), "r"(row), "r"(shared_address(&barrier))
      : "memory");
}

// One read, delivered to that place and that barrier in each block whose rank is a bit of `blocks`.
__device__ __forceinline__ void tma_multicast(void* shared, const CUtensorMap& map, int row,
                                              int col, Mbarrier& barrier, uint16_t blocks) {
  asm volatile(
      "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes"
      ".multicast::cluster [%0], [%1, {%2, %3}], [%4], %5;"
      :
      : "r"(shared_address(shared)), "l"(&map), "r"(col), "r"(row), "r"(shared_address(&barrier)),
        "h"(blocks)
      : "memory");
}

// Brings the box as far as L2. That is only a hint: it stays right if the matrix then changes.
__device__ __forceinline__ void tma_prefetch(const CUtensorMap& map, int row, int col) {
  asm volatile("cp.async.bulk.prefetch.tensor.2d.L2.global [%0, {%1, %2}];"
               :
               : "l"(&map), "r"(col), "r"(row));
}

// Fetches the map itself, which the first copy would otherwise have to wait for.
__device__ __forceinline__ void tma_prefetch_map(const CUtensorMap& map) {
  asm volatile("prefetch.tensormap [%0];" ::"l"(&map));
}

// Starts to copy a box the other way. What lies outside the matrix is dropped.
__device__ __forceinline__ void tma_store(const CUtensorMap& map, int row, int col,
                                          const void* shared) {
  asm volatile("cp.async.bulk.tensor.2d.global.shared::cta.bulk_group [%0, {%1, %2}], [%3];"
               :
               : "l"(&map), "r"(col), "r"(row), "r"(shared_address(shared))
               : "memory");
}

// The load and the store for a tensor of four dimensions: a matrix for each sequence and head.
__device__ __forceinline__ void tma_load(void* shared, const CUtensorMap& map, int row, int col,
                                         Mbarrier& barrier, int sequence, int head) {
  asm volatile(
      "cp.async.bulk.tensor.4d.shared::cluster.global.mbarrier::complete_tx::bytes "
      "[%0], [%1, {%2, %3, %4, %5}], [%6];"
      :
      : "r"(shared_address(shared)), "l"(&map), "r"(col), "r"(row), "r"(head), "r"(sequence),
        "r"(shared_address(&barrier))
      : "memory");
}

__device__ __forceinline__ void tma_store(const CUtensorMap& map, int row, int col,
                                          const void* shared, int sequence, int head) {
  asm volatile("cp.async.bulk.tensor.4d.global.shared::cta.bulk_group [%0, {%1, %2, %3, %4}], [%5];"
               :
               : "l"(&map), "r"(col), "r"(row), "r"(head), "r"(sequence),
                 "r"(shared_address(shared))
               : "memory");
}

// Stores are awaited in groups, like cp.async.
__device__ __forceinline__ void tma_store_commit() {
  asm volatile("cp.async.bulk.commit_group;" ::: "memory");
}

// Waits until all but the newest PENDING of this thread's groups have read their shared memory.
template <int PENDING>
__device__ __forceinline__ void tma_store_wait() {
  asm volatile("cp.async.bulk.wait_group.read %0;" ::"n"(PENDING) : "memory");
}

// ldmatrix backwards: lane 8i + r points to where row r of matrix i is to go.
__device__ __forceinline__ void stmatrix(void* row, const uint32_t (&regs)[4]) {
  asm volatile("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1, %2, %3, %4};"
               :
               : "r"(shared_address(row)), "r"(regs[0]), "r"(regs[1]), "r"(regs[2]), "r"(regs[3])
               : "memory");
}

// stmatrix, with each of the four matrices transposed on the way.
__device__ __forceinline__ void stmatrix_transposed(void* row, const uint32_t (&regs)[4]) {
  asm volatile("stmatrix.sync.aligned.m8n8.x4.trans.shared.b16 [%0], {%1, %2, %3, %4};"
               :
               : "r"(shared_address(row)), "r"(regs[0]), "r"(regs[1]), "r"(regs[2]), "r"(regs[3])
               : "memory");
}

// A kernel that was launched early (cluster_launch.cuh) calls this before it touches global memory.
__device__ __forceinline__ void wait_for_previous_kernel() {
  asm volatile("griddepcontrol.wait;" ::: "memory");
}

// Once every block has said so, the stream's next kernel may start early, if it asked to.
__device__ __forceinline__ void let_next_kernel_start() {
  asm volatile("griddepcontrol.launch_dependents;");
}

}  // namespace ptx
