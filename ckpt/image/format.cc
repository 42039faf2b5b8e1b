#include "ckpt/image/format.h"

#include <xxhash.h>

#include <algorithm>
#include <cstring>
#include <new>

#include "base/files.h"
#include "ckpt/image/image.h"
#include "proto/stored.h"

// Picks the widest vector instructions that the CPU has, where the library was built to.
#ifdef GPUROTA_XXHASH_DISPATCH
#include <xxh_x86dispatch.h>
#endif

namespace gpurota::ckpt::image {

namespace {

/// Field 200, as a fixed64.
constexpr std::string_view kSealTag = "\xc1\x0c";
constexpr size_t kSealSize = kSealTag.size() + sizeof(uint64_t);

std::string seal_for(std::string_view body) {
  const auto sum = std::bit_cast<std::array<char, sizeof(uint64_t)>>(checksum(body, 0));
  return std::string(kSealTag).append(sum.data(), sum.size());
}

bool is_sealed(std::string_view bytes) {
  return bytes.size() > kSealSize && bytes.ends_with(seal_for(bytes.substr(0, bytes.size() - kSealSize)));
}

bool is_simple_name(std::string_view name) {
  return !name.empty() && name.front() != '.' &&
         name.find_first_of(std::string_view("/\0", 2)) == std::string_view::npos;
}

bool is_consistent(const Catalog& catalog) {
  uint64_t all_blocks = 0;
  for (const Catalog::File& file : catalog.files()) {
    uint64_t blocks = 0;
    for (const Catalog::Slots& run : file.slots()) {
      if (uint64_t{run.first()} + run.count() > catalog.slots()) return false;
      blocks += run.count();
    }
    if (!is_simple_name(file.name()) || blocks != units_for(file.size(), kBlock)) return false;
    all_blocks += blocks;
  }
  return all_blocks <= catalog.slots() && std::ranges::all_of(catalog.packs(), [](const Catalog::Pack& pack) {
           return is_simple_name(pack.name()) && pack.name().ends_with(kPackSuffix) &&
                  pack.size() <= UINT32_MAX;
         });
}

}  // namespace

PageHash hash_page(const char* page, uint64_t seed) {
  const XXH128_hash_t hash = XXH3_128bits_withSeed(page, kPage, seed);
  return {hash.low64, hash.high64};
}

uint64_t checksum(std::string_view bytes, uint64_t seed) {
  return XXH3_64bits_withSeed(bytes.data(), bytes.size(), seed);
}

uint64_t slot_checksum(const Slot& slot, uint64_t image_id, uint32_t number) {
  return checksum({reinterpret_cast<const char*>(slot.pages.data()), sizeof slot.pages}, image_id + number);
}

RunningChecksum::RunningChecksum(uint64_t seed) : state_(XXH3_createState(), XXH3_freeState) {
  if (!state_) throw std::bad_alloc();
  XXH3_64bits_reset_withSeed(state_.get(), seed);
}

void RunningChecksum::add(std::string_view bytes) {
  XXH3_64bits_update(state_.get(), bytes.data(), bytes.size());
}

uint64_t RunningChecksum::value() const { return XXH3_64bits_digest(state_.get()); }

Error damage(const std::string& image, std::string_view what) {
  return {fmt::format("the image {} is damaged: {}", image, what), EBADMSG};
}

Error as_damage(const std::string& image, const Error& error) {
  constexpr std::array kLosses{ENOENT, EIO, EISDIR, ENOTDIR, ENODATA, EUCLEAN, EBADMSG};
  return std::ranges::count(kLosses, error.os_code) != 0 ? damage(image, error.message) : error;
}

Error cancelled() { return {"it was cancelled", ECANCELED}; }

std::string seal_catalog(const Catalog& catalog) {
  const std::string body = catalog.SerializeAsString();
  return body + seal_for(body);
}

Result<Catalog> read_catalog(const std::string& image) {
  const auto bytes = read_file(image + "/manifest");
  if (!bytes) return as_damage(image, bytes.error());
  Catalog catalog;
  const bool sealed = is_sealed(*bytes);
  if (!catalog.ParseFromArray(bytes->data(), static_cast<int>(bytes->size() - (sealed ? kSealSize : 0))))
    return damage(image, "its manifest cannot be read");
  if (catalog.version() == kPlainFormat && !path_exists(image + "/index")) {
    Catalog plain;
    plain.set_version(kPlainFormat);
    plain.set_manifest(*bytes);
    return plain;
  }
  if (!sealed) return damage(image, "its manifest fails its checksum");
  TRY(proto::check_format("the image " + image, catalog.version(), kFormat));
  if (catalog.version() != kFormat || !is_consistent(catalog))
    return damage(image, "its manifest makes no sense");
  return catalog;
}

uint64_t stream_bytes(const Catalog& catalog) {
  uint64_t total = 0;
  for (const Catalog::File& file : catalog.files()) total += file.size();
  return total;
}

}  // namespace gpurota::ckpt::image
