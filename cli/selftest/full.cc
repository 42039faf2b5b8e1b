#include "cli/selftest/full.h"

#include <gnu/libc-version.h>
#include <sys/statvfs.h>
#include <sys/utsname.h>
#include <unistd.h>
#include <algorithm>

#include "base/install.h"
#include "base/text.h"
#include "cli/selftest/gpus.h"
#include "cli/selftest/loopback.h"
#include "cli/selftest/slices.h"
#include "cli/selftest/trial.h"
#include "cli/views/host.h"

namespace gpurota::cli::selftest {

namespace {

constexpr Seconds kAloneTime{120};
constexpr Bytes kMostMemory = gibibytes(4);
constexpr Bytes kMostLinkMemory = mebibytes(256);

/// The number that follows the word `label`.
std::optional<double> number_after(std::string_view label, std::string_view text) {
  const auto words = split(text, " \n");
  const auto word = std::find(words.begin(), words.end(), label);
  return words.end() - word > 1 ? parse_number<double>(word[1]) : std::nullopt;
}

class FullTest {
 public:
  FullTest(Plan plan, Rig& rig, Report& report)
      : plan_(std::move(plan)), rig_(rig), report_(report), trials_(rig) {}

  void run() {
    describe_machine();
    if (const auto started = start(); !started)
      return report_.add("cluster", failed(started.error().message));
    const Bytes memory = plan_.memory.value_or(memory_that_fits());
    const std::vector<std::string> burn{burn_, "--memory", fmt::format("{}B", memory.count)};
    report_.add("link", measure_link(std::min(memory, kMostLinkMemory)));
    qualify({"burn", burn, memory}, kEveryTrial);

    std::vector<std::string> busy = burn;
    busy.insert(busy.end(), {"--threads", "4", "--fork-children", "2", "--graphs"});
    qualify({"burn-busy", busy, memory}, {Trial::kGate, Trial::kPark, Trial::kStore});
    check_slices(rig_, report_);
    if (plan_.python && going_on()) qualify_torch();
    if (const auto in_time = rig_.may_go_on(); !in_time) {
      report_.add("the rest", failed(in_time.error().message));
    }
  }

 private:
  static constexpr std::initializer_list<Trial> kEveryTrial{Trial::kGate, Trial::kPark, Trial::kStore,
                                                            Trial::kMove};

  [[nodiscard]] bool going_on() const { return bool(rig_.may_go_on()); }

  void describe_machine() {
    utsname system{};
    ::uname(&system);
    report_.add_fact("gpurota", std::string(version()));
    report_.add_fact("system", fmt::format("Linux {} on {}, glibc {}, uid {}", system.release, system.machine,
                                           ::gnu_get_libc_version(), ::geteuid()));
    if (plan_.simulated) report_.mark_simulated();
  }

  Result<> start() {
    if (use_private_loopback_if_needed()) {
      report_.add_fact("loopback",
                       "it is down, so this test uses its own; to store jobs here, `ip link set lo up`");
    }
    if (!plan_.simulated) {
      for (const std::string& uuid : TRY(choose_gpus(plan_.gpus, report_))) {
        plan_.up_options.insert(plan_.up_options.end(), {"--gpu", uuid});
      }
    }
    TRY(rig_.start(plan_.up_options));
    for (const proto::Gpu& gpu : rig_.host().gpus()) {
      // The library path can lead to the simulated driver too.
      if (is_simulated(gpu.model())) report_.mark_simulated();
      const auto link = rig_.nvml().pcie_link(gpu.uuid());
      report_.add_fact(
          fmt::format("gpu {}", gpu.index()),
          fmt::format("{}, {}{}, {}", gpu.model(), format_size({gpu.memory_bytes()}),
                      link ? fmt::format(", PCIe {} x{}", link->generation, link->width) : "", gpu.uuid()));
    }
    for (const proto::Check& check : rig_.host().diagnosis().checks()) {
      report_.add_fact(check.name(), (check.ok() ? "" : "NO: ") + describe_check(check));
    }
    if (rig_.host().gpus().empty()) return fail("the agent has no GPU to give out");
    return {};
  }

