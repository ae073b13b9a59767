// The groups that are parts of a block: tiles, and lanes that happen to be together.
#pragma once
#include <bit>

#include "thread_group.h"

namespace cooperative_groups {

// What both have. Ranks, and the bits of a ballot, count the group's own threads.
class partition : public thread_group {
 public:
  unsigned size() const { return size_; }
  unsigned num_threads() const { return size_; }
  unsigned thread_rank() const { return rank_; }
  unsigned meta_group_size() const { return siblings_; }
  unsigned meta_group_rank() const { return place_; }

  template <class T>
  EMU_INLINE T shfl(T value, int source_rank) const {
    static_assert(sizeof(T) <= 32, "a group's shuffle moves at most 32 bytes");
    const unsigned source = unsigned(source_rank) % size_;
    if (kind_ == Kind::warps) {
      emu::shuffle_in_tile(size_, &value, sizeof value, source);
      return value;
    }
    for (size_t done = 0; done < sizeof value; done += 8) {
      const size_t bytes = sizeof value - done < 8 ? sizeof value - done : 8;
      emu::shuffle(lanes_, reinterpret_cast<char*>(&value) + done, bytes, lane_of(source));
    }
    return value;
  }

  template <class T>
  EMU_INLINE T shfl_up(T value, unsigned delta) const {
    return shfl(value, delta <= rank_ ? rank_ - delta : rank_);
  }

  template <class T>
  EMU_INLINE T shfl_down(T value, unsigned delta) const {
    return shfl(value, rank_ + delta < size_ ? rank_ + delta : rank_);
  }

  EMU_INLINE int any(int vote) const {
    bool found = emu::ballot(lanes_, vote);
    for (unsigned warps = 1; kind_ == Kind::warps && warps * warpSize < size_; warps *= 2) {
      found |= shfl(found, rank_ ^ warps * warpSize);
    }
    return found;
  }
  EMU_INLINE int all(int vote) const { return !any(!vote); }
  EMU_INLINE unsigned ballot(int vote) const { return by_rank(emu::ballot(lanes_, vote)); }

  template <class T>
  EMU_INLINE unsigned match_any(T value) const {
    return by_rank(__match_any_sync(lanes_, value));
  }

  template <class T>
  EMU_INLINE unsigned match_all(T value, int& alike) const {
    return by_rank(__match_all_sync(lanes_, value, &alike));
  }

 protected:
  partition(const thread_group& threads, unsigned siblings, unsigned place)
      : thread_group(threads), siblings_(siblings), place_(place) {}

  static thread_group of_lanes(unsigned lanes) {
    const int rank = std::popcount(lanes & ((1u << emu::lane_id()) - 1));
    return partition(Kind::lanes, std::popcount(lanes), rank, lanes);
  }

  static thread_group of_tile(unsigned size) {
    const unsigned rank = thread_block::thread_rank() % size;
    if (size > warpSize) return partition(Kind::warps, size, rank, 0xffffffff);
    return partition(Kind::lanes, size, rank, ~0u >> (warpSize - size) << (emu::lane_id() - rank));
  }

  int lane_of(unsigned rank) const { return emu::nth_lane(lanes_, rank); }

 private:
  partition(Kind kind, unsigned size, unsigned rank, unsigned lanes)
      : thread_group(kind, size, rank, lanes) {}

  unsigned by_rank(unsigned lanes) const {
    unsigned ranks = 0;
    for (unsigned rank = 0; rank < size_; ++rank) ranks |= (lanes >> lane_of(rank) & 1) << rank;
    return ranks;
  }

  unsigned siblings_ = 1, place_ = 0;
};

class coalesced_group : public partition {
 public:
  explicit coalesced_group(unsigned lanes, unsigned siblings = 1, unsigned place = 0)
      : partition(of_lanes(lanes), siblings, place) {}

  // The `size` neighbours by rank that this thread is among.
  EMU_INLINE static coalesced_group tile_of(const thread_group& parent, unsigned size) {
    if (size > warpSize || !std::has_single_bit(size)) {
      emu::reject("a tile whose size is chosen at run time has 1, 2, 4, 8, 16 or 32 threads");
    }
    const unsigned first = parent.rank_ % warpSize / size * size;
    unsigned lanes = 0;
    for (unsigned rank = first; rank < first + size; ++rank) {
      if (rank < std::popcount(parent.lanes_)) lanes |= 1u << emu::nth_lane(parent.lanes_, rank);
    }
    return coalesced_group(lanes, (parent.size_ + size - 1) / size, parent.rank_ / size);
  }

  // The lanes that bring the same label. Their groups are numbered by their first lanes.
  EMU_INLINE static coalesced_group labeled(const thread_group& parent, uint64_t label) {
    const unsigned lanes = __match_any_sync(parent.lanes_, label), first = lanes & -lanes;
    const unsigned firsts = emu::ballot(parent.lanes_, first == 1u << emu::lane_id());
    return coalesced_group(lanes, std::popcount(firsts), std::popcount(firsts & (first - 1)));
  }

  EMU_INLINE static coalesced_group binary(const thread_group& parent, bool vote) {
    const unsigned for_it = emu::ballot(parent.lanes_, vote);
    if (for_it == 0 || for_it == parent.lanes_) return coalesced_group(parent.lanes_);
    return coalesced_group(vote ? for_it : parent.lanes_ & ~for_it, 2, vote);
  }
};

template <unsigned SIZE, class Parent = void>
class thread_block_tile : public thread_block_tile<SIZE> {
  using thread_block_tile<SIZE>::thread_block_tile;
};

template <unsigned SIZE>
class thread_block_tile<SIZE, void> : public partition {
  static_assert(std::has_single_bit(SIZE) && SIZE <= 512, "a tile has 1, 2, 4 ... 512 threads");

 public:
  thread_block_tile(unsigned parents_size, unsigned rank_in_parent)
      : partition(of_tile(SIZE), (parents_size + SIZE - 1) / SIZE, rank_in_parent / SIZE) {}

  static constexpr unsigned size() { return SIZE; }
  static constexpr unsigned num_threads() { return SIZE; }
  static unsigned thread_rank() { return thread_block::thread_rank() % SIZE; }

  template <class T>
  EMU_INLINE T shfl_xor(T value, unsigned rank_bits) const {
    return shfl(value, rank_ ^ rank_bits);
  }
};

// Older GPUs need this scratch space for tiles of several warps.
template <unsigned MOST_THREADS = 1024>
struct block_tile_memory {};

template <unsigned MOST_THREADS>
thread_block this_thread_block(block_tile_memory<MOST_THREADS>&) {
  return {};
}

template <unsigned SIZE, class Parent>
thread_block_tile<SIZE, Parent> tiled_partition(const Parent& parent) {
  return {unsigned(parent.size()), unsigned(parent.thread_rank())};
}

inline thread_block_tile<1> this_thread() { return tiled_partition<1>(this_thread_block()); }

EMU_INLINE coalesced_group tiled_partition(const thread_group& parent, unsigned size) {
  return coalesced_group::tile_of(parent, size);
}

EMU_INLINE coalesced_group coalesced_threads() { return coalesced_group(emu::active_mask()); }

template <class Label>
EMU_INLINE coalesced_group labeled_partition(const partition& parent, Label label) {
  return coalesced_group::labeled(parent, uint64_t(label));
}

EMU_INLINE coalesced_group binary_partition(const partition& parent, bool vote) {
  return coalesced_group::binary(parent, vote);
}

}  // namespace cooperative_groups
