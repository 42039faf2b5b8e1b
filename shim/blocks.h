// The pieces of GPU memory that the process has taken, by the addresses and handles that keep them alive, so
// that the tally gets each one's bytes back when the last of those goes.
#pragma once

#include <cstdint>

#include "shim/driver.h"
#include "shim/support.h"

namespace gpurota::shim {

struct Block {
  cuda::CUdevice device;
  uint64_t bytes;
  /// For a plain allocation, which ends with its context.
  cuda::CUcontext context;
  int references;
};

/// What a block can be known by.
enum class Key {
  /// That of a plain allocation.
  kAddress,
  kHandle,
  /// An address at which a handle is mapped.
  kMapping,
};

struct Reference {
  uint64_t value;
  Block* block;
};

/// For a block whose bytes are in the tally already.
void keep_block(Key key, uint64_t value, const Block& block);
void handle_mapped(uint64_t handle, uint64_t address);
/// `address` is anywhere in one of its mappings.
void handle_retained(uint64_t handle, uint64_t address);

/// The references that a call is to end. They are taken out before it, because the driver may hand their
/// values out again before it has returned.
class Release {
 public:
  /// At most `most` of those within `span` of `first`.
  Release(Key key, uint64_t first, uint64_t span, size_t most);
  /// The context's plain allocations.
  explicit Release(cuda::CUcontext context);
  Release(const Release&) = delete;

  /// Once, after the call. Unless they have `ended`, it puts them back.
  void settle(bool ended);

 private:
  void begin_changes();

  Key key_;
  List<Reference> taken_;
};

void forget_blocks_after_fork();

}  // namespace gpurota::shim
