// Warp specialisation: a block's first warpgroups are consumers, and its producers come after them.
#pragma once
#include "wgmma_ptx.cuh"

// One thread could do the producing. But with REALLOCATES there is a whole warpgroup of them, which
// gives its registers to the consumers.
template <int WARPGROUPS, bool REALLOCATES = (WARPGROUPS > 1), int PRODUCERS = REALLOCATES ? 4 : 1>
struct WarpRoles {
  static constexpr int CONSUMERS = WARPGROUPS;
  static constexpr int CONSUMER_WARPS = 4 * CONSUMERS, PRODUCER_WARPS = PRODUCERS;
  static constexpr int CONSUMER_THREADS = CONSUMER_WARPS * WARP_SIZE;
  static constexpr int THREADS = CONSUMER_THREADS + PRODUCER_WARPS * WARP_SIZE;

  static constexpr bool MOVES_REGISTERS = REALLOCATES;
  static constexpr int PRODUCER_REGISTERS = CONSUMERS == 2 ? 40 : 32;
  static constexpr int CONSUMER_REGISTERS = CONSUMERS == 2 ? 232 : CONSUMERS == 3 ? 160 : 112;
};
