// selftest: qualifies the GPU at hand, through the same programs that a cluster runs.

#include <algorithm>
#include <cstdlib>
#include <future>

#include "base/files.h"
#include "base/process.h"
#include "cli/command.h"
#include "cli/interrupts.h"
#include "cli/output.h"
#include "cli/selftest/full.h"
#include "cli/selftest/quick.h"
#include "proto/names.h"

namespace gpurota::cli {

namespace {

using selftest::failed;
using selftest::Plan;

constexpr Seconds kDefaultTime{480};
/// Past its time and this, it is stuck in the driver, and gives up on cleaning up after itself.
constexpr Seconds kOvertime{75};

Result<Plan> read_plan(const Arguments& arguments) {
  Plan plan{.simulated = arguments.has("--simulated"), .gpus = arguments.all("--gpu")};
  if (plan.simulated && !plan.gpus.empty()) return refuse("--gpu names a real GPU; leave out --simulated");
  if (plan.simulated) plan.up_options = {"--simulated", "--gpus", "2", "--gpu-memory", "512M"};
  for (const char* option : {"--agent-option", "--simgpu-option"}) {
    for (const std::string& word : arguments.all(option)) {
      plan.up_options.insert(plan.up_options.end(), {option, word});
    }
  }
  plan.memory = TRY(arguments.size("--memory"));
  if (plan.memory && *plan.memory < mebibytes(1)) return refuse("--memory must be at least 1M");
  if (arguments.has("--torch") || arguments.has("--python")) {
    const std::string name = arguments.text("--python").value_or("python3");
    plan.python = find_program(name, get_variable(current_environment(), "PATH").value_or(""));
    if (!plan.python)
      return refuse("there is no program {}; name a Python that has PyTorch with --python", name);
    // Its links stay as they are: a virtual environment is known by the path that it is run through.
    if (!plan.python->starts_with('/')) plan.python = TRY(absolute_path(".")) + "/" + *plan.python;
  }
  return plan;
}

Result<std::string> make_directory() {
  const std::string parent = get_variable(current_environment(), "TMPDIR").value_or("");
  std::string path = TRY(absolute_path(parent.empty() ? "/tmp" : parent)) + "/gpurota-selftest-XXXXXX";
  if (::mkdtemp(path.data()) != nullptr) return path;
  return refuse("{}; set TMPDIR to another",
                fail_errno("cannot create a directory in {}", parent_of(path)).message);
}

Result<int> run_selftest(const Arguments& arguments) {
  Plan plan = TRY(read_plan(arguments));
  const Seconds time = TRY(arguments.duration("--time")).value_or(kDefaultTime);
  selftest::Report report(arguments.has("--json"));
  if (arguments.has("--quick")) {
    if (plan.python || !plan.up_options.empty() || arguments.has("--keep"))
      return refuse("--quick starts no cluster, and takes only --gpu, --memory, --time and --json");
    selftest::test_quickly(plan.gpus, plan.memory, time, report);
    return report.finish();
  }
  catch_interrupts();
  selftest::Rig rig(TRY(make_directory()), monotonic_now() + time);

  // A call into NVML can block for ever, so the work is done where it can be abandoned.
  auto work = std::async(std::launch::async, [&] {
    selftest::test_fully(std::move(plan), rig, report);
    return rig.stop();
  });
  for (Seconds limit = monotonic_now() + time + kOvertime;
       work.wait_for(Seconds(0.1)) != std::future_status::ready;) {
    if (interrupt_count() > 0) limit = std::min(limit, monotonic_now() + kOvertime);
    if (monotonic_now() < limit) continue;
    report.add("the rest",
               failed("a call has hung, probably in the driver; the logs are in " + rig.directory()));
    std::_Exit(report.finish());
  }

  Result<> cleaned = work.get();
  if (cleaned && !arguments.has("--keep")) cleaned = remove_tree(rig.directory());
  if (!cleaned) report.add("clean-up", failed(cleaned.error().message));
  if (path_exists(rig.directory())) print_hint("the logs are in " + rig.directory());
  const int exit_code = report.finish();
  return interrupt_count() > 0 ? proto::kExitCancelled : exit_code;
}

}  // namespace

Command selftest_command() {
  return {
      .name = "selftest",
      .summary = "qualify this host's GPU: pause, park, store and move real jobs",
      .options = {{"--quick", "", "only see that each GPU computes, as after a repair"},
                  {"--torch", "", "also try a PyTorch training loop"},
                  {"--python", "PATH", "the Python for --torch (default python3)"},
                  {"--gpu", "INDEX|UUID", "choose among these GPUs only; may be repeated", Option::kRepeated},
                  {"--memory", "SIZE", "the GPU memory of gpurota-burn (default: up to 4G)"},
                  {"--time", "D", "stop trying after this long (default 8m)"},
                  {"--keep", "", "keep the private cluster's directory, with its logs"},
                  {"--simulated", "", "use two simulated GPUs"},
                  {"--agent-option", "WORD", "as for `up`", Option::kRepeated},
                  {"--simgpu-option", "WORD", "as for `up`", Option::kRepeated},
                  kJsonOption},
      .run = run_selftest,
      .examples =
          "  sudo gpurota selftest\n"
          "  sudo gpurota selftest --quick --gpu 3\n"
          "  sudo gpurota selftest --torch --python venv/bin/python"};
}

}  // namespace gpurota::cli
