// One tile of a block-scaled FP8 product, as its producers and its consumers see it.
// B_BLOCK is how many rows of b share a scale: 128 or 1.
#pragma once
#include "trickle.cuh"

constexpr int B_SCALES = ceil_div(BLOCK_N, B_BLOCK);
// A tile's sums are held twice: the totals, and one step's. To fit, a step goes a part at a time.
constexpr int PART_N = BLOCK_N < 128 ? BLOCK_N : 128, PARTS = BLOCK_N / PART_N;

struct ScaledSlot {
  static constexpr int PRODUCER_THREADS = WARP_SIZE;
  Tiles tiles;
  float a_scales[BLOCK_M], b_scales[B_SCALES];
};
using Place = Pipeline<ScaledSlot>::Place;

// A warp's copy of the scales of up to COUNT rows. All the loads start before the first store.
template <int COUNT>
struct ScaleColumn {
  static constexpr int PER_LANE = ceil_div(COUNT, WARP_SIZE);
  float own[PER_LANE];

  __device__ __forceinline__ ScaleColumn(const Matrix<const float>& scales, int first, int end,
                                         int step) {
    const int row = first + threadIdx.x % WARP_SIZE;
    const float* scale = &scales(row, step);
#pragma unroll
    for (int i = 0; i < PER_LANE; ++i, scale += WARP_SIZE * scales.row_stride) {
      own[i] = row + i * WARP_SIZE < min(end, first + COUNT) ? *scale : 0;
    }
  }

  __device__ __forceinline__ void store(float (&shared)[COUNT]) const {
    const int lane = threadIdx.x % WARP_SIZE;
#pragma unroll
    for (int i = 0; i < PER_LANE; ++i) {
      if (lane + i * WARP_SIZE < COUNT) shared[lane + i * WARP_SIZE] = own[i];
    }
  }
};

// The scales may have any strides, so a warp fetches those itself, while TMA brings the tiles. As
// that makes it wait, each of the producer warps looks after slots of its own.
__device__ __forceinline__ bool looks_after(int producer, const Place& place) {
  return place.slots_left % PRODUCER_WARPS == producer;
}

// `b_scale_row` is where the scales of the task's matrix b begin.
__device__ __forceinline__ void produce_tile(Place& place, const ScaledProduct& p, const Maps& maps,
                                             const Task& task, int b_scale_row, int producer) {
  const int first_b = b_scale_row + task.col / B_BLOCK;
  const int end_b = b_scale_row + ceil_div(p.product.n, B_BLOCK);
#pragma unroll 1
  for (int step = task.first_step; step < task.first_step + task.steps; ++step, place.advance()) {
    if (!looks_after(producer, place)) continue;
    const ScaleColumn<BLOCK_M> of_a(p.a_scales, task.a_row, p.product.a.rows, step);
    const ScaleColumn<B_SCALES> of_b(p.b_scales, first_b, end_b, step);
    ScaledSlot& slot = place.claim();
    if (ptx::elect_one()) slot.tiles.start_loads(maps, task, step, place.barriers->full);
    place.await_readers(CONSUMER_THREADS);
    of_a.store(slot.a_scales);
    of_b.store(slot.b_scales);
    place.expect(sizeof(Tiles) / WARP_SIZE);  // the slot cannot be full before every lane is here
  }
}

// Place::drain(), for each producer's own slots. It leaves no named barrier half full.
__device__ __forceinline__ void drain(Place place, int producer) {
  for (int i = 0; i < STAGES; ++i, place.advance()) {
    if (!looks_after(producer, place)) continue;
    place.claim();
    place.await_readers(CONSUMER_THREADS);
  }
}

// Starts partial = one step of a @ b, unscaled: four wgmmas, of which the first overwrites.
__device__ __forceinline__ void start_step(Sums (&partial)[PART_N / 8], uint64_t a, uint64_t b) {
  ptx::wgmma_fence(partial);
  ptx::wgmma_e4m3<false>(partial, a, b);
#pragma unroll
  for (int pairs = 16; pairs < BLOCK_K; pairs += 16) {
    ptx::wgmma_e4m3(partial, TileA::moved(a, pairs), TileB::moved(b, pairs));
  }
  ptx::wgmma_commit();
}

