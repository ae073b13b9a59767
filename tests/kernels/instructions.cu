// Runs one instruction on one warp, so that the emulator's can be held to the real thing.
#include <mma.h>

#include "../../llmspeed_lab/cuda/common/fragment.cuh"

namespace wmma = nvcuda::wmma;

constexpr int WORDS = 8;  // per lane, in and out

enum Instruction {
  LDMATRIX,
  LDMATRIX_TRANSPOSED,
  MMA_M16N8K16,
  MMA_M16N8K8,
  CP_ASYNC,
  SHUFFLE_XOR,
  NARROW,
  WIDEN,
  EXP2,
  WMMA_ROW_MAJOR,
  WMMA_COLUMN_MAJOR,
  WMMA_FROM_GLOBAL,
};

struct Params {
  const uint32_t* in;
  uint32_t* out;
  int instruction;
};

template <class LayoutA, class LayoutB>
__device__ __forceinline__ void run_wmma(const uint32_t* in, uint32_t* out, wmma::layout_t layout) {
  const Element* matrices = reinterpret_cast<const Element*>(in);
  wmma::fragment<wmma::matrix_a, 16, 16, 16, Element, LayoutA> a;
  wmma::fragment<wmma::matrix_b, 16, 16, 16, Element, LayoutB> b;
  wmma::fragment<wmma::accumulator, 16, 16, 16, float> sums;
  wmma::fill_fragment(sums, 0.5f);
  wmma::load_matrix_sync(a, matrices, 16);
  wmma::load_matrix_sync(b, matrices + 256, 16);
  wmma::mma_sync(sums, a, b, sums);
  wmma::store_matrix_sync(reinterpret_cast<float*>(out), sums, 16, layout);
}

__global__ void run_instruction(const Params p) {
  __shared__ __align__(128) uint32_t shared[WARP_SIZE * WORDS];
  const int lane = threadIdx.x;
  const uint32_t* in = p.in + lane * WORDS;
  const float* floats_in = reinterpret_cast<const float*>(in);
  uint32_t* out = p.out + lane * WORDS;
  float* floats_out = reinterpret_cast<float*>(out);
  for (int i = 0; i < WORDS; ++i) shared[lane * WORDS + i] = in[i];
  __syncthreads();

  uint32_t regs[4] = {in[0], in[1], in[2], in[3]};
  float sums[4] = {0.25f * lane, 1, 2, 3};
  const uint32_t* scattered_row = shared + lane * 11 % 64 * 4;
  switch (p.instruction) {
    case LDMATRIX:
    case LDMATRIX_TRANSPOSED:
      if (p.instruction == LDMATRIX) ptx::ldmatrix(regs, scattered_row);
      if (p.instruction != LDMATRIX) ptx::ldmatrix_transposed(regs, scattered_row);
      for (int i = 0; i < 4; ++i) out[i] = regs[i];
      break;
#if ARCH >= 80
    case MMA_M16N8K16:
      ptx::mma_m16n8k16<Element>(sums, regs, in[4], in[5]);
      for (int i = 0; i < 4; ++i) floats_out[i] = sums[i];
      break;
    case CP_ASYNC:
      ptx::cp_async(shared + lane * WORDS, in + 4, lane % 17);
      ptx::cp_async_commit();
      ptx::cp_async_wait<0>();
      for (int i = 0; i < WORDS; ++i) out[i] = shared[lane * WORDS + i];
      break;
#endif
    case MMA_M16N8K8:
      ptx::mma_m16n8k8(sums, in[0], in[1], in[2]);
      for (int i = 0; i < 4; ++i) floats_out[i] = sums[i];
      break;
    case SHUFFLE_XOR:
      for (int i = 0; i < WORDS; ++i) out[i] = __shfl_xor_sync(ALL_LANES, in[i], 4 * i + 1);
      break;
    case NARROW:
      for (int i = 0; i < 4; ++i) out[i] = pack_pair(floats_in[2 * i], floats_in[2 * i + 1]);
      for (int i = 0; i < WORDS; ++i) {
        reinterpret_cast<Element*>(out + 4)[i] = from_float<Element>(floats_in[i]);
      }
      break;
    case WIDEN:
      for (int i = 0; i < WORDS; ++i) {
        floats_out[i] = to_float(reinterpret_cast<const Element*>(in)[i]);
      }
      break;
    case EXP2:
      for (int i = 0; i < WORDS; ++i) floats_out[i] = ptx::exp2(floats_in[i]);
      break;
    case WMMA_ROW_MAJOR:
      run_wmma<wmma::row_major, wmma::row_major>(shared, p.out, wmma::mem_row_major);
      break;
    case WMMA_COLUMN_MAJOR:
      run_wmma<wmma::col_major, wmma::col_major>(shared, p.out, wmma::mem_col_major);
      break;
    case WMMA_FROM_GLOBAL:
      run_wmma<wmma::row_major, wmma::row_major>(p.in, p.out, wmma::mem_row_major);
      break;
  }
}

EXPORT int launch(const Params* p, cudaStream_t stream) {
  run_instruction<<<1, WARP_SIZE, 0, stream>>>(*p);
  return cudaGetLastError();
}
