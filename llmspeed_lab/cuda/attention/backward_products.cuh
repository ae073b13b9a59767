// attention/backward's products on wgmma. Each starts one group, which its caller waits for.
#pragma once
#include "../hopper/wgmma_ptx.cuh"

// Starts sums = own @ step^T, or += if ADDS, for the 64 own rows from `row` on.
template <bool ADDS, int DIM, int BLOCKS, class OwnTile, class StepTile>
__device__ __forceinline__ void start_rows(Sums (&sums)[BLOCKS], const OwnTile& own, int row,
                                           const StepTile& step) {
  const uint64_t a = own.descriptor(row, 0), b = step.descriptor(0, 0);
  ptx::wgmma_fence(sums);
  ptx::wgmma<true, true, ADDS>(sums, a, b);
#pragma unroll
  for (int d = 16; d < DIM; d += 16) {
    ptx::wgmma<true, true>(sums, moved_by(a, OwnTile::distance_to(0, d)),
                           moved_by(b, StepTile::distance_to(0, d)));
  }
  ptx::wgmma_commit();
}

template <int COUNT>
__device__ __forceinline__ void round_to(FragmentA (&factors)[COUNT],
                                         const Sums (&sums)[2 * COUNT]) {
#pragma unroll
  for (int i = 0; i < COUNT; ++i) factors[i] = as_fragment_a(sums[2 * i], sums[2 * i + 1]);
}

// Starts sums += factors @ step.
template <int BLOCKS, int COUNT, class StepTile>
__device__ __forceinline__ void start_accumulating(Sums (&sums)[BLOCKS],
                                                   const FragmentA (&factors)[COUNT],
                                                   const StepTile& step) {
  const uint64_t b = step.descriptor(0, 0);
  ptx::wgmma_fence(sums);
#pragma unroll
  for (int i = 0; i < COUNT; ++i) {
    ptx::wgmma<false>(sums, factors[i], moved_by(b, StepTile::distance_to(16 * i, 0)));
  }
  ptx::wgmma_commit();
}
