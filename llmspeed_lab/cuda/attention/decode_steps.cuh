// The two ways in which a step's keys and values reach a warp: straight from global memory, or
// through a pipeline in shared memory, from which several warps can read the same ones.
//
// Either asks a Cache where a token is, in two parts. look_up(key) may load something, and serves
// the RUN keys from there on. place(entry, key) is arithmetic on what it returned.
#pragma once
#include "../common/swizzled_tile.cuh"
#include "decode_splits.cuh"

constexpr int RUN = 16;

// The indices of a token in the first and third dimensions of the cache's tensors.
struct Place {
  int matrix, row;
};

// Where the tokens of the step from key `first` on are.
template <class Shape, class Cache, class BlockKeys>
struct StepPlaces {
  int first;
  typename Cache::Entry entries[Shape::KEYS / RUN] = {};

  __device__ __forceinline__ StepPlaces(const Cache& cache, const BlockKeys& keys, int first)
      : first(first) {
#pragma unroll
    for (int run = 0; run < Shape::KEYS / RUN; ++run) {
      if (first < keys.end) entries[run] = cache.look_up(keys.nearest(first + run * RUN));
    }
  }
};

template <class Shape, class Cache, class BlockKeys>
struct StepLoader {
  using Places = StepPlaces<Shape, Cache, BlockKeys>;
  static constexpr int STRIDE = Shape::TEAMS * Shape::KEYS;  // the teams take steps in turn
  const DecodeParams& decode;
  const Cache& cache;
  const BlockKeys& keys;
  int kv_head;
  // The shuffle tells the compiler that the lanes agree, and so that the main loop cannot diverge.
  int team = __shfl_sync(ALL_LANES, Shape::team(), 0);
  Places next{cache, keys, keys.start + team * Shape::KEYS};

  // The look-up for the step after this one is under way while this one's bytes are.
  __device__ __forceinline__ Places advance() {
    const Places current = next;
    next = Places(cache, keys, current.first + STRIDE);
    return current;
  }

  // `run` is key / RUN. It is given apart so that the compiler knows it.
  template <class T>
  __device__ __forceinline__ const T* row(const Heads<const T>& tensor, const Places& step, int run,
                                          int key) const {
    const Place place = cache.place(step.entries[run], keys.nearest(step.first + key));
    return &tensor.matrix(place.matrix, kv_head)(place.row, 0);
  }

  // A run's rows from its `row`-th on, whether or not they are the block's keys.
  __device__ __forceinline__ Matrix<const Element> run_from(const Heads<const Element>& tensor,
                                                            const Places& step, int run,
                                                            int row) const {
    const Place place = cache.place(step.entries[run], step.first + run * RUN + row);
    Matrix<const Element> rows = tensor.matrix(place.matrix, kv_head);
    rows.data += place.row * rows.row_stride;
    return rows;
  }
};

// Each key has one reader, whose lanes load it straight into their fragments.
template <class Shape, class Loader, class Take>
__device__ __forceinline__ void stream_steps(Loader& loader, Take take) {
  using Factors = typename Shape::Factors;
  const DecodeParams& decode = loader.decode;
#pragma unroll 1
  while (loader.next.first < loader.keys.end) {
    const auto places = loader.advance();
    KvStep<Shape> step;
#pragma unroll
    for (int j = 0; j < Shape::KEYS / 8; ++j) {
      const int key = 8 * j + lane_row();
      step.keys[j].load(loader.row(decode.attention.k, places, j / 2, key), lane_pair());
    }
#pragma unroll
    for (int i = 0; i < step.OWN; ++i) {
      const auto row = [&](auto& tensor) {
        return loader.row(tensor, places, i / 4, step.own_key(i));
      };
      step.values[i].load(row(decode.attention.v), lane_row());
      if constexpr (Shape::IS_FP8) {
        step.k_factors[i] = *reinterpret_cast<const Factors*>(row(decode.k_factors));
        step.v_factors[i] = *reinterpret_cast<const Factors*>(row(decode.v_factors));
      }
    }
    take(step, places.first);
  }
}

// start_copy() for a token's one or two factors.
template <int COUNT>
__device__ __forceinline__ void start_copy(Vector<float, COUNT>& shared, const float* global) {
#if ARCH >= 80
  asm volatile("cp.async.ca.shared.global [%0], [%1], %2;"
               :
               : "r"(ptx::shared_address(&shared)), "l"(global), "n"(4 * COUNT)
               : "memory");
#else
  shared = vector_at<COUNT>(global);
#endif
}

// One step in shared memory, which a team's threads fill together and each of its warps reads.
template <class Shape>
struct alignas(128) SharedStep {
  static constexpr int ROW_CHUNKS = Shape::DIM / (Shape::IS_FP8 ? 2 : 1) / CHUNK;
  static constexpr int TEAM_THREADS = Shape::TEAM_WARPS * WARP_SIZE;
  static constexpr int ROWS_PER_PASS = TEAM_THREADS / ROW_CHUNKS;
  Element keys[Shape::KEYS][ROW_CHUNKS * CHUNK], values[Shape::KEYS][ROW_CHUNKS * CHUNK];
  typename Shape::Factors k_factors[Shape::KEYS], v_factors[Shape::KEYS];

