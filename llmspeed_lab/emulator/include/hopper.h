// What an emulated kernel can ask of the runtime on Hopper. cuda/hopper/*_ptx.cuh say what each
// does.
#pragma once
#include "emulator.h"

namespace emu {

EMU_API uint32_t shared_offset(const void* address);

EMU_API int cluster_rank();
EMU_API dim3 cluster_size();
EMU_API void* in_block(int rank, const void* own);
// The same for ordinary loads and stores, which a relaxed arrival does not order.
EMU_API void* reach_into_block(int rank, const void* own);
EMU_API void arrive_at_cluster(bool relaxed);
EMU_API void wait_for_cluster();
EMU_API void named_barrier(int number, int threads, bool wait);

EMU_API void mbarrier_init(void* barrier, int arrivals);
EMU_API void mbarrier_invalidate(void* barrier);
EMU_API void mbarrier_expect(void* barrier, int more_bytes);
// Returns the number of the phase that it arrives in.
EMU_API uint32_t mbarrier_arrive(void* barrier, int more_bytes, int arrivals = 1);
EMU_API void mbarrier_wait(void* barrier, unsigned parity);
// Whether that wait would be over at once. If not, the others get a turn.
EMU_API bool mbarrier_test(void* barrier, unsigned parity);
// The thread's cp.async copies so far land with the present phase.
EMU_API void mbarrier_take_copies(void* barrier);
// st.async, whose bytes land with the present phase of a barrier in the same block.
EMU_API void store_async(void* shared, const void* data, int bytes, void* barrier);
EMU_API void fence_for_async();

// The contents of a CUtensorMap. Dimension 0 is the contiguous one.
struct TensorMap {
  static constexpr int MOST_DIMENSIONS = 5;

  char* data;
  uint64_t strides[MOST_DIMENSIONS];  // in bytes, so the first is the size of an element
  uint64_t sizes[MOST_DIMENSIONS];
  uint16_t box[MOST_DIMENSIONS];
  uint16_t dimensions;
  uint16_t swizzled_bytes;  // 0, 32, 64 or 128
  bool is_run;              // of bytes, for a copy that has no map of its own
};

// A box's first element, in the map's order of dimensions.
struct Corner {
  int at[TensorMap::MOST_DIMENSIONS];
};

// Why the driver would refuse the map, or null.
EMU_API const char* fault_of(const TensorMap& map);
// These two give an instruction's map, once they have checked its arguments.
EMU_API const TensorMap& tensor_map(uint64_t address, int dimensions);
EMU_API TensorMap run_of_bytes(const void* global, uint32_t bytes);
// `blocks` has a bit for each block of the cluster that gets the box.
EMU_API void tma_load(void* shared, const TensorMap& map, Corner corner, void* barrier,
                      unsigned blocks);
// If it `adds`, its values are FP32, and are added atomically to those that are there.
EMU_API void tma_store(const TensorMap& map, Corner corner, const void* shared, bool adds = false);
EMU_API void tma_store_commit();
EMU_API void tma_store_wait(int pending_groups);

}  // namespace emu
