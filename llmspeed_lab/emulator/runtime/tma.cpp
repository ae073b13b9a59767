// TMA, with the worst timing that the hardware allows. A load's destination turns to NaN at once,
// and its data lands only when its mbarrier is waited for. A store reads its source at the wait.
#include <algorithm>
#include <cstring>

#include "events.h"
#include "sites.h"
#include "suspect_stores.h"

namespace emu {
namespace {

constexpr size_t CHUNK_BYTES = 16, BOX_ALIGNMENT = 128;

size_t row_bytes(const TensorMap& map) { return map.box[0] * map.strides[0]; }

size_t box_bytes(const TensorMap& map) {
  size_t bytes = map.strides[0];
  for (int d = 0; d < map.dimensions; ++d) bytes *= map.box[d];
  return bytes;
}

// Calls visit(global, offset in the box, bytes) for each 16-byte chunk's part inside the tensor.
template <class Visit>
void for_each_chunk(const TensorMap& map, Corner corner, const void* shared, Visit visit) {
  const size_t start = shared_offset(shared), width = row_bytes(map);
  const int64_t first_byte = corner.at[0] * int64_t(map.strides[0]);
  const int64_t end_byte = map.sizes[0] * map.strides[0];
  for (size_t row = 0; row * width < box_bytes(map); ++row) {
    char* global = map.data;
    bool inside = true;
    for (size_t d = 1, rest = row; d < map.dimensions; rest /= map.box[d++]) {
      const uint64_t index = int64_t(corner.at[d]) + rest % map.box[d];
      inside &= index < map.sizes[d];
      global += index * map.strides[d];
    }
    for (size_t col = 0; inside && col < width; col += CHUNK_BYTES) {
      const int64_t byte = first_byte + col;
      if (byte < 0 || byte >= end_byte) continue;
      const size_t offset = swizzle(start + row * width + col, map.swizzled_bytes) - start;
      visit(global + byte, offset, std::min<size_t>(CHUNK_BYTES, end_byte - byte));
    }
  }
}

void check_copy(const TensorMap& map, Corner corner, const void* shared, uintptr_t where) {
  call.steps += box_bytes(map) / CHUNK_BYTES;
  const auto address = reinterpret_cast<uintptr_t>(shared);
  if (!block->shared.holds(address, box_bytes(map))) {
    fail("out-of-bounds TMA copy: its box of " + std::to_string(box_bytes(map)) +
             " bytes is not all in shared memory",
         where);
  }
  if (const size_t alignment = map.is_run ? CHUNK_BYTES : BOX_ALIGNMENT; address % alignment) {
    fail("misaligned TMA copy: a box needs " + std::to_string(alignment) + " bytes' alignment",
         where);
  }
  if (corner.at[0] * map.strides[0] % CHUNK_BYTES) {
    fail("misaligned TMA copy: a box's rows must start on a multiple of 16 bytes", where);
  }
}

// A box is one request, however many sectors it has. Returns its site.
int observe_box(const TensorMap& map, Corner corner, const void* shared, Access access,
                uintptr_t where) {
  std::vector<Range> chunks;
  for_each_chunk(map, corner, shared, [&](char* global, size_t, size_t bytes) {
    chunks.push_back({reinterpret_cast<uintptr_t>(global), bytes});
    if (!is_device_memory(chunks.back().start, bytes)) {
      fail(map.is_run ? "out-of-bounds TMA copy: its bytes are not all in one tensor"
                      : "out-of-bounds TMA copy: its tensor map claims more than the tensor has",
           where);
    }
  });
  if (!call.checked()) return 0;
  const int site = find_site(where, access);
  if (access == Access::global_load) {  // a store is checked as it lands, when its values count
    for (const Range& chunk : chunks)
      check_global_access(chunk.start, chunk.bytes, Use::read, site);
  }
  if (call.mode >= Mode::counted) count_box(site, chunks);
  return site;
}

// One chunk of a store, from `offset` in its box.
void land(const Store& store, char* global, size_t offset, size_t bytes) {
  if (call.checked()) {
    check_global_access(reinterpret_cast<uintptr_t>(global), bytes,
                        store.adds ? Use::atomic : Use::write, store.global_site);
  }
  if (!store.adds) return void(memcpy(global, store.source + offset, bytes));
  const auto* terms = reinterpret_cast<const float*>(store.source + offset);
  for (size_t i = 0; i < bytes / sizeof(float); ++i)
    reinterpret_cast<float*>(global)[i] += terms[i];
}

}  // namespace

// Each 128 bytes have their chunks permuted, by the next bits of their address.
size_t swizzle(size_t offset, int swizzled_bytes) {
  return swizzled_bytes ? offset ^ (offset / 128 * CHUNK_BYTES & (swizzled_bytes - 1)) : offset;
}

const char* fault_of(const TensorMap& map) {
  if (map.dimensions < 1 || map.dimensions > map.MOST_DIMENSIONS || !map.data) {
    return "a tensor map needs a tensor";
  }
  if (reinterpret_cast<uintptr_t>(map.data) % CHUNK_BYTES) {
    return "a tensor map's tensor must start on a multiple of 16 bytes";
  }
  for (int d = 0; d < map.dimensions; ++d) {
    if (map.sizes[d] < 1 || map.sizes[d] > 1ull << 32)
      return "a tensor map's sizes go from 1 to 2^32";
    if (map.box[d] < 1 || map.box[d] > 256)
      return "the sides of a tensor map's box go from 1 to 256";
    if (d > 0 && (map.strides[d] % CHUNK_BYTES || map.strides[d] >= 1ull << 40)) {
      return "a tensor map's strides must be multiples of 16 bytes, under 2^40,";
    }
  }
  if (row_bytes(map) % CHUNK_BYTES) return "the rows of a box must be multiples of 16 bytes";
  if (map.swizzled_bytes && row_bytes(map) > map.swizzled_bytes) {
    return "the rows of a box may be no wider than its swizzle";
  }
  if (row_bytes(map) < map.swizzled_bytes) {
    return "the emulator lacks boxes that are narrower than their swizzle, as";
  }
  return nullptr;
}

const TensorMap& tensor_map(uint64_t address, int dimensions) {
  const auto& map = *reinterpret_cast<const TensorMap*>(address);
  if (fault_of(map)) fail("TMA was given a tensor map that was never encoded", CALLER);
  if (map.dimensions != dimensions) {
    fail("TMA was given " + std::to_string(dimensions) + " coordinates for a tensor map of " +
             std::to_string(map.dimensions) + " dimensions",
         CALLER);
  }
  return map;
}

// One row, whose elements are chunks.
TensorMap run_of_bytes(const void* global, uint32_t bytes) {
  if (bytes % CHUNK_BYTES || reinterpret_cast<uintptr_t>(global) % CHUNK_BYTES) {
    fail("misaligned TMA copy: its address and its size must be multiples of 16 bytes", CALLER);
  }
  const uint16_t chunks = std::min<size_t>(bytes / CHUNK_BYTES, UINT16_MAX);
  return {
      static_cast<char*>(const_cast<void*>(global)), {CHUNK_BYTES}, {chunks}, {chunks}, 1, 0, true};
}

void tma_load(void* shared, const TensorMap& map, Corner corner, void* barrier, unsigned blocks) {
  check_copy(map, corner, shared, CALLER);
  if (blocks == 0 || blocks >> cluster->blocks.size()) {
    fail("a multicast names no block, or one outside the cluster,", CALLER);
  }
  observe_box(map, corner, shared, Access::global_load, CALLER);
  std::vector<char> data(box_bytes(map));
  for_each_chunk(map, corner, shared, [&](char* global, size_t offset, size_t bytes) {
    memcpy(&data[offset], global, bytes);
  });

  for (; blocks; blocks &= blocks - 1) {
    const int rank = __builtin_ctz(blocks);
    char* destination = static_cast<char*>(in_block(rank, shared));
    const int site = check_access(destination, data.size(), Use::write, 1, CALLER);
    memset(destination, 0xff, data.size());
    if (call.checked()) {
      mark_in_flight(reinterpret_cast<uintptr_t>(destination), data.size(), Carrier::tma);
    }
    deliver(in_block(rank, barrier), {destination, data, 0, site}, CALLER);
  }
}

void tma_store(const TensorMap& map, Corner corner, const void* shared, bool adds) {
  check_copy(map, corner, shared, CALLER);
  const int global_site = observe_box(map, corner, shared, Access::global_store, CALLER);
  const int site = call.checked() ? find_site(CALLER, Access::shared_load) : 0;
  if (call.checked()) check_async_read(reinterpret_cast<uintptr_t>(shared), box_bytes(map), site);
  log_event(Event::store, nullptr, self->committed_stores, box_bytes(map));
  self->stores.push_back({map, corner, static_cast<const char*>(shared), self->committed_stores,
                          site, global_site, CALLER, adds});
}

void tma_store_commit() { ++self->committed_stores; }

void tma_store_wait(int pending_groups) {
  const int unfinished = self->committed_stores - pending_groups;
  if (!self->stores.empty()) log_event(Event::store_wait, nullptr, unfinished - 1);
  std::erase_if(self->stores, [&](const Store& store) {
    if (store.group >= unfinished) return false;
    const auto source = reinterpret_cast<uintptr_t>(store.source);
    if (call.checked()) check_async_read(source, box_bytes(store.map), store.site);
    for_each_chunk(store.map, store.corner, store.source,
                   [&](char* global, size_t at, size_t bytes) { land(store, global, at, bytes); });
    judge_suspect_stores();
    return true;
  });
}

}  // namespace emu
