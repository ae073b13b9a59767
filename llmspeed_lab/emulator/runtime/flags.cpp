// The order that fences and flags give, between any two threads of a grid.
//
// A fence covers all that its thread has done, and has heard of at barriers. It is news, which an
// atomic or volatile store leaves at its address, and which whoever reads that address in the same
// way picks up and passes on. Strictly the reader needs a fence too, but NVIDIA's own samples have
// none, so none is asked for.
//
// Sets of fences are nodes of a graph, so that joining two takes the same time in any grid.
#include <queue>
#include <utility>

#include "machine.h"

namespace emu {
namespace {

struct Fence {
  int64_t cluster;
  int thread;
  uint32_t tick;
  Scope scope;
  SharedClock clock;
};

struct Node {
  News parts[2];
  int fence;  // -1 if it only joins its parts
  bool follows_previous_kernels;
  uint32_t search = 0;  // the last that came to it
};

const std::vector<Node> FIRST_NODES = {{{}, -1, false}, {{}, -1, true}};
std::vector<Node> nodes = FIRST_NODES;
std::vector<Fence> fences;
std::unordered_map<uintptr_t, News> flags;

struct Join {
  News a, b, both;
};
Join last_join;  // the threads of a block mostly make the same one

bool holds_for_self(const Fence& fence) {
  if (fence.scope == Scope::device) return true;
  return fence.cluster == cluster->number &&
         (fence.scope == Scope::cluster || fence.thread / grid.block_threads == block->rank);
}

// What one thread's news covers. It is gathered newest first, and only as far as it is asked for.
class Search {
 public:
  bool covers(int64_t cluster_number, int thread, uint32_t tick) {
    if (start_ != self->heard || block_ != block->number) restart();
    const Clock& known = known_[cluster_number].clock;
    while (!known.covers(thread, tick)) {
      if (unvisited_.empty()) return false;
      visit_newest();
    }
    return true;
  }

  void forget() { start_ = NO_NEWS; }

 private:
  struct Known {
    Clock clock;
    const Clock* last_merged = nullptr;
  };

  void restart() {
    start_ = self->heard, block_ = block->number;
    ++number_;
    known_ = decltype(known_)();
    unvisited_ = {};
    unvisited_.push(start_);
  }

  void visit_newest() {
    const Node& node = nodes[unvisited_.top()];
    unvisited_.pop();
    for (News part : node.parts) {
      if (std::exchange(nodes[part].search, number_) != number_) unvisited_.push(part);
    }
    if (node.fence < 0 || !holds_for_self(fences[node.fence])) return;
    const Fence& fence = fences[node.fence];
    Known& known = known_[fence.cluster];
    known.clock.raise(fence.thread, fence.tick);
    if (fence.clock && std::exchange(known.last_merged, fence.clock.get()) != fence.clock.get()) {
      known.clock.raise(*fence.clock);
    }
  }

  News start_ = NO_NEWS;
  int64_t block_ = 0;
  uint32_t number_ = 0;
  std::priority_queue<News> unvisited_;
  std::unordered_map<int64_t, Known> known_;  // by cluster
};
Search search;

bool is_plainly_in(News part, News whole) {
  if (part == NO_NEWS || part == whole) return true;
  const Node& node = nodes[whole];
  return part == node.parts[0] || part == node.parts[1] ||
         (part == PREVIOUS_KERNELS_ENDED && node.follows_previous_kernels);
}

News add_node(News a, News b, int fence) {
  const bool follows = nodes[a].follows_previous_kernels || nodes[b].follows_previous_kernels;
  nodes.push_back({{a, b}, fence, follows});
  return nodes.size() - 1;
}

}  // namespace

News join(News a, News b) {
  if (is_plainly_in(b, a)) return a;
  if (is_plainly_in(a, b)) return b;
  if (last_join.a != a || last_join.b != b) last_join = {a, b, add_node(a, b, -1)};
  return last_join.both;
}

void fence(Scope scope) {
  if (!self || !call.checked()) return;
  fences.push_back({cluster->number, self->number, self->tick++, scope, self->clock});
  self->fenced = add_node(self->fenced, NO_NEWS, fences.size() - 1);
}

void release_through(uintptr_t flag) {
  const News news = join(self->heard, self->fenced);
  if (news <= PREVIOUS_KERNELS_ENDED) return;
  News& left = flags[flag];
  left = join(left, news);
}

void acquire_through(uintptr_t flag) {
  if (flags.empty()) return;
  const auto found = flags.find(flag);
  if (found != flags.end()) self->heard = join(self->heard, found->second);
}

bool has_news_of(int64_t cluster_number, int thread, uint32_t tick) {
  return self->heard > PREVIOUS_KERNELS_ENDED && search.covers(cluster_number, thread, tick);
}

bool has_waited_for_previous_kernel() { return nodes[self->heard].follows_previous_kernels; }

std::unordered_map<uintptr_t, News> take_flags() {
  nodes = FIRST_NODES;
  fences.clear();
  last_join = {};
  search.forget();
  return std::exchange(flags, {});
}

}  // namespace emu
