// gpurota-agent: reads its flags and its configuration file.

#include <malloc.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <cstdio>

#include "agent/agent.h"
#include "agent/cluster/membership.h"
#include "base/files.h"
#include "base/install.h"
#include "base/systemd.h"
#include "proto/metrics/endpoint.h"
#include "proto/names.h"

namespace gpurota::agent {
namespace {

using proto::kExitOwnFailure;
using proto::kExitRefused;

settings::Program program() {
  return {
      .name = "gpurota-agent",
      .about = "Runs gpurota's jobs on this host.",
      .actions = {{"diagnose", "Try what each rung needs, for `gpurota doctor`, and exit"},
                  {"end-jobs", "Kill this host's jobs, for `gpurota down`, and exit"},
                  {"join", "Enrol with the token on standard input, for `gpurota cluster join`, and exit"}},
      .version = std::string(version())};
}

Result<> complete(Config& config) {
  config.state_directory = TRY(absolute_path(config.state_directory));
  config.device_directory = TRY(absolute_path(config.device_directory));
  return metrics::check_settings(config.metrics_listen, config.metrics_token_file);
}

int complain(const std::string& message, int exit_code) {
  std::fprintf(stderr, "gpurota-agent: %s\n", message.c_str());
  return exit_code;
}

int print(const std::string& text) {
  const Result<> printed = write_all(STDOUT_FILENO, text);
  return printed ? 0 : complain(printed.error().message, kExitOwnFailure);
}

int run(int argc, char** argv) {
  Config defaults;
  defaults.name = net::own_name();
  const auto line = settings::parse_command_line(program(), fields_of(setting_table(), defaults), argc, argv);
  if (!line) return complain(line.error().message, kExitRefused);
  if (line->reply) return print(*line->reply);
  const settings::Source<Config> source{setting_table(), defaults, *line, complete};
  auto config = source.read();
  if (!config) return complain(config.error().message, kExitRefused);
  if (line->check_config) return print(format_config(fields_of(setting_table(), *config)));
  if (line->actions.empty()) {
    const Result<> token = metrics::check_token({config->metrics_listen, config->metrics_token_file});
    if (!token) return complain(token.error().message, kExitRefused);
  }
  if (config->leader.empty() && config->leaders.empty() && !is_enrolled(*config) && line->actions.empty()) {
    return complain(
        "--leader is required, or `leader` in the file given to --config, or `gpurota cluster join`",
        kExitRefused);
  }

  systemd::set_up_log("agent");
  std::signal(SIGPIPE, SIG_IGN);
  // Left to itself, malloc raises this at the first large buffer, and each thread's arena then keeps
  // megabytes.
  constexpr int kOwnMappingFrom = 128 * 1024;
  ::mallopt(M_MMAP_THRESHOLD, kOwnMappingFrom);
  if (line->actions.contains("join")) {
    const auto advice = join_cluster(*config, read_all(STDIN_FILENO).value_or(""));
    return advice ? print(*advice) : complain(advice.error().message, kExitRefused);
  }
  // Jobs inherit this, and programs that load data in many workers need it as much as the agent does.
  if (rlimit files{}; ::getrlimit(RLIMIT_NOFILE, &files) == 0) {
    constexpr rlim_t kPlenty = 65536;
    files.rlim_cur = std::max(files.rlim_cur, std::min(files.rlim_max, kPlenty));
    ::setrlimit(RLIMIT_NOFILE, &files);
  }
  const Result<> done = line->actions.contains("diagnose")   ? print_diagnosis(*config)
                        : line->actions.contains("end-jobs") ? end_jobs(*config)
                                                             : serve(*config, source);
  return done ? 0 : complain(done.error().message, kExitOwnFailure);
}

}  // namespace
}  // namespace gpurota::agent

int main(int argc, char** argv) { return gpurota::agent::run(argc, argv); }
