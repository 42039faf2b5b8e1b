// Fuzzes the target that FUZZ_TARGET names, from its seeds. Without that variable it lists the targets.

#include <fcntl.h>

#include <cstdio>
#include <cstdlib>

#include "base/files.h"
#include "tests/fuzz/target.h"

namespace gpurota::fuzz {

namespace {

bool (*chosen)(const std::string&) = nullptr;

Target choose_target() {
  const char* wanted = std::getenv("FUZZ_TARGET");
  for (const Targets& targets : {word_targets(), file_targets(), network_targets(), host_targets(),
                                 checkpoint_targets(), state_targets()}) {
    for (const Target& target : targets) {
      if (wanted == nullptr) fmt::print("{}\n", target.name);
      if (wanted != nullptr && target.name == wanted) return target;
    }
  }
  if (wanted != nullptr) fmt::print(stderr, "there is no target {}\n", wanted);
  std::exit(wanted == nullptr ? 0 : 2);
}

/// Returns the flag that gives them to libFuzzer.
std::string write_seeds(const Target& target) {
  std::string flag = "-seed_inputs=";
  for (size_t i = 0; i < target.seeds.size(); ++i) {
    expect(target.try_input(target.seeds[i]), ("this seed is accepted: " + target.seeds[i]).c_str());
    flag += (i > 0 ? "," : "") + file_with(target.seeds[i], fmt::format("seed{}", i));
  }
  return flag;
}

void prepare(int& argc, char**& argv) {
  const Target target = choose_target();
  chosen = target.try_input;
  // A job file can name other jobs, and no real agent is to be asked about them.
  ::setenv("GPUROTA_SOCKET", (scratch() + "/no-agent").c_str(), 1);
  ::setenv("TZ", "UTC0", 1);
  static std::string seeds = write_seeds(target);
  static std::vector<char*> words(argv, argv + argc);
  words.insert(words.end(), {seeds.data(), nullptr});
  argv = words.data();
  ++argc;
}

}  // namespace

void expect(bool holds, const char* what) {
  if (holds) return;
  std::fprintf(stderr, "expected that %s\n", what);
  std::abort();
}

const std::string& scratch() {
  static const TempDirectory directory = *TempDirectory::create("/dev/shm/gpurota-fuzz-");
  return directory.path();
}

std::string file_with(std::string_view bytes, const std::string& name) {
  std::string path = scratch() + "/" + name;
  const auto file = open_file(path, O_WRONLY | O_CREAT | O_TRUNC);
  expect(file && write_all(file->get(), bytes), "a scratch file can be written");
  return path;
}

}  // namespace gpurota::fuzz

// NOLINTBEGIN(readability-identifier-naming): libFuzzer's names.
extern "C" int LLVMFuzzerInitialize(int* argc, char*** argv) {
  gpurota::fuzz::prepare(*argc, *argv);
  return 0;
}

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  gpurota::fuzz::chosen({reinterpret_cast<const char*>(data), size});
  return 0;
}
// NOLINTEND(readability-identifier-naming)
