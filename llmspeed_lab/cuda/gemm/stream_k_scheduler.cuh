// Stream-K's schedule. Workers take whole tiles for as many waves as are full. The steps of the
// remaining tiles are laid end to end, and cut into equal shares.
#pragma once
#include "../common/fast_divisor.cuh"

// A run of one tile's steps.
struct Segment {
  int tile, first_step, end_step;
};

// families/gemm/stream_k.py packs the same fields, and chooses them.
struct StreamKSchedule {
  int workers, tiles, steps;
  int whole_tiles, shares;  // of the rest; each is at least a step, and later workers get none
};

// A block can load nothing until it knows its first segment, so that takes no division.
struct StreamKScheduler : StreamKSchedule {
  FastDivisor by_steps = FastDivisor::of(steps), by_shares = FastDivisor::of(shares);

  // Where a worker's share starts, among the steps that are laid end to end.
  __device__ __forceinline__ int share_start(int worker) const {
    return uint64_t((tiles - whole_tiles) * steps) * min(worker, shares) / by_shares;
  }

  // How many workers before this one have steps of the tile.
  __device__ __forceinline__ int others_in(int tile, int worker) const {
    int first = worker;
    while (share_start(first) > (tile - whole_tiles) * steps) --first;
    return worker - first;
  }
};

// One worker's segments. It goes through its share backwards, tile by tile. So it begins with the
// head of a tile that a later worker will finish, and that worker comes to the tail last. It also
// keeps the workers at about the same k, where they can share their loads in L2.
class Segments {
 public:
  __device__ __forceinline__ Segments(const StreamKScheduler& schedule, int worker)
      : schedule_(schedule),
        tile_(worker),
        start_(schedule.share_start(worker)),
        end_(schedule.share_start(worker + 1)) {}

  // False once there are no more.
  __device__ __forceinline__ bool next(Segment& segment) {
    const int steps = schedule_.steps;
    if (tile_ < schedule_.whole_tiles) {
      segment = {tile_, 0, steps};
      tile_ += schedule_.workers;
      return true;
    }
    if (end_ == start_) return false;
    const int tile = (end_ - 1) / schedule_.by_steps, first = max(start_, tile * steps);
    segment = {schedule_.whole_tiles + tile, first - tile * steps, end_ - tile * steps};
    end_ = first;
    return true;
  }

 private:
  const StreamKScheduler& schedule_;
  int tile_, start_, end_;
};
