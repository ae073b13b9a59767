// A CUDA graph: the work that the host has asked for during a capture, in that order.
#include <cstring>

#include "machine.h"

namespace emu {

struct Graph {
  std::vector<std::function<void()>> steps;
};

void begin_capture() {
  if (call.capture) fail("a capture begins before the last one has ended", CALLER);
  call.capture = new Graph;
}

Graph* end_capture() {
  if (!call.capture) fail("a capture ends that has not begun", CALLER);
  return std::exchange(call.capture, nullptr);
}

void capture(std::function<void()> step) { call.capture->steps.push_back(std::move(step)); }

// The graph keeps the arguments as they are at the capture.
void capture_launch(const Configuration& configuration, Closure kernel, uintptr_t where) {
  if (!configuration.stream) fail("a launch into the default stream cannot be captured,", where);
  struct alignas(128) Piece {
    char bytes[128];
  };
  std::vector<Piece> arguments(kernel.size / sizeof(Piece) + 1);
  memcpy(arguments.data(), kernel.arguments, kernel.size);
  capture([=] { run_grid(configuration, {kernel.run, arguments.data(), kernel.size}); });
}

Graph* copy_graph(const Graph* graph) { return graph ? new Graph(*graph) : new Graph; }
size_t count_steps(const Graph* graph) { return graph->steps.size(); }
void destroy_graph(Graph* graph) { delete graph; }

void replay(const Graph* graph) {
  for (const auto& step : graph->steps) step();
}

}  // namespace emu
