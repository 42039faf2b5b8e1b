#include "ckpt/image_audit.h"

#include <sys/mman.h>

#include <algorithm>
#include <cstring>
#include <set>
#include <thread>

#include "base/files.h"
#include "base/process.h"
#include "base/text.h"
#include "base/unix_socket.h"
#include "ckpt/criu.h"
#include "ckpt/files/safe_paths.h"
#include "ckpt/image/reader.h"
#include "proto/criu_image.pb.h"
#include "proto/framing.h"

namespace gpurota::ckpt {

namespace {

constexpr Seconds kListingDeadline{3600};
/// Two magic numbers begin each of CRIU's files.
constexpr size_t kMagic = 8;
constexpr std::string_view kQueues = "sk-queues.img";
/// The types of file that CRIU opens by a path which is in another entry.
constexpr uint32_t kNamedPipe = 3;
constexpr uint32_t kTerminal = 11;

/// CRIU frames its entries just as gpurota does.
template <class Entry>
Result<std::vector<Entry>> read_entries(const image::Reader& reader, std::string_view name) {
  const std::string bytes = TRY(reader.read_whole(name));
  proto::FrameReader frames;
  frames.append(std::string_view(bytes).substr(std::min(kMagic, bytes.size())));
  std::vector<Entry> entries;
  while (const auto payload = TRY(frames.next()))
    entries.push_back(TRY(proto::parse_message<Entry>(*payload)));
  return entries;
}

Result<std::set<uint32_t>> files_in_flight(const image::Reader& reader) {
  if (reader.find(kQueues) == nullptr) return std::set<uint32_t>();
  return files_in_queues(TRY(reader.read_whole(kQueues)));
}

/// No process holds such a file at a restore, so nothing could check what root has opened in its place.
Result<> audit_in_flight(const proto::CriuFile& file, bool remade) {
  const std::string& path = file.regular().name();
  const bool by_name =
      file.has_regular() && !file.regular().external() && !remade && !is_below(path, kJobTmpfs);
  if (!by_name && file.type() != kNamedPipe && file.type() != kTerminal) return {};
  return fail("a descriptor of {} is waiting in one of its sockets; store it once that has been received",
              by_name ? path : "a named pipe or a terminal");
}

/// Runs a program with one of the image's files as its input. A socket carries it, which raises no SIGPIPE.
Result<ProgramOutput> run_on(const image::Reader& reader, const image::Catalog::File& file,
                             SpawnOptions options) {
  SocketPair ends = TRY(socket_pair());
  Result<> fed;
  std::thread feeder([&, output = std::move(ends.ours)] {
    fed = reader.stream_file(file, [&](std::string_view bytes) -> Result<> {
      if (const auto sent = send_all(output.get(), bytes); !sent) return sent.error().within(file.name());
      return {};
    });
  });
  options.descriptors.emplace_back(STDIN_FILENO, ends.theirs.get());
  Result<ProgramOutput> output = run_program(std::move(options), kListingDeadline);
  ends.theirs.reset();
  feeder.join();
  TRY(fed);
  return output;
}

/// The first letter of each line that tar lists: of all members, or only of those that are named.
Result<std::string> member_types(const image::Reader& reader, const image::Catalog::File& archive,
                                 const std::set<std::string>& names) {
  const auto tar = find_program("tar", kSystemPath);
  const Fd list(::memfd_create("members", MFD_CLOEXEC));
  if (!tar || !list) return fail("cannot run tar");
  TRY(write_all(list.get(), join(names, std::string(1, '\0'))));
  ::lseek(list.get(), 0, SEEK_SET);
  SpawnOptions options{.argv = {*tar, "--list", "--verbose", "--gzip", "--file", "-"},
                       .environment = std::vector{fmt::format("PATH={}", kSystemPath)},
                       .descriptors = {{3, list.get()}}};
  if (!names.empty())
    options.argv.insert(options.argv.end(),
                        {"--no-recursion", "--no-unquote", "--null", "-T", "/proc/self/fd/3"});
  const ProgramOutput output = TRY(run_on(reader, archive, options));
  // It also fails for a name that is not there, which is no harm.
  if (output.exit_code != 0 && (names.empty() || output.exit_code > 2))
    return fail("cannot list {}", archive.name());
  std::string types;
  for (const std::string_view line : split(output.text, "\n")) types += line.front();
  return types;
}

/// Fails if the archived tmpfs has a symbolic link at, or on the way to, any of `paths`.
Result<> audit_tmpfs(const image::Reader& reader, const std::set<std::string>& paths) {
  std::set<std::string> members;
  for (std::string path : paths) {
    for (; path != kJobTmpfs; path = parent_of(path)) members.insert("." + path.substr(kJobTmpfs.size()));
  }
  for (const image::Catalog::File& archive : reader.catalog().files()) {
    if (!archive.name().starts_with("tmpfs-") || members.empty()) continue;
    if (TRY(member_types(reader, archive, {})).find('l') == std::string::npos) continue;
    // A hard link may be one to a symbolic link.
    if (TRY(member_types(reader, archive, members)).find_first_of("lh") != std::string::npos) {
      return fail("a link stands in the way of a file that it has open in {}", kJobTmpfs);
    }
  }
  return {};
}

}  // namespace

Result<std::set<uint32_t>> files_in_queues(const std::string& bytes) {
  std::set<uint32_t> files;
  for (size_t at = kMagic; at < bytes.size();) {
    uint32_t size = 0;
    if (bytes.size() - at < sizeof size) return fail("{} ends too soon", kQueues);
    std::memcpy(&size, &bytes[at], sizeof size);
    const auto packet = TRY(proto::parse_message<proto::CriuPacket>(bytes.substr(at + sizeof size, size)));
    for (const auto& control : packet.control()) files.insert(control.files().begin(), control.files().end());
    at += sizeof size + size + packet.length();
  }
  return files;
}

Result<> audit_image(const std::string& image, const proto::ImageManifest& manifest) {
  const auto reader = TRY(image::Reader::open(image));
  std::set<uint32_t> remade;
  if (const std::string_view remaps = "remap-fpath.img"; reader->find(remaps) != nullptr) {
    for (const proto::CriuRemap& remap : TRY(read_entries<proto::CriuRemap>(*reader, remaps)))
      remade.insert(remap.file());
  }
  std::set<std::string_view> checked{"/"};
  for (const proto::HeldFile& file : manifest.files()) checked.insert(file.path());

  const std::set<uint32_t> in_flight = TRY(files_in_flight(*reader));
  std::set<std::string> inside;
  for (const proto::CriuFile& file : TRY(read_entries<proto::CriuFile>(*reader, "files.img"))) {
    if (in_flight.contains(file.id())) TRY(audit_in_flight(file, remade.contains(file.id())));
    // An abstract socket's name starts with a NUL, and a path ends at one.
    const std::string& name = file.has_regular() ? file.regular().name() : file.unix_socket().name();
    const std::string path = name.substr(0, name.find('\0'));
    if (path.empty() || file.regular().external() || (file.has_regular() && made_by_restore(path))) continue;
    const bool created = file.has_unix_socket() || remade.contains(file.id());
    if (is_plain(path) && is_below(path, kJobTmpfs)) {
      inside.insert(path);
    } else if (created ? !is_plain(path) || !is_fixed(parent_of(path)) : !checked.contains(path)) {
      return fail("{} was renamed or removed during the dump", path);
    }
  }
  return audit_tmpfs(*reader, inside);
}

}  // namespace gpurota::ckpt
