// rows/sample: draws a token from each row of logits, with top-k and top-p, and sorts nothing.
//
// Add Gumbel noise to every logit, and the largest sum wins with exactly its softmax probability.
// So a draw is one reduction. Top-p is by rejection: if the tokens that are likelier than the
// winner weigh p or more, it lies outside the nucleus, and they race again without it. Top-k only
// sets the floor for the first race. A token's noise depends on the seed and its id alone, so the
// result does not depend on how the work is shared out.
//
// A block takes a row, or on Hopper a cluster does. After the first pass, caches serve the row.
/* To compile it alone:
   nvcc -std=c++20 -O3 --expt-relaxed-constexpr -gencode=arch=compute_90a,code=sm_90a -c \
     74_sample.cu -DARCH=90 -DMAX_SHARED_BYTES=232448 -DELEMENT=fp16
*/
#include <float.h>
#include <limits.h>

#include "../common/ptx.cuh"
#include "philox.cuh"
#include "radix_select.cuh"

// families/rows/stages/sample.py packs the same fields.
struct SampleParams {
  RowGrid grid;
  Rows<const Element> logits;
  int64_t* tokens;
  const int64_t* seed;   // in memory, so that a replayed graph can find a new one; null for greedy
  const int64_t* steps;  // for each row, which of that seed's draws this is; null for the first
  float scale;           // log2(e) / temperature
  int top_k;             // 0 for all
  float top_p;
};

// Some tokens of a row: the one with the highest score, the first if they tie, and their weight.
struct Race {
  float score = -INFINITY;
  int winner = INT_MAX;
  float weight = 0;

  __device__ __forceinline__ void enter(int token, float its_score) {
    if (its_score > score) score = its_score, winner = token;
  }

  __device__ __forceinline__ Race over_warp() const {
    const float best = max_over_lanes<WARP_SIZE>(score);
    int first = score == best ? winner : INT_MAX;
#pragma unroll
    for (int bit = WARP_SIZE / 2; bit > 0; bit /= 2) {
      first = min(first, __shfl_xor_sync(ALL_LANES, first, bit));
    }
    return {best, first, sum_over_lanes<WARP_SIZE>(weight)};
  }
};

// NaN counts as -inf, and +inf as the largest float.
__device__ __forceinline__ float cleaned(float logit) {
  return fminf(fmaxf(logit, -INFINITY), FLT_MAX);
}

// One pass: the thread calls visit(first token, logits) on its share of the row, four at a time.
template <class Visit>
__device__ __forceinline__ void read_row(const SampleParams& p, Visit visit) {
  constexpr int IN_FLIGHT = ROW_WIDTH == 4 ? 4 : 2;
  const int row = p.grid.row(), cols = p.grid.cols, stride = p.grid.parts * blockDim.x * ROW_WIDTH;
  const int start = (p.grid.part() * blockDim.x + threadIdx.x) * ROW_WIDTH;
  for (int col = start; col < cols; col += IN_FLIGHT * stride) {
    Loaded<Element> loaded[IN_FLIGHT];
#pragma unroll
    for (int v = 0; v < IN_FLIGHT; ++v) {
      loaded[v] = load_from_row(p.logits[row], col + v * stride, cols, -INFINITY);
    }
#pragma unroll
    for (int v = 0; v < IN_FLIGHT; ++v) {
      if (col + v * stride >= cols) break;
      const RowVector<float> logits = loaded[v].floats();
#pragma unroll
      for (int i = 0; i < ROW_WIDTH; i += 4) {
        const float* x = &logits.at[i];
        visit(col + v * stride + i,
              Vector<float, 4>{cleaned(x[0]), cleaned(x[1]), cleaned(x[2]), cleaned(x[3])});
      }
    }
  }
}

// -log2(-log(1 - u)) for a uniform u. Tiny u decide a race among many, and 1 - u would round them.
__device__ __forceinline__ float gumbel_noise(uint32_t bits) {
  const float u = fminf((bits + 0.5f) * 0x1p-32f, 1 - 0x1p-24f);
  const float series = u * (1 + u * (0.5f + u * (1 / 3.f)));
  return -__log2f(u < 0x1p-6f ? series : -__logf(1 - u));
}

struct Sampler {
  const SampleParams& p;
  float max;
  uint64_t seed;
  uint32_t step;
  int turn = 1;

  // The race among the tokens whose logits reach `floor`.
  __device__ __forceinline__ Race race_from(float floor) {
    Race race;
    read_row(p, [&](int first, Vector<float, 4> x) {
      if (fmaxf(fmaxf(x.at[0], x.at[1]), fmaxf(x.at[2], x.at[3])) < floor) return;
      const FourWords bits = philox(seed, {uint32_t(first / 4), uint32_t(p.grid.row()), step, 0});
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const float log_weight = x.at[i] >= floor ? (x.at[i] - max) * p.scale : -INFINITY;
        race.weight += ptx::exp2(log_weight);
        race.enter(first + i, log_weight + gumbel_noise(bits.at[i]));
      }
    });
    return over_cluster(race, p.grid, turn++);
  }

  __device__ __forceinline__ float weight_above(float logit) {
    RowSum weight;
    read_row(p, [&](int, Vector<float, 4> four) {
#pragma unroll
      for (float x : four.at) weight.value += x > logit ? ptx::exp2((x - max) * p.scale) : 0;
    });
    return over_cluster(weight, p.grid, turn++).value;
  }

  __device__ __forceinline__ float top_k_floor() const {
    if (p.top_k == 0) return -FLT_MAX;
    const auto for_each = [&](auto count) {
      read_row(p, [&](int, Vector<float, 4> four) {
#pragma unroll
        for (float x : four.at) count(x);
      });
    };
    return fmaxf(kth_largest(p.top_k, p.grid.parts, for_each), -FLT_MAX);
  }

  __device__ __forceinline__ int draw() {
    Race race = race_from(top_k_floor());
    const float nucleus = p.top_p * race.weight;
    while (p.top_p < 1) {
      const float logit = cleaned(to_float(p.logits[p.grid.row()][race.winner]));
      if (logit == max || weight_above(logit) < nucleus) break;
      race = race_from(nextafterf(logit, INFINITY));
    }
    return race.winner;
  }
};

__global__ void __launch_bounds__(1024, 1) sample(const __grid_constant__ SampleParams p) {
  wait_for_inputs();
  let_dependents_start();
  const int row = p.grid.row();
  const uint64_t seed = p.seed ? *p.seed : 0;
  const uint32_t step = p.steps ? p.steps[row] : 0;

  Race greedy;
  read_row(p, [&](int first, Vector<float, 4> x) {
#pragma unroll
    for (int i = 0; i < 4; ++i) greedy.enter(first + i, x.at[i]);
  });
  wait_for_cluster(p.grid);
  greedy = over_cluster(greedy, p.grid);

  int token = greedy.winner;
  if (greedy.score == -INFINITY) {
    token = 0;  // no token is possible
  } else if (p.seed) {
    token = Sampler{p, greedy.score, seed, step}.draw();
  }
  if (p.grid.part() == 0 && threadIdx.x == 0) p.tokens[row] = token;
}

EXPORT int launch(const SampleParams* p, cudaStream_t stream) {
  return launch_dependent(sample, p->grid.in_clusters(), stream, *p);
}
