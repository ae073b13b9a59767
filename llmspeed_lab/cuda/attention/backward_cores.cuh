// A pass of attention/backward on CUDA cores, made of attention/flash's two products.
//
// Shared memory: five FP32 tiles, 63 KB for 64 own rows and steps of 32 at D = 64.
// Registers: a thread's share of P and dP, and of one or two gradients.
#pragma once
#include "backward_pass.cuh"
#include "tile_products.cuh"

// tile_products.cuh calls a block's own rows queries, and those of a step keys.
template <class Pass>
using ShapeOf = TileShape<Pass::OWN, Pass::STEP, Pass::DIM>;

template <class Shape>
struct CoresShared {
  Operands<typename Shape::Queries> own;
  Operands<typename Shape::Keys> step;
  typename Shape::Weights weights;  // dS, and then P
};

template <class Tile>
__device__ __forceinline__ void load_tiles(Operands<Tile>& tiles,
                                           const Operands<Matrix<const Element>>& matrices,
                                           int first, int end, int head_dim) {
  load_tile(tiles.qk, matrices.qk, first, end, head_dim);
  load_tile(tiles.vo, matrices.vo, first, end, head_dim);
}

// sums += factors @ rows. The lanes that share a row of the factors are all in one warp.
template <int ROWS, int OUT_VECTORS, int KEYS, class StepTile, class Weights>
__device__ __forceinline__ void accumulate(Float4 (&sums)[ROWS][OUT_VECTORS],
                                           const float (&factors)[ROWS][KEYS], const StepTile& rows,
                                           Weights& tile) {
#pragma unroll
  for (int i = 0; i < ROWS; ++i) {
#pragma unroll
    for (int j = 0; j < KEYS; ++j) tile.at[row_of(i)][key_of(j)] = factors[i][j];
  }
  __syncwarp();
  // A step is added up apart. Term by term, the roundings of a long sum would show in FP32.
  Float4 part[ROWS][OUT_VECTORS] = {};
  multiply_values(part, tile, rows);
  __syncwarp();
#pragma unroll
  for (int i = 0; i < ROWS; ++i) {
#pragma unroll
    for (int j = 0; j < 4 * OUT_VECTORS; ++j) sums[i][j / 4].at[j % 4] += part[i][j / 4].at[j % 4];
  }
}

template <class Pass, int ROWS, int OUT_VECTORS>
__device__ __forceinline__ void store_gradient(const Pass& pass, const Matrix<Element>& gradient,
                                               Float4 (&sums)[ROWS][OUT_VECTORS], float factor) {
  const AttentionParams& a = pass.p.forward;
#pragma unroll
  for (int i = 0; i < ROWS; ++i) {
    const int row = pass.first_own + row_of(i);
    scale_row(sums[i], factor);
#pragma unroll
    for (int j = 0; j < OUT_VECTORS; ++j) {
      if (!pass.is_live(row)) sums[i][j] = {};
      store_vector(gradient, row, column_of(j), pass.end_own(), a.head_dim,
                   from_float<Element>(sums[i][j]));
    }
  }
}

template <class Pass>
__global__ void __launch_bounds__(TILE_THREADS, 1)
    attention_backward_cores(const BackwardParams p) {
  using Shape = ShapeOf<Pass>;
  auto& shared = shared_memory<CoresShared<Shape>>();
  const AttentionParams& a = p.forward;
  const Pass pass(p);
  load_tiles(shared.own, pass.own_rows(), pass.first_own, pass.end_live, a.head_dim);
  typename Shape::Outputs grad_qk = {}, grad_v = {};

  Step step = pass.first_step();
  for (int left = pass.steps(); left > 0; --left, step = pass.after(step)) {
    load_tiles(shared.step, pass.rows_of(step), step.first, pass.end_other, a.head_dim);
    __syncthreads();
    typename Shape::Scores weights, grads;  // S and dP, which become P and dS
    multiply_keys(weights, shared.own.qk, shared.step.qk, a.head_dim);
    multiply_keys(grads, shared.own.vo, shared.step.vo, a.head_dim);

#pragma unroll
    for (int i = 0; i < Shape::ROWS; ++i) {
#pragma unroll
      for (int j = 0; j < Shape::KEYS; ++j) {
        const int own = pass.first_own + row_of(i), other = step.first + key_of(j);
        const auto [lse, delta] =
            Pass::BY_KEYS ? pass.terms_of(step.head, other) : pass.terms_of(pass.own_head, own);
        const bool hidden = Pass::is_hidden(other, pass.edges_of(own));
        const float score = cap(weights[i][j], a);
        // These scores are not added up in the forward's order, so a huge one may pass its lse.
        weights[i][j] = hidden ? 0 : __saturatef(weight_of(score, score_scale(a), lse));
        grads[i][j] = weights[i][j] * slope_of_cap(score) * (grads[i][j] - delta);
      }
    }

    accumulate(grad_qk, grads, shared.step.qk, shared.weights);
    if constexpr (Pass::MAKES_V) accumulate(grad_v, weights, shared.step.vo, shared.weights);
    __syncthreads();  // the next step overwrites this one
  }

  store_gradient(pass, pass.grad_qk(), grad_qk, a.scale);
  if constexpr (Pass::MAKES_V) store_gradient(pass, pass.grad_v(), grad_v, 1);
}

template <class Pass>
cudaError_t launch_cores_pass(const BackwardParams& p, cudaStream_t stream) {
  return launch_with_shared<CoresShared<ShapeOf<Pass>>>(
      attention_backward_cores<Pass>, Pass::blocks(p.forward), TILE_THREADS, stream, p);
}