  /// Enough for a rate to mean something, and little enough to be parked and stored here.
  [[nodiscard]] Bytes memory_that_fits() const {
    uint64_t room = std::min(rig_.host().gpus(0).memory_bytes(), rig_.host().memory_bytes()) / 8;
    if (struct statvfs disk{}; ::statvfs(rig_.directory().c_str(), &disk) == 0) {
      room = std::min<uint64_t>(room, disk.f_bavail * disk.f_frsize / 4);
    }
    return std::clamp(mebibytes(room >> 20), mebibytes(1), kMostMemory);
  }

  Finding measure_link(Bytes size) {
    const auto output =
        rig_.run_alone({burn_, "--bandwidth", "--memory", fmt::format("{}B", size.count)}, kAloneTime);
    if (!output) return failed(output.error().message);
    const auto out = number_after("gpu-to-host", *output);
    const auto in = number_after("host-to-gpu", *output);
    if (!out || !in) return failed("gpurota-burn printed no rates: " + *output);
    trials_.set_link({.out = *out * 1e9, .in = *in * 1e9});
    return {.detail = fmt::format("{:.1f} GB/s out and {:.1f} GB/s in, with pinned memory", *out, *in),
            .figures = {{"out_gb_per_s", *out}, {"in_gb_per_s", *in}}};
  }

  void qualify(const Workload& workload, std::initializer_list<Trial> trials) {
    if (!going_on()) return;
    const auto output = rig_.run_alone(workload.command({}), kAloneTime);
    const std::string digest = Progress(output.value_or("")).digest;
    report_.add(workload.name + "/alone", !digest.empty()
                                              ? Finding{.detail = "digest " + digest + ", with no gpurota"}
                                          : output ? failed("it printed no digest")
                                                   : failed(output.error().message));
    for (const Trial trial : trials) {
      if (!going_on()) return;
      report_.add(fmt::format("{}/{}", workload.name, name_of(trial)),
                  digest.empty() ? skipped("the program fails even without gpurota")
                                 : trials_.run(trial, workload, digest));
    }
  }

  void qualify_torch() {
    const std::string script = installed_path("lib/selftest/train.py");
    const auto probe = rig_.run_alone({*plan_.python, script, "--probe"}, kAloneTime);
    if (!probe) return report_.add("torch", failed("PyTorch does not load: " + probe.error().message));
    const auto lines = split(*probe, "\n");
    const auto answer =
        std::find_if(lines.begin(), lines.end(), [](auto line) { return line.starts_with("torch "); });
    if (answer == lines.end())
      return report_.add("torch", failed(*plan_.python + " is not a Python: " + *probe));
    const std::string release(split(*answer, " ").at(1));
    report_.add("torch", {.detail = fmt::format("PyTorch {} in {}", release, *plan_.python)});

    const bool on_gpu = !plan_.simulated && answer->ends_with(" cuda");
    for (const std::string mode : {"eager", "graphs", "loader"}) {
      const Workload workload{"torch-" + mode, {*plan_.python, script, "--mode", mode}, mebibytes(1)};
      if (!on_gpu) {
        report_.add(workload.name, skipped(plan_.simulated ? "GPU PyTorch cannot run on the simulated driver"
                                                           : "this PyTorch finds no GPU that it can use"));
      } else if (mode == "loader") {
        qualify(workload, kEveryTrial);
      } else {
        qualify(workload, {Trial::kGate, Trial::kPark, Trial::kStore});
      }
    }
    if (on_gpu) return;
    qualify({"torch-cpu", {*plan_.python, script, "--mode", "loader", "--device", "cpu"}},
            {Trial::kPark, Trial::kStore});
  }

  const std::string burn_ = installed_path("bin/gpurota-burn");
  Plan plan_;
  Rig& rig_;
  Report& report_;
  Trials trials_;
};

}  // namespace

void test_fully(Plan plan, Rig& rig, Report& report) { FullTest(std::move(plan), rig, report).run(); }

}  // namespace gpurota::cli::selftest
