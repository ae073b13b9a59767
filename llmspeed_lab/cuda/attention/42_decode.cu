// attention/decode: one query per head, where all that counts is to read the cache once, and fast.
//
// With one query there are no tiles of queries to spread over the GPU, so the keys are split: over
// blocks, and within a block over warps. Each part keeps its own maximum and sum, and they merge at
// the end (decode_splits.cuh). The query heads that share a key head go through its keys together,
// as the rows of a fragment (decode_warp.cuh). Up to 16 fit in one warp, which can then load its
// keys straight into registers. More take several warps, which share them through a pipeline in
// shared memory (decode_steps.cuh). On Hopper that pipeline is a little quicker for few heads too.
//
// Tunables: QUERY_HEADS, those of a block; WARPS; STEP, the keys that a warp takes at once;
// BUFFERS, the depth of that pipeline, or 0 for none; and RESIDENT, the blocks that have to fit on
// a multiprocessor. The number of splits is an argument.
// CACHE is 0 for 16 bits, and otherwise the floats that each token of an FP8 cache has.
// Shared memory: the pipeline, and then each warp's result: 4 KB for 8 heads with HEAD_DIM 128.
// Registers: at that size, 64 for 16 keys and values of 16 bits, and 32 outputs per thread.
/* To compile it alone:
   nvcc -std=c++20 -O3 --expt-relaxed-constexpr -gencode=arch=compute_90a,code=sm_90a -c \
     42_decode.cu -DARCH=90 -DMAX_SHARED_BYTES=232448 -DELEMENT=fp16 -DHEAD_DIM=128 -DCACHE=0 \
     -DQUERY_HEADS=8 -DWARPS=4 -DSTEP=16 -DBUFFERS=3 -DRESIDENT=2
*/
#include "decode_steps.cuh"

using Shape = DecodeShape<HEAD_DIM, CACHE, QUERY_HEADS, WARPS, STEP, BUFFERS>;
using Shared = DecodeShared<Shape>;

// Each sequence has a matrix of its own, with a row for each token: there is nothing to look up.
struct ContiguousCache {
  struct Entry {};
  int sequence;

  __device__ __forceinline__ Entry look_up(int) const { return {}; }
  __device__ __forceinline__ Place place(Entry, int key) const { return {sequence, key}; }
};

// One block for each split of the keys, and each QUERY_HEADS queries that share them.
__global__ void __launch_bounds__(Shape::BLOCK_THREADS, RESIDENT)
    attention_decode(const DecodeParams decode) {
  const Work work = find_work<Shape>(decode);
  const ContiguousCache cache = {work.sequence};
  if (work.sequence >= decode.attention.batch) return;  // never: see follow_previous_kernel()
  follow_previous_kernel();

  const auto keys = split_keys<Shape>(decode, work);
  WarpAttention<Shape> warp(decode.attention, work.sequence, work.first_head, work.heads);
  for_each_step<Shape>(decode, cache, work.kv_head, keys,
                       [&](const KvStep<Shape>& step, int first) {
                         warp.take(decode.attention, step, first, keys);
                       });
  merge_teams(decode, work, warp, shared_memory<Shared>().results);
}

EXPORT int launch(const DecodeParams* decode, cudaStream_t stream) {
  return launch_splits<Shape, Shared>(attention_decode, *decode, *decode, stream);
}
