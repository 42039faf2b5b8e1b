#include "shim/blocks.h"

#include <algorithm>

#include "shim/tally.h"

namespace gpurota::shim {
namespace {

/// In order of their values.
using References = List<Reference>;

struct State {
  pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
  References addresses;
  References handles;
  References mappings;
};

constinit State state;

References& list_of(Key key) {
  if (key == Key::kAddress) return state.addresses;
  return key == Key::kHandle ? state.handles : state.mappings;
}

Reference* first_from(References& list, uint64_t value) {
  return std::partition_point(list.begin(), list.end(),
                              [&](const Reference& entry) { return entry.value < value; });
}

void refer(References& list, uint64_t value, Block* block) {
  if (list.insert(first_from(list, value), {value, block})) ++block->references;
}

}  // namespace

void keep_block(Key key, uint64_t value, const Block& block) {
  auto* kept = static_cast<Block*>(malloc(sizeof(Block)));
  if (kept == nullptr) return;
  *kept = block;
  const Locked locked(state.mutex);
  refer(list_of(key), value, kept);
  if (kept->references == 0) free(kept);
}

void handle_mapped(uint64_t handle, uint64_t address) {
  const Locked locked(state.mutex);
  const Reference* found = first_from(state.handles, handle);
  if (found != state.handles.end() && found->value == handle) refer(state.mappings, address, found->block);
}

void handle_retained(uint64_t handle, uint64_t address) {
  const Locked locked(state.mutex);
  const Reference* after = first_from(state.mappings, address + 1);
  if (after == state.mappings.begin()) return;
  const Reference& mapping = after[-1];
  if (address - mapping.value < mapping.block->bytes) refer(state.handles, handle, mapping.block);
}

Release::Release(Key key, uint64_t first, uint64_t span, size_t most) : key_(key) {
  {
    const Locked locked(state.mutex);
    References& list = list_of(key);
    Reference* entry = first_from(list, first);
    while (entry != list.end() && entry->value - first < span && taken_.size() < most && taken_.add(*entry))
      list.erase(entry);
  }
  begin_changes();
}

Release::Release(cuda::CUcontext context) : key_(Key::kAddress) {
  {
    const Locked locked(state.mutex);
    state.addresses.remove_if(
        [&](const Reference& entry) { return entry.block->context == context && taken_.add(entry); });
  }
  begin_changes();
}

void Release::begin_changes() {
  for (const Reference& reference : taken_) begin_change(reference.block->device);
}

void Release::settle(bool ended) {
  const Locked locked(state.mutex);
  for (const auto& [value, block] : taken_) {
    if (!ended) refer(list_of(key_), value, block);
    const bool last = --block->references == 0;
    end_change(block->device, last ? block->bytes : 0);
    if (last) free(block);
  }
  free(taken_.begin());
}

void forget_blocks_after_fork() { state = State{}; }

}  // namespace gpurota::shim
