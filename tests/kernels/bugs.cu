// Planted bugs, for the emulator and for compute-sanitizer to find. Each is marked by its name.
#include "../../llmspeed_lab/cuda/common/launch.cuh"
#include "../../llmspeed_lab/cuda/common/ptx.cuh"

enum Bug {
  NONE,
  GLOBAL_OVERRUN,
  SHARED_OVERRUN,
  MISALIGNED,
  READ_AFTER_WRITE,
  WRITE_AFTER_READ,
  WRITE_AFTER_WRITE,
  WARP_BARRIER_ONLY,
  UNWRITTEN,
  DIVERGENT_BARRIER,
  DEADLOCK,
  MISSING_WAIT,
  LANE_OUTSIDE_MASK,
  TOO_MANY_THREADS,
  TOO_TALL_GRID,
  TOO_MUCH_SHARED,
};

constexpr int THREADS = 64;

struct Params {
  float* data;  // THREADS of them
  int bug;
};

__global__ void buggy(const Params p) {
  __shared__ __align__(16) float tile[THREADS], spare[THREADS];
  const int t = threadIdx.x, other = (t + WARP_SIZE) % THREADS;
  float value = p.data[t];
  tile[t] = value;

  if (p.bug == WARP_BARRIER_ONLY) __syncwarp();
  if (p.bug == READ_AFTER_WRITE && t >= 32) value += tile[other];   // READ_AFTER_WRITE
  if (p.bug == WARP_BARRIER_ONLY && t >= 32) value += tile[other];  // WARP_BARRIER_ONLY
  __syncthreads();
  value += tile[other];

  switch (p.bug) {
    case GLOBAL_OVERRUN:
      p.data[t + 1] = value;  // GLOBAL_OVERRUN
      break;
    case SHARED_OVERRUN:
      spare[t + 1] = value;  // SHARED_OVERRUN
      break;
    case MISALIGNED: {
      const Vector<float, 4> four = vector_at<4>(p.data + 1);  // MISALIGNED
      value += four.at[0];
      break;
    }
    case WRITE_AFTER_READ:
      if (t < 32) tile[t] = value;  // WRITE_AFTER_READ
      break;
    case WRITE_AFTER_WRITE:
      spare[0] = t;  // WRITE_AFTER_WRITE
      break;
    case UNWRITTEN:
      value += spare[t];  // UNWRITTEN
      break;
    case DIVERGENT_BARRIER:
      if (t < 32) __syncthreads();
      if (t >= 32) __syncthreads();  // DIVERGENT_BARRIER
      break;
    case DEADLOCK:
      if (t % 2 == 0) __syncthreads();  // DEADLOCK
      __syncwarp();
      break;
#if ARCH >= 80
    case MISSING_WAIT:
      if (t == 0) ptx::cp_async(spare, p.data, 16);
      __syncthreads();
      value += spare[0];  // MISSING_WAIT
      break;
#endif
    case LANE_OUTSIDE_MASK:
      if (t <= 16) __syncwarp(0xffff);  // LANE_OUTSIDE_MASK
      break;
  }
  p.data[t] = value;
}

EXPORT int launch(const Params* p, cudaStream_t stream) {
  const dim3 grid(1, p->bug == TOO_TALL_GRID ? 65536 : 1);
  const int threads = p->bug == TOO_MANY_THREADS ? 1025 : THREADS;
  const int shared_bytes = p->bug == TOO_MUCH_SHARED ? 64 * 1024 : 0;
  buggy<<<grid, threads, shared_bytes, stream>>>(*p);
  return cudaGetLastError();
}