// totals += partial * a's scale * b's scale, on CUDA cores and so in true FP32. A lane has two
// rows, and in each two columns out of every eight. It goes row by row, because a scale that the
// instruction before has used need not be read from its register again.
__device__ __forceinline__ void add_scaled(Sums* totals, const Sums (&partial)[PART_N / 8],
                                           const float (&of_rows)[2]) {
#pragma unroll
  for (int i = 0; i < PART_N / 2; ++i) {
    const int row = i / (PART_N / 4), j = i % (PART_N / 4) / 2, e = 2 * row + i % 2;
    totals[j].at[e] = fmaf(partial[j].at[e], of_rows[row], totals[j].at[e]);
  }
}

// The same where every column has a scale of its own, which takes twice the instructions.
__device__ __forceinline__ void add_scaled(Sums* totals, const Sums (&partial)[PART_N / 8],
                                           const float (&of_rows)[2], const float* of_columns) {
#pragma unroll
  for (int j = 0; j < PART_N / 8; ++j) {
    const Vector<float, 2> of_pair = vector_at<2>(of_columns + 8 * j + threadIdx.x % 4 * 2);
#pragma unroll
    for (int e = 0; e < 4; ++e) {
      totals[j].at[e] = fmaf(partial[j].at[e] * of_rows[e / 2], of_pair.at[e % 2], totals[j].at[e]);
    }
  }
}

// For each part, the scales of a lane's two rows. Where b has one for the whole part, times that.
struct RowScales {
  float of_part[PARTS][2];

  __device__ __forceinline__ RowScales(const ScaledSlot& slot, int warp) {
    const int row = 16 * warp + threadIdx.x % WARP_SIZE / 4;
#pragma unroll
    for (int part = 0; part < PARTS; ++part) {
      const float of_block = B_BLOCK == 1 ? 1 : slot.b_scales[part];
      of_part[part][0] = slot.a_scales[row] * of_block;
      of_part[part][1] = slot.a_scales[row + 8] * of_block;
    }
  }
};

// While one warpgroup scales and adds, the other has the tensor cores. Whatever the next step needs
// is fetched while this one's last product runs. `totals` may cover only the tile's first parts.
template <int BLOCKS, class Shared>
__device__ __forceinline__ void multiply_tile(Sums (&totals)[BLOCKS], Place& place, int steps,
                                              int warp, Trickle<Shared>& last_tile) {
  constexpr int LAST_PART = 8 * BLOCKS / PART_N - 1;
  if (steps == 0) return;
  const int row = warp / 4 * WARPGROUP_M;
  RowScales scales(place.await(), warp);
  Operands operands(place.slot->tiles.a, row, place.slot->tiles.b);
#pragma unroll 1
  while (steps-- > 0) {
    const Place here = place;
#pragma unroll
    for (int part = 0; part <= LAST_PART; ++part) {
      Sums partial[PART_N / 8];
      const uint32_t to_part = TileB::Tile::distance_to(part * PART_N, 0);
      start_step(partial, operands.a, moved_by(operands.b, to_part));
      const float of_rows[] = {scales.of_part[part][0], scales.of_part[part][1]};
      if (part == 0) last_tile.step();
      if (part == LAST_PART) {
        place.advance();
        operands = Operands(place.slot->tiles.a, row, place.slot->tiles.b);
        if (steps > 0) scales = RowScales(place.await(), warp);
      }
      ptx::wgmma_wait<0>(partial);
      if (part == LAST_PART) here.release();
#if B_BLOCK == 1
      add_scaled(&totals[part * PART_N / 8], partial, of_rows, &here.slot->b_scales[part * PART_N]);
#else
      add_scaled(&totals[part * PART_N / 8], partial, of_rows);
#endif
      ptx::pin(totals);  // or the next part might start first, and want registers of its own
    }
    here.finish_reading(CONSUMER_THREADS);
  }
}
