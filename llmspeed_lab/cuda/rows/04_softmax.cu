// rows/softmax: exp(x - max) / sum for each row, in three passes over memory, then two, then one.
//
// A softmax needs the row's maximum, then its sum, and only then can it write. Two passes do if
// the sum is rescaled whenever the maximum grows, and one does if the row stays in registers. A row
// that outgrows a block is cut into parts. On Hopper up to 8 of them merge their totals as a
// cluster; otherwise a first kernel leaves the totals in a workspace, and the row is read again.
//
// Tunables: PASSES; VECTORS, those that a thread holds. The number of warps is an argument.
/* To compile it alone:
   nvcc -std=c++20 -O3 --expt-relaxed-constexpr -gencode=arch=compute_90a,code=sm_90a -c \
     04_softmax.cu -DARCH=90 -DMAX_SHARED_BYTES=232448 -DELEMENT=fp16 -DWHOLE_VECTORS=1 \
     -DPASSES=1 -DVECTORS=4
*/
#include "../common/ptx.cuh"
#include "reduce.cuh"

constexpr int MAX_THREADS = VECTORS <= 4 ? 1024 : 512;  // whose registers fit on a multiprocessor

using Slice = RowSlice<VECTORS, WHOLE_VECTORS>;

// families/rows/stages/softmax.py packs the same fields.
struct SoftmaxParams {
  RowGrid grid;
  Rows<const Element> x;
  Rows<Element> out;
};

// exp(x - max), and 0 where both are -inf. The hardware's exponential is 2^x.
__device__ __forceinline__ float exp_below(float max, float x) {
  return ptx::exp2((x - shift_for(max)) * LOG2_E);
}

struct Max {
  float value = -INFINITY;

  __device__ __forceinline__ Max over_warp() const { return {max_over_lanes<WARP_SIZE>(value)}; }
};

// Some of a row's values: their maximum, and the sum of exp(x - max).
struct MaxAndSum {
  float max = -INFINITY, sum = 0;

  __device__ __forceinline__ void add(float x) {
    const float new_max = fmaxf(max, x);
    sum = sum * exp_below(new_max, max) + exp_below(new_max, x);
    max = new_max;
  }

  __device__ __forceinline__ MaxAndSum over_warp() const {
    const float new_max = max_over_lanes<WARP_SIZE>(max);
    return {new_max, sum_over_lanes<WARP_SIZE>(sum * exp_below(new_max, max))};
  }
};

// One pass: the block's threads call visit(x) on each value of the row.
template <class Visit>
__device__ __forceinline__ void read_row(const SoftmaxParams& p, Visit visit) {
  for (int col = threadIdx.x * ROW_WIDTH; col < p.grid.cols; col += blockDim.x * ROW_WIDTH) {
    const auto x = load_from_row(p.x[blockIdx.x], col, p.grid.cols, -INFINITY).floats();
#pragma unroll
    for (int i = 0; i < ROW_WIDTH; ++i) visit(x.at[i]);
  }
}

// The last pass.
__device__ __forceinline__ void write_row(const SoftmaxParams& p, float max, float sum) {
  const float normalizer = normalizer_for(sum);
  for (int col = threadIdx.x * ROW_WIDTH; col < p.grid.cols; col += blockDim.x * ROW_WIDTH) {
    auto x = load_from_row(p.x[blockIdx.x], col, p.grid.cols, -INFINITY).floats();
#pragma unroll
    for (int i = 0; i < ROW_WIDTH; ++i) x.at[i] = exp_below(max, x.at[i]) * normalizer;
    store_to_row(p.out[blockIdx.x], col, p.grid.cols, from_float<Element>(x));
  }
}

__global__ void softmax_three_passes(const SoftmaxParams p) {
  Max max;
  read_row(p, [&](float x) { max.value = fmaxf(max.value, x); });
  max = over_block(max);

  RowSum sum;
  read_row(p, [&](float x) { sum.value += exp_below(max.value, x); });
  sum = over_block(sum);

  write_row(p, max.value, sum.value);
}

__global__ void softmax_online(const SoftmaxParams p) {
  MaxAndSum total;
  read_row(p, [&](float x) { total.add(x); });
  total = over_block(total);

  write_row(p, total.max, total.sum);
}

// A thread's slice of the row in its registers, as exp(x - the thread's own maximum).
struct Exponentials {
  RowVector<float> at[VECTORS];
  MaxAndSum own;

  __device__ __forceinline__ Exponentials(const SoftmaxParams& p, const Slice& slice) {
    Loaded<Element> loaded[VECTORS];  // all the loads are in flight before the first is used
#pragma unroll
    for (int v = 0; v < VECTORS; ++v) loaded[v] = slice.load(p.x, v, -INFINITY);
    wait_for_cluster(p.grid);
#pragma unroll
    for (int v = 0; v < VECTORS; ++v) {
      at[v] = loaded[v].floats();
#pragma unroll
      for (float x : at[v].at) own.max = fmaxf(own.max, x);
    }
#pragma unroll
    for (int v = 0; v < VECTORS; ++v) {
#pragma unroll
      for (float& x : at[v].at) {
        x = exp_below(own.max, x);
        own.sum += x;
      }
    }
  }
};

__global__ void __launch_bounds__(MAX_THREADS, 1) softmax_in_registers(const SoftmaxParams p) {
  const Slice slice(p.grid);
  wait_for_inputs();
  let_dependents_start();
  if (slice.row >= p.grid.rows) return;

  Exponentials exps(p, slice);
  const MaxAndSum total = over_row(exps.own, p.grid);
  const float factor = exp_below(total.max, exps.own.max) * normalizer_for(total.sum);
#pragma unroll
  for (int v = 0; v < VECTORS; ++v) {
#pragma unroll
    for (float& x : exps.at[v].at) x *= factor;
    slice.store(p.out, v, from_float<Element>(exps.at[v]));
  }
}

__global__ void __launch_bounds__(MAX_THREADS, 1) softmax_totals(const SoftmaxParams p) {
  wait_for_inputs();
  let_dependents_start();
  leave_in_workspace(Exponentials(p, Slice(p.grid)).own, p.grid);
}

EXPORT int launch(const SoftmaxParams* p, cudaStream_t stream) {
  if (PASSES == 1) return launch_over_rows(softmax_totals, softmax_in_registers, stream, *p);
  const int threads = p->grid.warps * WARP_SIZE;
  if (PASSES == 2) softmax_online<<<p->grid.rows, threads, 0, stream>>>(*p);
  if (PASSES == 3) softmax_three_passes<<<p->grid.rows, threads, 0, stream>>>(*p);
  return cudaGetLastError();
}
