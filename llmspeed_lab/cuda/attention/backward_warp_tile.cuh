// What attention/backward does between its products on tensor cores, for mma.sync and wgmma alike.
//
// A warp has 16 of the block's own rows. Its sums of S and dP become P and dS where they are, and
// rounded to 16 bits they are the left operands of the next products. That is why the pass by keys
// works on S^T: nothing has to be transposed through shared memory.
#pragma once
#include "../common/fragment.cuh"
#include "backward_pass.cuh"

// The RowTerms of a step's queries, in shared memory. Only the pass by keys uses them.
template <int STEP>
struct alignas(8) StepTerms {
  float lse[STEP], minus_delta[STEP];

  __device__ __forceinline__ void set(int column, RowTerms terms) {
    lse[column] = terms.lse;
    minus_delta[column] = -terms.delta;
  }
};

// A lane has parts of two rows. Of a Sums, at[e] lies in row e / 2 and column e % 2 of those.
template <class Pass>
struct WarpTile {
  static constexpr int STEP = Pass::STEP;

  const Pass& pass;
  const int first_row;
  RowTerms own_terms[2];                    // only the pass by queries uses them
  Sums weights[STEP / 8], grads[STEP / 8];  // S and dP, which become P and dS
  Sums sloped[STEP / 8];                    // under a soft cap: P times the slope of tanh
  Sums grad_qk[Pass::DIM / 8] = {}, grad_v[Pass::DIM / 8] = {};

  __device__ __forceinline__ WarpTile(const Pass& pass, int warp)
      : pass(pass), first_row(pass.first_own + 16 * warp) {
    if constexpr (!Pass::BY_KEYS) {
      own_terms[0] = pass.terms_of(pass.own_head, row(0));
      own_terms[1] = pass.terms_of(pass.own_head, row(1));
    }
  }

  __device__ __forceinline__ int row(int lower) const {
    return first_row + 8 * lower + threadIdx.x % WARP_SIZE / 4;
  }
  static __device__ __forceinline__ int first_column() { return threadIdx.x % 4 * 2; }

  // P = exp(scale * S - lse)
  __device__ __forceinline__ void make_weights(Step step, const StepTerms<STEP>& terms) {
    cap_scores(step);
    exponentiate(step, terms);
  }

  // A cap is positive, as a scale need not be, so here one mask can serve both P and `sloped`.
  __device__ __forceinline__ void cap_scores(Step step) {
    cap(weights, pass.p.forward);
    if (HAS_SOFTCAP && pass.is_masked(first_row, 16, step)) mask(step, -INFINITY);
  }

  __device__ __forceinline__ void exponentiate(Step step, const StepTerms<STEP>& terms) {
#pragma unroll
    for (int j = 0; j < STEP / 8; ++j) {
      const Pair columns = pair_in(terms.lse, j);
#pragma unroll
      for (int e = 0; e < 4; ++e) {
        const float lse = Pass::BY_KEYS ? columns.at[e % 2] : own_terms[e / 2].lse;
        const float score = weights[j].at[e];
        weights[j].at[e] = weight_of(score, score_scale(pass.p.forward), lse);
        if (HAS_SOFTCAP) sloped[j].at[e] = weights[j].at[e] * slope_of_cap(score);
      }
    }
    if (!HAS_SOFTCAP && pass.is_masked(first_row, 16, step)) mask(step, 0);
  }

  // dS = P * (dP - delta)
  __device__ __forceinline__ void make_grads(const StepTerms<STEP>& terms) {
#pragma unroll
    for (int i = 0; i < STEP / 2; ++i) grads[i / 4].at[i % 4] += minus_delta(terms, i / 4, i % 4);
    weigh_grads();
  }

  // The same in two halves. If dP is summed on top of -delta, less is left to do once it is there.
  __device__ __forceinline__ void preset_grads(const StepTerms<STEP>& terms) {
#pragma unroll
    for (int i = 0; i < STEP / 2; ++i) grads[i / 4].at[i % 4] = minus_delta(terms, i / 4, i % 4);
  }

  __device__ __forceinline__ void weigh_grads() {
#pragma unroll
    for (int i = 0; i < STEP / 2; ++i) {
      grads[i / 4].at[i % 4] *= (HAS_SOFTCAP ? sloped : weights)[i / 4].at[i % 4];
    }
  }

  // The scale was left out of dS, and the rows of padding were never masked.
  __device__ __forceinline__ void finish() {
#pragma unroll
    for (int i = 0; i < Pass::DIM / 2; ++i) {
      const bool live = pass.is_live(row(i % 4 / 2));
      float &qk = grad_qk[i / 4].at[i % 4], &v = grad_v[i / 4].at[i % 4];
      qk = live ? qk * pass.p.forward.scale : 0;
      v = live ? v : 0;
    }
  }

 private:
  using Pair = Vector<float, 2>;

  static __device__ __forceinline__ Pair pair_in(const float (&terms)[STEP], int j) {
    if constexpr (Pass::BY_KEYS) return vector_at<2>(&terms[8 * j + first_column()]);
    return {};
  }

  __device__ __forceinline__ float minus_delta(const StepTerms<STEP>& terms, int j, int e) const {
    return Pass::BY_KEYS ? pair_in(terms.minus_delta, j).at[e % 2] : -own_terms[e / 2].delta;
  }

  __device__ __forceinline__ void mask(Step step, float hidden) {
    const int corner = step.first + first_column();
    Edges edges[2] = {pass.edges_of(row(0)), pass.edges_of(row(1))};
#pragma unroll
    for (Edges& each : edges) each = {each.diagonal - corner, each.window - corner};
#pragma unroll
    for (int i = 0; i < STEP / 2; ++i) {
      if (Pass::is_hidden(i / 4 * 8 + i % 2, edges[i % 4 / 2])) weights[i / 4].at[i % 4] = hidden;
    }
  }
};
