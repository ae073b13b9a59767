// CUDA graphs that are captured from streams. The emulator lacks those that are built node by node.
#pragma once
#include "host_streams.h"

using cudaGraph_t = emu::Graph*;
using cudaGraphExec_t = emu::Graph*;
using cudaGraphNode_t = struct CUgraphNode_st*;
enum cudaStreamCaptureMode {
  cudaStreamCaptureModeGlobal,
  cudaStreamCaptureModeThreadLocal,
  cudaStreamCaptureModeRelaxed,
};

EMU_INLINE cudaError_t cudaStreamBeginCapture(cudaStream_t stream, cudaStreamCaptureMode) {
  if (stream <= cudaStreamLegacy) emu::reject("the default stream cannot be captured");
  emu::begin_capture();
  return emu::check(stream);
}

EMU_INLINE cudaError_t cudaStreamEndCapture(cudaStream_t, cudaGraph_t* graph) {
  return emu::answer(graph, emu::end_capture());
}

inline cudaError_t cudaGraphClone(cudaGraph_t* clone, cudaGraph_t graph) {
  return emu::answer(clone, emu::copy_graph(graph));
}

inline cudaError_t cudaGraphCreate(cudaGraph_t* graph, unsigned) {
  return cudaGraphClone(graph, nullptr);
}

inline cudaError_t cudaGraphInstantiate(cudaGraphExec_t* ready, cudaGraph_t graph,
                                        unsigned long long = 0) {
  return cudaGraphClone(ready, graph);
}

inline cudaError_t cudaGraphInstantiate(cudaGraphExec_t* ready, cudaGraph_t graph, cudaGraphNode_t*,
                                        char*, size_t) {
  return cudaGraphClone(ready, graph);
}

inline cudaError_t cudaGraphInstantiateWithFlags(cudaGraphExec_t* ready, cudaGraph_t graph,
                                                 unsigned long long = 0) {
  return cudaGraphClone(ready, graph);
}

EMU_INLINE cudaError_t cudaGraphGetNodes(cudaGraph_t graph, cudaGraphNode_t* nodes, size_t* count) {
  if (nodes) emu::reject("the emulator can count a graph's nodes, but lacks the nodes themselves,");
  return emu::answer(count, emu::count_steps(graph));
}

EMU_INLINE cudaError_t cudaGraphLaunch(cudaGraphExec_t graph, cudaStream_t stream) {
  emu::replay(graph);
  return emu::check(stream);
}

inline cudaError_t cudaGraphUpload(cudaGraphExec_t, cudaStream_t) { return cudaSuccess; }

inline cudaError_t cudaGraphDestroy(cudaGraph_t graph) {
  emu::destroy_graph(graph);
  return cudaSuccess;
}

inline cudaError_t cudaGraphExecDestroy(cudaGraphExec_t graph) { return cudaGraphDestroy(graph); }
