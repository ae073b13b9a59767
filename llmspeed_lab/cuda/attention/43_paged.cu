// attention/paged: attention/decode over a cache in pages, so that no sequence reserves any room.
//
// Keys and values lie in one pool of pages, [pages, kv_heads, page_size, HEAD_DIM], and a block
// table lists each sequence's pages in order. All that changes is how a token's address is found,
// but that now takes a load, which the key's own load has to wait for. Two things hide it. Steps
// begin at multiples of 16, the smallest page, so one entry of the table serves a run of 16 keys.
// And each step's entries are loaded one step ahead (StepLoader in decode_steps.cuh).
//
// Only the entries of keys that the query sees are read, so the others may hold anything.
//
// Tunables, shared memory and registers are attention/decode's. PAGE_ID is the table's type.
/* To compile it alone:
   nvcc -std=c++20 -O3 --expt-relaxed-constexpr -gencode=arch=compute_90a,code=sm_90a -c \
     43_paged.cu -DARCH=90 -DMAX_SHARED_BYTES=232448 -DELEMENT=fp16 -DHEAD_DIM=128 -DCACHE=0 \
     -DPAGE_ID=int32_t -DQUERY_HEADS=8 -DWARPS=4 -DSTEP=16 -DBUFFERS=3 -DRESIDENT=2
*/
#include "../token/stream.cuh"
#include "block_table.cuh"
#include "decode_steps.cuh"

using Shape = DecodeShape<HEAD_DIM, CACHE, QUERY_HEADS, WARPS, STEP, BUFFERS>;
using Shared = DecodeShared<Shape>;

// families/attention/decode/call.py packs the same fields.
struct PagedParams {
  DecodeParams decode;  // the first dimension of its keys, values and factors is the pool's pages
  BlockTable<PAGE_ID> table;
};

struct PagedCache {
  using Entry = PAGE_ID;
  const BlockTable<PAGE_ID>& table;
  int sequence;

  __device__ __forceinline__ Entry look_up(int key) const { return table.id_of(sequence, key); }

  // The host cannot check a table on the GPU without waiting, so a stray id is kept in the pool.
  __device__ __forceinline__ Place place(Entry id, int key) const {
    const int page = id < 0 ? 0 : id < table.pages ? int(id) : table.pages - 1;
    return {page, table.slot_of(key)};
  }

  // The first look-up has nothing to hide behind, but this at least makes it a hit in L2.
  __device__ __forceinline__ void prefetch(int capacity) const {
    const int64_t key = int64_t(threadIdx.x * 32 / sizeof(Entry)) << table.page_bits;
    if (key < capacity) prefetch_to_l2(&table.id_of(sequence, key));
  }
};

__global__ void __launch_bounds__(Shape::BLOCK_THREADS, RESIDENT)
    attention_paged(const PagedParams paged) {
  const DecodeParams& decode = paged.decode;
  const Work work = find_work<Shape>(decode);
  const PagedCache cache = {paged.table, work.sequence};
  cache.prefetch(decode.attention.kv_len);
  if (work.sequence >= decode.attention.batch) return;  // never: see follow_previous_kernel()
  follow_previous_kernel();

  const auto keys = split_keys<Shape, RUN>(decode, work);  // so that no run lies in two pages
  WarpAttention<Shape> warp(decode.attention, work.sequence, work.first_head, work.heads);
  for_each_step<Shape>(decode, cache, work.kv_head, keys,
                       [&](const KvStep<Shape>& step, int first) {
                         warp.take(decode.attention, step, first, keys);
                       });
  merge_teams(decode, work, warp, shared_memory<Shared>().results);
}

EXPORT int launch(const PagedParams* paged, cudaStream_t stream) {
  return launch_splits<Shape, Shared>(attention_paged, *paged, paged->decode, stream);
}
