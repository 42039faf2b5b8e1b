// gpurota-agent: reads its flags.

#include <sys/resource.h>

#include <CLI/CLI.hpp>
#include <array>
#include <climits>
#include <csignal>
#include <cstdio>

#include "agent/agent.h"
#include "base/files.h"
#include "base/install.h"
#include "base/log.h"

namespace gpurota::agent {
namespace {

constexpr int kExitUsage = 2;
constexpr int kExitFailure = 125;

struct Flags {
  Config config;
  std::string lock_timeout = format_duration(config.lock_timeout);
  std::string min_free_memory = format_size(config.min_free_memory);
  bool diagnose = false;
  bool end_jobs = false;
};

void declare(CLI::App& app, Flags& flags) {
  Config& config = flags.config;
  app.set_version_flag("--version", std::string(version()));
  app.option_defaults()->always_capture_default()->multi_option_policy(CLI::MultiOptionPolicy::TakeLast);
  const auto repeatable = [&](const char* name, auto& values, const char* help) {
    return app.add_option(name, values, help)->take_all()->allow_extra_args(false)->default_str("");
  };
  app.add_option("--state-dir", config.state_directory, "Where job records and images are kept");
  app.add_option("--name", config.name, "This host's name in the cluster");
  app.add_option("--socket", config.socket, "Where to serve the gpurota command");
  app.add_option("--leader", config.leader, "The leader's socket");
  app.add_flag("--allow-root", config.allow_root, "Run jobs that root submits");
  app.add_option("--device-dir", config.device_directory, "Where the GPUs' device files are");
  repeatable("--gpu", config.gpus, "Give out only the GPU with this UUID; may be repeated");
  app.add_option("--max-gpus", config.max_gpus, "Give out only this many GPUs")->check(CLI::PositiveNumber);
  app.add_option("--job-library-path", config.job_library_path,
                 "Put this first in each job's LD_LIBRARY_PATH");
  repeatable("--job-env", config.job_environment, "Give each job NAME=VALUE; may be repeated");
  app.add_option("--criu", config.criu, "The CRIU program");
  repeatable("--without", config.without, "Do without this even where it works; may be repeated")
      ->check(CLI::IsMember({"cgroups", "namespaces", "device-filter", "store"}));
  app.add_option("--lock-timeout", flags.lock_timeout,
                 "How long a pause or a park waits for queued GPU work");
  app.add_option("--min-free-memory", flags.min_free_memory, "Host memory that a park must leave free");
  app.add_flag("--diagnose", flags.diagnose, "Try what each rung needs, for `gpurota doctor`, and exit");
  app.add_flag("--end-jobs", flags.end_jobs, "Kill this host's jobs, for `gpurota down`, and exit");
}

Result<> complete(Flags& flags) {
  Config& config = flags.config;
  config.lock_timeout = TRY(parse_duration(flags.lock_timeout));
  config.min_free_memory = TRY(parse_size(flags.min_free_memory));
  config.state_directory = TRY(absolute_path(config.state_directory));
  config.device_directory = TRY(absolute_path(config.device_directory));
  for (const std::string& entry : config.job_environment) {
    if (entry.find('=') == std::string::npos || entry.starts_with('='))
      return fail("--job-env {} is not NAME=VALUE", entry);
  }
  if (config.leader.empty() && !flags.diagnose && !flags.end_jobs) return fail("--leader is required");
  return {};
}

std::string own_host_name() {
  std::array<char, HOST_NAME_MAX + 1> name{};
  ::gethostname(name.data(), HOST_NAME_MAX);
  return name.data();
}

int complain(const std::string& message, int exit_code) {
  std::fprintf(stderr, "gpurota-agent: %s\n", message.c_str());
  return exit_code;
}

int run(int argc, char** argv) {
  Flags flags;
  flags.config.name = own_host_name();
  CLI::App app("Runs gpurota's jobs on this host.", "gpurota-agent");
  declare(app, flags);
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    return error.get_exit_code() == 0 ? app.exit(error) : complain(error.what(), kExitUsage);
  }
  if (const auto completed = complete(flags); !completed)
    return complain(completed.error().message, kExitUsage);

  log::set_up("agent");
  std::signal(SIGPIPE, SIG_IGN);
  // Jobs inherit this, and programs that load data in many workers need it as much as the agent does.
  if (rlimit files{}; ::getrlimit(RLIMIT_NOFILE, &files) == 0) {
    constexpr rlim_t kPlenty = 65536;
    files.rlim_cur = std::max(files.rlim_cur, std::min(files.rlim_max, kPlenty));
    ::setrlimit(RLIMIT_NOFILE, &files);
  }
  const Result<> done = flags.diagnose   ? print_diagnosis(flags.config)
                        : flags.end_jobs ? end_jobs(flags.config)
                                         : serve(flags.config);
  return done ? 0 : complain(done.error().message, kExitFailure);
}

}  // namespace
}  // namespace gpurota::agent

int main(int argc, char** argv) { return gpurota::agent::run(argc, argv); }
