// rows/add: out = a + b, the first kernel.
//
// One addition for every three numbers that move: the GPU could add a hundred times faster than its
// memory delivers. So all that matters is to keep the memory busy, and for that each thread has to
// ask for enough bytes at once.
//
// Tunable: VECTORIZED. With 0 a thread adds one element, and with 1 it adds 16 bytes of them.
/* To compile it alone:
   nvcc -std=c++20 -O3 --expt-relaxed-constexpr -arch=sm_80 -c 02_add.cu -DARCH=80 \
     -DMAX_SHARED_BYTES=166912 -DELEMENT=fp16 -DVECTORIZED=1
*/
#include "../common/element.cuh"
#include "../common/launch.cuh"

constexpr int THREADS = 256;                 // in a block
constexpr int WIDTH = 16 / sizeof(Element);  // elements in a vector

// families/rows/stages/add.py packs the same fields.
struct AddParams {
  const Element* a;
  const Element* b;
  Element* out;
  int64_t count;
};

__device__ __forceinline__ Element add(Element a, Element b) {
  return from_float<Element>(to_float(a) + to_float(b));
}

__global__ void add_elements(const AddParams p) {
  const int64_t i = int64_t(blockIdx.x) * blockDim.x + threadIdx.x;
  if (i < p.count) p.out[i] = add(p.a[i], p.b[i]);
}

__global__ void add_vectors(const AddParams p) {
  const int64_t first = (int64_t(blockIdx.x) * blockDim.x + threadIdx.x) * WIDTH;
  if (first + WIDTH <= p.count) {
    const Vector<Element, WIDTH> a = vector_at<WIDTH>(p.a + first);  // one load of 16 bytes
    const Vector<Element, WIDTH> b = vector_at<WIDTH>(p.b + first);
    Vector<Element, WIDTH> sum;
#pragma unroll
    for (int i = 0; i < WIDTH; ++i) sum.at[i] = add(a.at[i], b.at[i]);
    vector_at<WIDTH>(p.out + first) = sum;
  } else {  // the last few elements, which fill no vector
    for (int64_t i = first; i < p.count; ++i) p.out[i] = add(p.a[i], p.b[i]);
  }
}

EXPORT int launch(const AddParams* p, cudaStream_t stream) {
  if (VECTORIZED) {
    add_vectors<<<ceil_div(p->count, THREADS * WIDTH), THREADS, 0, stream>>>(*p);
  } else {
    add_elements<<<ceil_div(p->count, THREADS), THREADS, 0, stream>>>(*p);
  }
  return cudaGetLastError();
}
