// What a job can put before the agent, or before its owner's terminal.

#include <elf.h>
#include <fcntl.h>
#include <sys/mman.h>

#include <algorithm>
#include <climits>
#include <cstring>

#include "agent/clients/adoption_request.h"
#include "agent/gate.h"
#include "agent/terminal/page.h"
#include "base/files.h"
#include "base/process.h"
#include "base/text.h"
#include "ckpt/cpu.h"
#include "ckpt/files/file_identity.h"
#include "ckpt/procfs.h"
#include "ckpt/sockets/inet_sockets.h"
#include "cli/terminal/keys.h"
#include "cli/terminal/screen.h"
#include "shim/maps.h"
#include "tests/fuzz/target.h"

// NOLINTBEGIN(readability-identifier-naming,bugprone-reserved-identifier): the linker's names.
extern "C" int __real_open(const char* path, int flags, mode_t mode);

/// Every file of process 1, and each table of sockets, is the scratch file `proc`.
extern "C" int __wrap_open(const char* path, int flags, mode_t mode) {
  const bool played = std::strncmp(path, "/proc/1/", 8) == 0 || std::strncmp(path, "/proc/net/", 10) == 0;
  return __real_open(played ? (gpurota::fuzz::scratch() + "/proc").c_str() : path, flags, mode);
}
// NOLINTEND(readability-identifier-naming,bugprone-reserved-identifier)

