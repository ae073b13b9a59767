// rows/swiglu: silu(gate) * up in one kernel, so that silu(gate) is never written.
//
// Fusion at its simplest: nothing is reduced, and no thread needs another. The inputs have rows
// only because they are usually the two halves of one product's result.
//
// Tunable: VECTORS, those that a thread takes. The number of warps is an argument.
/* To compile it alone:
   nvcc -std=c++20 -O3 --expt-relaxed-constexpr -gencode=arch=compute_90a,code=sm_90a -c \
     05_swiglu.cu -DARCH=90 -DMAX_SHARED_BYTES=232448 -DELEMENT=fp16 -DWHOLE_VECTORS=1 \
     -DVECTORS=1
*/
#include "row_slice.cuh"
#include "silu.cuh"

using Slice = RowSlice<VECTORS, WHOLE_VECTORS>;

// families/rows/stages/swiglu.py packs the same fields.
struct SwigluParams {
  RowGrid grid;
  Rows<const Element> gate, up;
  Rows<Element> out;
};

__global__ void __launch_bounds__(1024, 1) swiglu(const SwigluParams p) {
  const Slice slice(p.grid);
  wait_for_inputs();
  let_dependents_start();
  if (slice.row >= p.grid.rows) return;

  Loaded<Element> gate[VECTORS], up[VECTORS];
#pragma unroll
  for (int v = 0; v < VECTORS; ++v) gate[v] = slice.load(p.gate, v), up[v] = slice.load(p.up, v);
#pragma unroll
  for (int v = 0; v < VECTORS; ++v) {
    const RowVector<float> x = gate[v].floats();
    RowVector<float> y = up[v].floats();
#pragma unroll
    for (int i = 0; i < ROW_WIDTH; ++i) y.at[i] *= silu(x.at[i]);
    slice.store(p.out, v, from_float<Element>(y));
  }
}

EXPORT int launch(const SwigluParams* p, cudaStream_t stream) {
  return launch_dependent(swiglu, p->grid.shape(), stream, *p);
}