  // Eight lanes read four chunks of two neighbouring keys, or two chunks of every other value.
  // With this order of the chunks, either covers all the banks.
  static __device__ __forceinline__ int swizzle(int row) {
    return ((row & 6) ^ (row % 2 * 4)) % ROW_CHUNKS;
  }

  template <class Loader>
  __device__ __forceinline__ void start_filling(const Loader& loader,
                                                const typename Loader::Places& places) {
    const DecodeParams& decode = loader.decode;
    const unsigned thread = threadIdx.x % TEAM_THREADS;
    const int row = thread / ROW_CHUNKS, chunk = thread % ROW_CHUNKS;
    if (ROWS_PER_PASS > RUN && row >= RUN) return;
#pragma unroll
    for (int run = 0; run < Shape::KEYS / RUN; ++run) {
      // A run's rows are evenly spaced, so each further copy costs only an addition. Keys that are
      // not the block's become zeros: padding may hold NaN.
      const auto k = loader.run_from(decode.attention.k, places, run, row);
      const auto v = loader.run_from(decode.attention.v, places, run, row);
#pragma unroll
      for (int down = 0; down < RUN; down += ROWS_PER_PASS) {
        const int key = run * RUN + down + row, to = (chunk ^ swizzle(key)) * CHUNK;
        const bool exists = loader.keys.has(places.first + key);
        start_copy(&keys[key][to], k.data + down * k.row_stride + chunk * CHUNK, exists);
        start_copy(&values[key][to], v.data + down * v.row_stride + chunk * CHUNK, exists);
      }
      if (Shape::IS_FP8 && thread < RUN) {
        const int key = run * RUN + thread;
        start_copy(k_factors[key], loader.row(decode.k_factors, places, run, key));
        start_copy(v_factors[key], loader.row(decode.v_factors, places, run, key));
      }
    }
  }

  __device__ __forceinline__ KvStep<Shape> read() const {
    KvStep<Shape> step;
#pragma unroll
    for (int j = 0; j < Shape::KEYS / 8; ++j) {
      step.keys[j].load(keys[8 * j + lane_row()], lane_pair(), swizzle(lane_row()));
    }
#pragma unroll
    for (int i = 0; i < step.OWN; ++i) {
      const int key = step.own_key(i);
      step.values[i].load(values[key], lane_row(), swizzle(step.own_key(i % 2)));
      if constexpr (Shape::IS_FP8)
        step.k_factors[i] = k_factors[key], step.v_factors[i] = v_factors[key];
    }
    return step;
  }
};

template <class Shape>
using Pipeline = SharedStep<Shape>[Shape::SLOTS][Shape::TEAMS];

// The multistage pipeline of gemm/mma: while one slot is read, the others are being filled.
template <class Shape, class Loader, class Take>
__device__ __forceinline__ void pipe_steps(Loader& loader, Pipeline<Shape>& pipeline, Take take) {
  const auto start_next = [&](int slot) {
    const auto places = loader.advance();
    if (places.first < loader.keys.end) pipeline[slot][loader.team].start_filling(loader, places);
    commit_copies();
  };
#pragma unroll
  for (int slot = 0; slot < Shape::SLOTS - 1; ++slot) start_next(slot);

  int slot = 0, free_slot = Shape::SLOTS - 1;
#pragma unroll 1
  for (int turn = loader.keys.start; turn < loader.keys.end; turn += Loader::STRIDE) {
    wait_for_copies<Shape::SLOTS - 2>();
    __syncthreads();  // this slot is full, and everyone is done with the one before
    start_next(free_slot);
    const int first = turn + loader.team * Shape::KEYS;
    if (first < loader.keys.end) take(pipeline[slot][loader.team].read(), first);
    free_slot = slot;
    slot = slot == Shape::SLOTS - 1 ? 0 : slot + 1;
  }
  __syncthreads();  // the teams' results will take the pipeline's place
}

template <class Shape, bool IS_PIPED = (Shape::SLOTS > 0)>
union DecodeShared {
  TeamResults<Shape> results;
};

template <class Shape>
union DecodeShared<Shape, true> {
  TeamResults<Shape> results;
  Pipeline<Shape> pipeline;
};

// Calls take(step, its first key) for each of this warp's steps.
template <class Shape, class Cache, class BlockKeys, class Take>
__device__ __forceinline__ void for_each_step(const DecodeParams& decode, const Cache& cache,
                                              int kv_head, const BlockKeys& keys, Take take) {
  StepLoader<Shape, Cache, BlockKeys> loader{decode, cache, keys, kv_head};
  if constexpr (Shape::SLOTS > 0) {
    pipe_steps<Shape>(loader, shared_memory<DecodeShared<Shape>>().pipeline, take);
  } else {
    stream_steps<Shape>(loader, take);
  }
}
