// The first kernel of a step: each token's row of the embedding table.
//
// It is not launched early. So all earlier steps have ended before any kernel of this one starts,
// and those may read the positions and the KV cache without waiting.
/* To compile it alone:
   nvcc -std=c++20 -O3 --expt-relaxed-constexpr -gencode=arch=compute_90a,code=sm_90a -c \
     70_embed.cu -DARCH=90 -DMAX_SHARED_BYTES=232448 -DELEMENT=fp16
*/
#include "../common/dependent_launch.cuh"

constexpr int THREADS = 256;

// engine/kernels/embed.py packs the same fields.
struct EmbedParams {
  const Element* table;
  const int64_t* tokens;
  Element* out;
  int count, width;  // which is a multiple of 8
};

__global__ void embed(const EmbedParams p) {
  let_dependents_start();
  const Element* from = p.table + p.tokens[blockIdx.x] * p.width;
  Element* to = p.out + int64_t(blockIdx.x) * p.width;
  for (int col = 8 * threadIdx.x; col < p.width; col += 8 * THREADS) {
    vector_at<8>(to + col) = vector_at<8>(from + col);
  }
}

EXPORT int launch(const EmbedParams* p, cudaStream_t stream) {
  embed<<<p->count, THREADS, 0, stream>>>(*p);
  return cudaGetLastError();
}
