#include "ckpt/files/file_identity.h"

#include <elf.h>
#include <unistd.h>
#include <xxhash.h>

#include <algorithm>
#include <cstring>
#include <memory>
#include <optional>
#include <string_view>

#include "base/hex.h"

namespace gpurota::ckpt {

namespace {

constexpr size_t kBlock = size_t{1} << 20;
constexpr uint64_t kEnding = 4096;
constexpr size_t kMostSegments = 128;
constexpr uint64_t kMostNotes = 65536;

/// Short only at the end of the file.
Result<std::string> read_at(int fd, uint64_t offset, size_t size) {
  std::string data(size, '\0');
  size_t filled = 0;
  while (filled < size) {
    const ssize_t got = ::pread(fd, &data[filled], size - filled, static_cast<off_t>(offset + filled));
    if (got < 0) return fail_errno("cannot read it");
    if (got == 0) break;
    filled += got;
  }
  data.resize(filled);
  return data;
}

template <class Header>
std::optional<Header> header_in(std::string_view bytes) {
  Header header{};
  if (bytes.size() < sizeof header) return std::nullopt;
  std::memcpy(&header, bytes.data(), sizeof header);
  return header;
}

std::string build_id_among(std::string_view notes, uint64_t alignment) {
  const auto aligned = [&](uint64_t offset) { return (offset + alignment - 1) / alignment * alignment; };
  while (const auto note = header_in<Elf64_Nhdr>(notes)) {
    const uint64_t value = aligned(sizeof(Elf64_Nhdr) + note->n_namesz);
    if (value + note->n_descsz > notes.size()) break;
    const std::string_view name = notes.substr(sizeof(Elf64_Nhdr), note->n_namesz);
    if (note->n_type == NT_GNU_BUILD_ID && name == std::string_view(ELF_NOTE_GNU, sizeof ELF_NOTE_GNU))
      return hex(notes.substr(value, std::min<size_t>(note->n_descsz, 64)));
    notes.remove_prefix(std::min<uint64_t>(aligned(value + note->n_descsz), notes.size()));
  }
  return "";
}

/// Empty if there is none. The file is the job's, so nothing in it is believed.
std::string build_id(int fd, const Elf64_Ehdr& file) {
  if (file.e_ident[EI_CLASS] != ELFCLASS64) return "";
  const size_t size = std::min<size_t>(file.e_phnum, kMostSegments) * sizeof(Elf64_Phdr);
  const std::string table = read_at(fd, file.e_phoff, size).value_or("");
  std::string_view rest = table;
  for (; const auto segment = header_in<Elf64_Phdr>(rest); rest.remove_prefix(sizeof(Elf64_Phdr))) {
    if (segment->p_type != PT_NOTE) continue;
    const std::string notes =
        read_at(fd, segment->p_offset, std::min(segment->p_filesz, kMostNotes)).value_or("");
    if (std::string id = build_id_among(notes, segment->p_align == 8 ? 8 : 4); !id.empty()) return id;
  }
  return "";
}

Result<std::string> hash_between(int fd, uint64_t from, uint64_t to) {
  const std::unique_ptr<XXH3_state_t, XXH_errorcode (*)(XXH3_state_t*)> state(XXH3_createState(),
                                                                              XXH3_freeState);
  XXH3_64bits_reset(state.get());
  for (; from < to; from += kBlock) {
    const std::string block = TRY(read_at(fd, from, std::min<uint64_t>(kBlock, to - from)));
    XXH3_64bits_update(state.get(), block.data(), block.size());
  }
  return fmt::format("{:016x}", XXH3_64bits_digest(state.get()));
}

}  // namespace

Result<std::string> library_identity(int fd, Bytes& allowance) {
  struct stat status {};
  if (::fstat(fd, &status) != 0) return fail_errno("cannot examine it");
  Elf64_Ehdr header{};
  const ssize_t got = ::pread(fd, &header, sizeof header, 0);
  if (got < 0) return fail_errno("cannot read it");
  if (got != sizeof header || std::memcmp(header.e_ident, ELFMAG, SELFMAG) != 0) return std::string();
  if (const std::string id = build_id(fd, header); !id.empty()) return "build id " + id;
  const Bytes size{static_cast<uint64_t>(status.st_size)};
  if (size > allowance) return std::string();
  allowance -= size;
  return "hash " + TRY(hash_between(fd, 0, size.count));
}

Result<std::string> ending_of(int fd, uint64_t size) {
  return hash_between(fd, size - std::min(size, kEnding), size);
}

std::string stamp_of(const struct stat& status) {
  return fmt::format("{} {} {} {}.{} {}.{}", status.st_dev, status.st_ino, status.st_size,
                     status.st_mtim.tv_sec, status.st_mtim.tv_nsec, status.st_ctim.tv_sec,
                     status.st_ctim.tv_nsec);
}

}  // namespace gpurota::ckpt
