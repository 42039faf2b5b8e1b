// GPU memory, and the address space through which work reaches it.
#pragma once

#include <cstddef>
#include <set>

#include "simgpu/cuda/driver.h"

namespace gpurota::simgpu {

inline constexpr size_t kGranularity = size_t{2} << 20;

constexpr size_t round_up(size_t size, size_t unit) { return (size + unit - 1) / unit * unit; }

/// A piece of one GPU's memory, counted against its limit. The bytes are the daemon's, mapped here.
class Block {
 public:
  enum class Content { kNone, kBytes };

  static CUresult create(CUdevice device, size_t size, Content content, std::shared_ptr<Block>& block);
  Block(CUdevice device, size_t size, Content content);
  Block(const Block&) = delete;
  ~Block();

  /// Takes its room on the GPU, and moves there whatever `copy_out` kept.
  CUresult acquire();
  /// Keeps its bytes in this process's own memory. False if there is no room for them.
  bool copy_out();
  void drop_copy();
  /// Gives up its room on the GPU.
  void release();

  [[nodiscard]] std::byte* data() const { return data_; }

  const CUdevice device;
  const size_t size;

 private:
  const Content content_;
  bool held_ = false;
  std::byte* data_ = nullptr;
  std::byte* copy_ = nullptr;
};

/// Freed stream-ordered allocations wait here to be used again.
struct Pool {
  CUdevice device = 0;
  bool is_default = false;
  uint64_t release_threshold = 0;
  uint64_t used = 0;
  std::vector<std::shared_ptr<Block>> spare;

  [[nodiscard]] uint64_t reserved() const;
  void trim(uint64_t keep);
};

/// A range of addresses that work may use.
struct Mapping {
  enum class Kind { kPlain, kPooled, kVirtual, kManaged, kPinned, kRegistered };

  Kind kind = Kind::kPlain;
  size_t size = 0;
  CUdevice device = 0;
  /// The context that it ends with, if any.
  const Context* owner = nullptr;
  /// Null for memory of the host, whose address is its own.
  std::shared_ptr<Block> block;
  std::shared_ptr<Pool> pool;
  bool accessible = true;
};

struct Memory {
  /// GPU addresses lie above all of the host's, so that a program that dereferences one crashes.
  static constexpr CUdeviceptr kFirstAddress = CUdeviceptr{1} << 48;

  using Mappings = std::map<CUdeviceptr, Mapping>;

  std::set<Block*> blocks;
  Mappings mappings;
  Handles<CUmemoryPool, Pool> pools;
  CUdeviceptr next_address = kFirstAddress;

  /// Addresses never used before, with a gap behind them.
  CUdeviceptr take_addresses(size_t size, size_t alignment = kGranularity);
  /// The mapping that contains `address`, or the end.
  Mappings::iterator find(CUdeviceptr address);
  /// Whether any byte of the range is in a mapping.
  bool overlaps(CUdeviceptr address, size_t size);
  /// Whether every byte of the range is in an accessible mapping.
  bool covers(CUdeviceptr address, size_t size);
  /// Where `address` is in this process; `size` is cut to what is contiguous there. An address of the host
  /// stands for itself, and an unmapped one of a GPU gives null.
  std::byte* locate(CUdeviceptr address, size_t& size);
  void unmap(Mappings::iterator mapping);
  void unmap_all_of(const Context& owner);
  /// Pools give back what is above their thresholds whenever the program synchronises.
  void trim_pools();
};

inline Memory& memory() { return the<Memory>(); }

/// Zeroed pages of this process, or null.
std::byte* map_host_pages(size_t size);

inline CUdeviceptr address_of(const void* pointer) { return reinterpret_cast<CUdeviceptr>(pointer); }

}  // namespace gpurota::simgpu
