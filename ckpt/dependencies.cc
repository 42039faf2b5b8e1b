#include "ckpt/dependencies.h"

#include <fcntl.h>

#include <map>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <tuple>

#include "base/files.h"
#include "ckpt/as_user.h"
#include "ckpt/files/file_identity.h"
#include "ckpt/files/held_files.h"
#include "ckpt/files/mounts.h"
#include "ckpt/files/rewind.h"
#include "ckpt/files/safe_paths.h"
#include "ckpt/sockets/connections.h"
#include "ckpt/sockets/ports.h"

namespace gpurota::ckpt {

namespace {

using Kind = Setback::Kind;
using Grown = std::vector<const proto::WrittenFile*>;

/// A job holds its GPUs through a checkpoint and a restore, and a sparse file of any length costs it nothing.
constexpr Bytes kMostHashed = mebibytes(8192);

/// O_NONBLOCK, or a FIFO put there would hold the supervisor for ever.
Result<Fd> open_to_read(const std::string& path) {
  return open_without_links("/", path, O_RDONLY | O_NONBLOCK | O_NOCTTY);
}

struct Use {
  Result<struct stat> status = Error();
  bool mapped = false;
  bool written = false;
  /// Absent if it is only ever appended to.
  std::optional<uint64_t> size;
};

/// As the owner. A file that the owner cannot read is known by its length alone.
void identify_files(proto::ImageManifest& manifest) {
  std::map<std::string, Use> uses;
  for (proto::HeldFile& file : *manifest.mutable_files()) {
    if (!S_ISREG(file.mode())) continue;
    Use& use = uses[file.path()];
    // So far it was only the kernel's cache that was asked, and CRIU will ask the file server.
    if (!use.status) use.status = reach_held_file("/", file);
    if (use.status) file.set_mode(use.status->st_mode);
    if (use.status && file.has_size()) file.set_size(use.status->st_size);
    use.mapped |= file.has_mapped_at();
    use.written |= (file.access() & W_OK) != 0;
    if (file.has_size()) use.size = file.size();
  }
  proto::Dependencies& saved = *manifest.mutable_dependencies();
  Bytes allowance = kMostHashed;
  for (const auto& [path, use] : uses) {
    if (!use.size || (!use.mapped && !use.written)) continue;
    const auto file = open_to_read(path);
    if (use.written) {
      proto::WrittenFile& written = *saved.add_written();
      written.set_path(path);
      written.set_size(*use.size);
      if (!file) continue;
      // Or the image could outlast, in a crash of the host, the bytes that it counts on.
      ::fdatasync(file->get());
      written.set_ending(ending_of(file->get(), *use.size).value_or(""));
      continue;
    }
    struct stat status {};
    if (!file || ::fstat(file->get(), &status) != 0) continue;
    const std::string identity = library_identity(file->get(), allowance).value_or("");
    if (identity.empty()) continue;
    proto::Library& library = *saved.add_libraries();
    library.set_path(path);
    library.set_identity(identity);
    library.set_stamp(stamp_of(status));
  }
}

Result<> check_library(const proto::Library& library, Bytes& allowance) {
  const Fd file = TRY(open_to_read(library.path()));
  struct stat status {};
  if (::fstat(file.get(), &status) == 0 && stamp_of(status) == library.stamp()) return {};
  const auto identity = library_identity(file.get(), allowance);
  if (!identity) return identity.error().within(library.path());
  if (*identity == library.identity()) return {};
  return fail("{} is not the library that the job had loaded: that had {}, and this has {}", library.path(),
              library.identity(), identity->empty() ? "none" : *identity);
}

/// As the owner. What the job itself has written is the same wherever it can be seen at all; any other file
/// may be as it was on another host.
Attempt check_files(const proto::ImageManifest& manifest, bool rewind_files, Grown& grown) {
  Bytes allowance = kMostHashed;
  for (const proto::Library& library : manifest.dependencies().libraries()) {
    if (const auto same = check_library(library, allowance); !same)
      return Setback::misfit(same.error().message);
  }
  std::map<std::string_view, const proto::WrittenFile*> written;
  for (const proto::WrittenFile& file : manifest.dependencies().written()) written[file.path()] = &file;
  std::set<std::tuple<std::string_view, uint32_t, bool>> seen;
  std::set<const proto::WrittenFile*> to_rewind;
  for (const proto::HeldFile& file : manifest.files()) {
    if (!seen.emplace(file.path(), file.access(), file.has_size()).second) continue;
    const auto status = reach_held_file("/", file);
    if (!status) return Setback::misfit(status.error().message);
    if (file.mode() != 0 && file.mode() != status->st_mode) {
      return Setback::misfit(fmt::format("{} had mode {:o} when the job was stored, and now has {:o}",
                                         file.path(), file.mode(), status->st_mode));
    }
    const auto size = static_cast<uint64_t>(status->st_size);
    if (!file.has_size() || file.size() == size) continue;
    const std::string change = fmt::format("{} was {} bytes long when the job was stored, and is now {}",
                                           file.path(), file.size(), size);
    const auto own = written.find(file.path());
    if (own == written.end()) return Setback::misfit(change);
    if (!rewind_files) return Setback::outgrown(change);
    if (size < file.size()) return Setback(Kind::kLasting, change);
    if (const auto fit = check_rewind(*own->second); !fit)
      return Setback(Kind::kLasting, fit.error().message);
    if (to_rewind.insert(own->second).second) grown.push_back(own->second);
  }
  return {};
}

}  // namespace

Attempt record_dependencies(const proto::User& owner, pid_t init, const std::vector<pid_t>& pids,
                            proto::ImageManifest& manifest) {
  list_held_files(open_files(init, pids), manifest);
  if (const auto settled = settle_mounts(init, manifest); !settled)
    return Setback(Kind::kLasting, settled.error().message);
  TRY(as_user(owner, [&]() -> Result<> {
    identify_files(manifest);
    return {};
  }));
  const std::vector<InetSocket> sockets = TRY(inet_sockets(pids));
  list_ports(sockets, *manifest.mutable_dependencies());
  if (const auto saved = save_connections(sockets, *manifest.mutable_dependencies()); !saved)
    return Setback(Kind::kLasting, saved.error().message);
  return {};
}

Attempt meet_dependencies(const proto::ImageManifest& manifest, const proto::User& owner, bool rewind_files,
                          int log) {
  if (const auto mounted = check_mounts(manifest); !mounted) return Setback::misfit(mounted.error().message);
  Grown grown;
  Attempt setback;
  TRY(as_user(owner, [&]() -> Result<> {
    setback = check_files(manifest, rewind_files, grown);
    return {};
  }));
  if (!setback) setback = check_ports(manifest.dependencies());
  if (setback) return setback;
  const auto rewound = as_user(owner, [&]() -> Result<> {
    for (const proto::WrittenFile* file : grown) {
      const std::string kept = TRY(rewind_file(*file));
      (void)write_all(log, fmt::format("gpurota: {} was cut back to {} bytes; all that it held is in {}\n",
                                       file->path(), file->size(), kept));
    }
    return {};
  });
  if (!rewound) return Setback(Kind::kLasting, rewound.error().message);
  return {};
}

}  // namespace gpurota::ckpt
