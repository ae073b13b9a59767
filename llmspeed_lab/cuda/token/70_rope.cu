// Rotates the new tokens' queries and keys in place, and copies their keys and values to the cache.
/* To compile it alone:
   nvcc -std=c++20 -O3 --expt-relaxed-constexpr -gencode=arch=compute_90a,code=sm_90a -c \
     70_rope.cu -DARCH=90 -DMAX_SHARED_BYTES=232448 -DELEMENT=fp16 -DHEAD_DIM=128
*/
#include "../common/dependent_launch.cuh"
#include "rope.cuh"

constexpr int THREADS = 128, BLOCK_HEADS = THREADS / Rope<HEAD_DIM>::LANES;

// engine/kernels/rope.py packs the same fields.
struct RopeParams {
  Element* qkv;                          // [tokens, heads + 2 kv_heads, HEAD_DIM]
  const int64_t *sequences, *positions;  // of each token
  Rotation rotation;
  LayerCache cache;
  int tokens, heads, kv_heads;
};

__global__ void __launch_bounds__(THREADS) rope_and_cache(const RopeParams p) {
  const int token = blockIdx.x, all_heads = p.heads + 2 * p.kv_heads;
  const int head = blockIdx.y * BLOCK_HEADS + threadIdx.x / Rope<HEAD_DIM>::LANES;
  const bool is_query = head < p.heads, is_value = head >= p.heads + p.kv_heads;
  let_dependents_start();
  wait_for_inputs();

  // Lanes without a head, and those with a value, go along for the sake of the shuffles.
  const int64_t position = p.positions[token];
  const Rope<HEAD_DIM> rope(p.rotation, position);
  Element* own = p.qkv + (int64_t(token) * all_heads + head) * HEAD_DIM + rope.col;
  const auto loaded = head < all_heads ? Packed<Element, 8>::load(own) : Packed<Element, 8>();
  Vector<float, 8> x = loaded.floats();
  if (p.rotation.q_gain) {
    const Element* gain = is_query ? p.rotation.q_gain : p.rotation.k_gain;
    x = rope.normalized(x, Packed<Element, 8>::load(gain + rope.col), p.rotation);
  }
  const Vector<Element, 8> rotated = rope.rotated(x);
  if (!is_value) vector_at<8>(own) = rotated;

  if (is_query || head >= all_heads || !p.cache.keys) return;
  const int64_t kv_head = p.sequences[token] * p.kv_heads + (head - p.heads) % p.kv_heads;
  const int64_t offset = p.cache.offset<HEAD_DIM>(kv_head, position) + rope.col;
  if (is_value) {
    vector_at<8>(p.cache.values + offset) = loaded.values();
  } else {
    vector_at<8>(p.cache.keys + offset) = rotated;
  }
}

EXPORT int launch(const RopeParams* p, cudaStream_t stream) {
  const dim3 grid(p->tokens, ceil_div(p->heads + 2 * p->kv_heads, BLOCK_HEADS));
  return launch_dependent(rope_and_cache, {grid, dim3(THREADS)}, stream, *p);
}
