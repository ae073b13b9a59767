// The last kernel of a step: hands the new tokens to the host, and moves each sequence on by one.
//
// A CUDA graph replays its launches with the arguments that they were recorded with. So whatever
// changes from one token to the next has to be in memory, and a kernel has to change it.
/* To compile it alone:
   nvcc -std=c++20 -O3 --expt-relaxed-constexpr -gencode=arch=compute_90a,code=sm_90a -c \
     71_advance.cu -DARCH=90 -DMAX_SHARED_BYTES=232448 -DELEMENT=fp16
*/
#include "../common/dependent_launch.cuh"

// engine/kernels/advance.py packs the same fields.
struct AdvanceParams {
  const int64_t* tokens;
  int64_t *positions, *lengths, *steps;
  int64_t* history;  // [steps, history_stride], in the host's pinned memory
  int history_stride, sequences;
};

__global__ void advance(const AdvanceParams p) {
  const int sequence = threadIdx.x;
  wait_for_inputs();
  p.history[p.steps[sequence] * p.history_stride + sequence] = p.tokens[sequence];
  p.steps[sequence] += 1;
  p.positions[sequence] += 1;
  p.lengths[sequence] += 1;
}

EXPORT int launch(const AdvanceParams* p, cudaStream_t stream) {
  return launch_dependent(advance, {dim3(1), dim3(p->sequences)}, stream, *p);
}