namespace gpurota::fuzz {
namespace {

/// Any text at all, where the kernel's should be.
bool proc_file(const std::string& text) {
  file_with(text, "proc");
  const std::string uid = ckpt::proc_field("/proc/1/status", "Uid").value_or("");
  expect(uid.find('\n') == std::string::npos, "a field is one line");
  const auto mappings = ckpt::mappings_of(1);
  for (const ckpt::Mapping& mapping : mappings) expect(mapping.path.starts_with('/'), "a mapping has a path");
  const auto features = ckpt::cpu_features(text);
  expect(std::is_sorted(features.begin(), features.end()), "features are sorted");
  const size_t found =
      mappings.size() + features.size() + ckpt::tcp_table().size() + ckpt::nested_pids(1).size();
  return read_process_stat(1) || ckpt::real_uid(1) || found > 0;
}

/// The kernel's text, around a name that the job has chosen.
bool proc_name(const std::string& name) {
  file_with(fmt::format("1 ({}) S 2 3 4 0 -1 0 0 0 0 0 0 0 0 0 20 0 1 0 55 0 0\n", name), "proc");
  const auto stat = read_process_stat(1);
  expect(stat && stat->name == name && stat->state == 'S' && stat->parent == 2 && stat->session == 4 &&
             stat->start_ticks == 55,
         "a process's name forges no field");
  const std::string path = "/" + join(split(name, "\n"), "\\012");
  file_with(fmt::format("1000-3000 r-xp 00000000 08:01 12    {}\n", path), "proc");
  const auto mappings = ckpt::mappings_of(1);
  expect(mappings.size() == 1 && mappings[0].start == 0x1000 && mappings[0].end == 0x3000 &&
             mappings[0].path == path,
         "a file's name forges no mapping");
  return true;
}

std::vector<shim::Mapping> device_mappings(const std::string& text) {
  static std::vector<shim::Mapping> found;
  found.clear();
  const Fd maps = *open_file(file_with(text), O_RDONLY);
  shim::find_mappings(maps.get(), "/dev/nvidia", [](const shim::Mapping& one) { found.push_back(one); });
  return found;
}

/// The input as the whole text, and then as the end of a path, from about where that outgrows the reader.
bool shim_maps(const std::string& text) {
  const auto mappings = device_mappings(text);
  for (const shim::Mapping& mapping : mappings) expect(mapping.start < mapping.end, "a mapping has a size");
  std::string line = "1000-3000 r-xp 00000000 08:01 12    /";
  line.resize(2 * PATH_MAX - text.size() % 4, 'x');
  line += join(split(text, "\n"), "\\012");
  const auto after = device_mappings(line + "\n5000-6000 rw-s 00000000 00:05 7    /dev/nvidia0\n");
  expect(after.size() == 1 && after[0].start == 0x5000 && after[0].end == 0x6000 &&
             after[0].protection == (PROT_READ | PROT_WRITE),
         "a long path forges no mapping, and hides none");
  return !mappings.empty();
}

std::string elf_seed() {
  Elf64_Ehdr file{
      .e_ident = {ELFMAG0, 'E', 'L', 'F', ELFCLASS64}, .e_phoff = sizeof(Elf64_Ehdr), .e_phnum = 1};
  const Elf64_Phdr notes{.p_type = PT_NOTE, .p_offset = sizeof file + sizeof(Elf64_Phdr), .p_filesz = 36};
  const std::string gnu(ELF_NOTE_GNU, sizeof ELF_NOTE_GNU);
  return bytes_of(file) + bytes_of(notes) + bytes_of(Elf64_Nhdr{4, 0, NT_GNU_ABI_TAG}) + gnu +
         bytes_of(Elf64_Nhdr{4, 4, NT_GNU_BUILD_ID}) + gnu + "abcd";
}

bool elf(const std::string& bytes) {
  const Fd file = *open_file(file_with(bytes), O_RDONLY);
  Bytes allowance{200};
  const auto identity = ckpt::library_identity(file.get(), allowance);
  expect(static_cast<bool>(identity), "no content makes a file unreadable");
  const bool hashed = identity->starts_with("hash ");
  expect(allowance.count == 200 - (hashed ? bytes.size() : 0), "what is hashed is paid for");
  if (hashed || identity->empty()) return false;
  std::string id;
  for (size_t at = std::strlen("build id "); at < identity->size(); at += 2)
    id += static_cast<char>(parse_number<uint8_t>(identity->substr(at, 2), 16).value_or(0));
  expect(id.size() <= 64 && bytes.find(id) != std::string::npos, "a build id is short, and is in the file");
  return true;
}

std::string control_seed() {
  return bytes_of(control::Header{control::kMagic, control::kVersion}) +
         bytes_of(control::Reports{.slots_used = 1}) + std::string(128, '\0') +
         bytes_of(control::Slot{.owner = 3, .pid = 2, .demand = 2, .asked = 1});
}

/// An input of odd length is also where the job has cut the page short.
bool control_page(const std::string& bytes) {
  const std::string path = file_with(bytes);
  if (bytes.size() % 2 == 0)
    expect(::truncate(path.c_str(), sizeof(control::Page)) == 0, "the page can grow");
  auto gate = Gate::attach(path);
  expect(gate || gate.error().os_code == EPROTO, "only a later version is refused");
  if (!gate) return false;
  expect(bytes.size() % 2 == 0 || gate->report().damaged, "a short page is seen to be damaged");
  uint32_t count = 0;
  for (const Gate::Question& question : gate->questions(count)) gate->answer(question, mebibytes(1));
  expect(gate->questions(count).empty(), "every question can be answered");
  expect(gate->unknown_calls() && gate->user_of_managed_memory(), "the page can be read");
  expect(gate->open() && gate->report().open, "the gate opens");
  expect(gate->close() && !gate->report().open && !gate->report().damaged, "the gate closes, and is mended");
  expect(static_cast<bool>(gate->wait_drained({}, Seconds(0))), "no slot stands for a process that has gone");
  return true;
}

std::string terminal_seed() {
  std::string page(terminal::ToJob::kOffset, '\0');
  page.replace(0, sizeof(terminal::Identity), bytes_of(terminal::Identity{terminal::kMagic, 1, 0, 7}));
  page.replace(terminal::FromJob::kOffset, sizeof(terminal::FromJob), bytes_of(terminal::FromJob{300000, 5}));
  return page + bytes_of(terminal::ToJob{.input_written = 16380, .typist = 1, .typed = 4});
}

/// Here too, an input of odd length is cut short. Its missing parts come back as zeros.
bool terminal_page(const std::string& bytes) {
  constexpr size_t kMost = 5000;
  const std::string path = file_with(bytes);
  if (bytes.size() % 2 == 0) expect(::truncate(path.c_str(), terminal::kPageSize) == 0, "the page can grow");
  auto page = agent::TerminalPage::open(path);
  if (!page) return false;
  const uint64_t end = page->output_end();
  for (const uint64_t from : {uint64_t{0}, end - 10, end + 1}) {
    const auto output = page->read(from, kMost);
    expect(output.start <= end && output.bytes.size() <= std::min<uint64_t>(kMost, end - output.start),
           "no more is read than was written and asked for");
  }
  expect(page->type(1, 2, "typed text") <= 10, "no more is taken than was typed");
  page->flush();
  expect(static_cast<size_t>(::lseek(page->fd(), 0, SEEK_END)) <= terminal::kPageSize &&
             (page->output_end() == end || bytes.size() % 2 != 0),
         "the agent writes only its own parts of the page");
  return true;
}

bool terminal_bytes(const std::string& bytes) {
  cli::Screen screen;
  cli::Screen slow_screen;
  cli::Keys keys;
  cli::Keys slow_keys;
  std::string shown;
  std::string passed;
  for (const char byte : bytes) {
    shown += slow_screen.follow({&byte, 1});
    passed += slow_keys.pass({&byte, 1});
  }
  expect(screen.follow(bytes) == shown && keys.pass(bytes) == passed, "it may be cut anywhere");
  expect(cli::Screen().follow(shown) == shown, "taking out a query makes no other");
  expect(passed == bytes || bytes.find('\x1d') != std::string::npos, "only Ctrl-] is special");
  slow_screen.follow(screen.put_back());
  expect(slow_screen.put_back().find("\x1b[?") == std::string::npos, "every mode is put back");
  return true;
}

/// CUDA_VISIBLE_DEVICES, and on the next lines the process's settings.
bool adoption_request(const std::string& text) {
  const size_t line = std::min(text.find('\n'), text.size());
  adoption::Request request{.has_visible_devices = line > 0 ? 1U : 0U};
  text.copy(request.visible_devices, std::min(line, sizeof request.visible_devices));
  text.copy(request.settings, sizeof request.settings, line);
  std::vector<agent::HostGpu> gpus(3);
  proto::HostInfo host;
  for (size_t i = 0; i < gpus.size(); ++i) {
    gpus[i].info.set_uuid(fmt::format("GPU-{}a", i));
    if (i < 2) *host.add_gpus() = gpus[i].info;
  }
  const auto spec = agent::read_adoption_request(request, gpus, host).value_or(std::nullopt);
  if (!spec) return false;
  const std::string chosen = join(spec->adoption().gpus(), " ");
  expect(chosen.empty() || chosen == "GPU-0a" || chosen == "GPU-1a" || chosen == "GPU-0a GPU-1a" ||
             chosen == "GPU-1a GPU-0a",
         "it gets only GPUs that are given out, and each once");
  return true;
}

}  // namespace

Targets host_targets() {
  return {
      {"proc_file",
       proc_file,
       {"1 (a) S 2 3 4 0 -1 0 0 0 0 0 0 0 0 0 20 0 1 0 55 0 0\n", "Uid:\t5\t5\nNSpid:\t70\t2\n",
        "1000-3000 r-xp 00000000 08:01 12    /lib/a.so\n", "flags\t: fpu sse2 avx\n",
        " 0: 0100007F:1F90 00000000000000000000000001000000:0000 0A 00000000:00000005 00:0 0 0 0 77 1\n",
        " /\n 0: 1000-3000 r-xp 0A 0 0 0 0 0 0"}},
      {"proc_name", proc_name, {"a) R 9 (b", "lib /x\n0-1 (deleted)"}},
      {"shim_maps", shim_maps, {"7000-8000 r--s 00000000 00:05 7 /dev/nvidiactl\n9000-a000 ---p 0 0:0 0\n"}},
      {"elf", elf, {elf_seed()}},
      {"control_page", control_page, {control_seed()}},
      {"terminal_page", terminal_page, {terminal_seed()}},
      {"terminal_bytes",
       terminal_bytes,
       {"a\r\n\x1b[?1049;25h\x1b[6n\x1b]11;?\a\x1bP$qm\x1b\\\x1b(B\x1b[?7l\x1d\x1d\x1d\x04"}},
      {"adoption_request",
       adoption_request,
       {"1,GPU-0\nGPUROTA_ACCOUNT=a\nGPUROTA_MIN_RUNTIME=1h", "\nGPUROTA_GPUS=2\nGPUROTA_GPU_MEMORY=1G"}},
  };
}

}  // namespace gpurota::fuzz
