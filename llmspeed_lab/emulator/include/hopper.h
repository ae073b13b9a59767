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
EMU_API void mbarrier_arrive(void* barrier, int more_bytes);
EMU_API void mbarrier_wait(void* barrier, unsigned parity);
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
};

// A box's first element, in the map's order of dimensions.
struct Corner {
  int at[TensorMap::MOST_DIMENSIONS];
};

// Why the driver would refuse the map, or null.
EMU_API const char* fault_of(const TensorMap& map);
// `blocks` has a bit for each block of the cluster that gets the box.
EMU_API void tma_load(void* shared, const TensorMap& map, Corner corner, void* barrier,
                      unsigned blocks);
EMU_API void tma_store(const TensorMap& map, Corner corner, const void* shared);
EMU_API void tma_store_commit();
EMU_API void tma_store_wait(int pending_groups);

EMU_API void stmatrix(void* row, const uint32_t* regs);

struct WgmmaOperand {
  uint64_t descriptor;
  bool along_k;
  const uint32_t* registers = nullptr;  // a lane's fragment, in place of a descriptor
};
EMU_API void wgmma(float* sums, int width, WgmmaOperand a, WgmmaOperand b, bool adds,
                   Format format);
EMU_API void wgmma_commit();
EMU_API void wgmma_wait(int pending_groups);

}  // namespace emu
