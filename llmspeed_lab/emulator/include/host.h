// What the host's side of CUDA can ask of the runtime.
#pragma once
#include "emulator.h"

namespace emu {

// Only kernels and copies can touch device memory. The host can touch the other kinds too.
enum class Memory { pageable, pinned, device, managed };
constexpr size_t MOST_ALLOCATED_BYTES = size_t(1) << 30;  // at a time

EMU_API void* allocate(size_t bytes, Memory kind);
EMU_API void release(void* memory, bool pinned);
// Memory that is someone else's to free: cudaHostRegister's, or a symbol.
EMU_API void borrow(const void* start, size_t bytes, Memory kind);
EMU_API void give_back(const void* start);
EMU_API Memory memory_at(const void* address);
// For the rest of the call, both sides can touch it at any time. It is a tensor of which the
// emulator cannot tell on which side its source means it to be.
EMU_API void share_tensor(const void* start, size_t bytes);

EMU_API void check_device_range(const void* start, size_t bytes);
// Out of the tracer's sight: clang would show it a memset or memmove as the host's own access.
// Their work is done at once, but the host may look at it only after synchronize().
EMU_API void fill_bytes(void* start, int byte, size_t bytes);
EMU_API void copy_bytes(void* to, const void* from, size_t bytes);
EMU_API void synchronize();

// Streams and events. Using one that was never made, or is destroyed, is an error.
enum class Handle { stream, event };
EMU_API void* create(Handle kind);
EMU_API void check_handle(const void* handle, Handle kind);
EMU_API void destroy(void* handle, Handle kind);
EMU_API void record_event(void* event);
EMU_API float milliseconds_between(void* first_event, void* second_event);

// Between the first two, launches, copies and fills are kept in a graph, and not carried out.
struct Graph;
EMU_API void begin_capture();
EMU_API Graph* end_capture();
EMU_API Graph* copy_graph(const Graph* graph);  // of null, an empty one
EMU_API size_t count_steps(const Graph* graph);
EMU_API void replay(const Graph* graph);
EMU_API void destroy_graph(Graph* graph);

}  // namespace emu
