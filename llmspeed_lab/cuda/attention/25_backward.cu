// attention/backward: the gradients of q, k and v, and still no score reaches global memory.
//
// The forward pass kept one number per query, its log-sum-exp. From that any tile of weights can be
// made again, with no maximum to look for. With dX for the gradient of X:
//
//   P  = exp(scale * q @ k^T - lse)      dv = P^T @ dout
//   dP = dout @ v^T                      dq = scale * dS @ k
//   dS = P * (dP - delta)                dk = scale * dS^T @ q
//
// delta is a row's sum of P * dP, which is also the much shorter sum of out * dout.
//
// dq adds up over keys, but dk and dv over queries. So there are two passes: in one a block owns
// queries and walks through the keys, and in the other it owns keys and walks through the queries
// (backward_pass.cuh). Making P and dP twice costs seven products for five. In return every sum
// stays in one thread's registers: no atomics, no FP32 copy of dq, and the same bits on every run.
//
// Tunables: UNITS, which picks one of three kernels; OWN_QUERIES and STEP_KEYS for the first pass;
// OWN_KEYS and STEP_QUERIES for the second; STAGES. Workspace: two floats per query.
#include "backward_pass.cuh"

#define CUDA_CORES 0
#define MMA 1
#define WGMMA 2

// Each kernel's header defines launch_pass<Pass>().
#if UNITS == CUDA_CORES
#include "backward_cores.cuh"
#else
#include "backward_strip.cuh"
#if UNITS == MMA
#include "backward_mma.cuh"
#else
#include "backward_hopper.cuh"
#endif
#endif

constexpr int TERMS_THREADS = 256;
constexpr int TERMS_LANES = 8;  // that share a query

// Works out every query's RowTerms, before the passes.
__global__ void __launch_bounds__(TERMS_THREADS) attention_row_terms(const BackwardParams p) {
  constexpr int VECTOR = 16 / sizeof(Element);
  const AttentionParams& a = p.forward;
  const unsigned rows = a.batch * a.heads * a.q_len;
  const unsigned place = blockIdx.x * (TERMS_THREADS / TERMS_LANES) + threadIdx.x / TERMS_LANES;
  const int row = min(place, rows - 1);  // spare lanes have to take part in the shuffles
  const int query = row % a.q_len, head = row / a.q_len % a.heads;
  const int sequence = row / a.q_len / a.heads;
  const Matrix<Element> stored = a.out.matrix(sequence, head);
  const Matrix<const Element> out = {stored.data, stored.row_stride, stored.col_stride};
  const Matrix<const Element> grad_out = p.grad_out.matrix(sequence, head);

  float delta = 0;
  for (int col = threadIdx.x % TERMS_LANES * VECTOR; col < a.head_dim;
       col += TERMS_LANES * VECTOR) {
    const auto x = to_float(load_vector<VECTOR>(out, query, col, a.q_len, a.head_dim));
    const auto dx = to_float(load_vector<VECTOR>(grad_out, query, col, a.q_len, a.head_dim));
#pragma unroll
    for (int i = 0; i < VECTOR; ++i) delta += x.at[i] * dx.at[i];
  }
  delta = sum_over_lanes<TERMS_LANES>(delta);
  if (place >= rows || threadIdx.x % TERMS_LANES != 0) return;

  // The derivative of lse by a score is that score's weight, so its gradient adds P * dlse to dS.
  if (p.grad_lse) delta -= p.grad_lse[row];
  p.row_terms()[row] = RowTerms::of(a.lse[row], delta);
}

EXPORT int launch(const BackwardParams* p, cudaStream_t stream) {
  const AttentionParams& a = p->forward;
  const unsigned rows = a.batch * a.heads * a.q_len;
  const unsigned blocks = ceil_div(rows, TERMS_THREADS / TERMS_LANES);
  attention_row_terms<<<blocks, TERMS_THREADS, 0, stream>>>(*p);
  if (const int error = cudaGetLastError()) return error;
  if (const int error = launch_pass<Pass<DQ>>(*p, stream)) return error;
#if UNITS == MMA && HEAD_DIM > 128  // dk and dv together would take all of a thread's registers
  if (const int error = launch_pass<Pass<DK>>(*p, stream)) return error;
  return launch_pass<Pass<DV>>(*p, stream);
#else
  return launch_pass<Pass<DK | DV>>(*p, stream);
#endif
}
