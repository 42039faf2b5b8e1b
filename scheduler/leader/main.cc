#include <unistd.h>

#include <csignal>
#include <map>

#include "base/files.h"
#include "base/install.h"
#include "base/log.h"
#include "base/settings/source.h"
#include "base/systemd.h"
#include "proto/metrics/endpoint.h"
#include "proto/names.h"
#include "scheduler/leader/config.h"
#include "scheduler/leader/leadership.h"
#include "scheduler/leader/ledger/ledger_source.h"
#include "scheduler/leader/ledger/maintenance.h"
#include "scheduler/leader/views/metrics.h"
#include "scheduler/leader/web/site.h"

namespace gpurota::leader {
namespace {

using Source = settings::Source<Config>;

settings::Program program() {
  return {
      .name = "gpurota-leader",
      .about = "Keeps a cluster's queue and ledger, and decides which jobs run. It stays in the foreground.",
      .actions = {{"backup", "Copy the ledger, even while it is in use, to a new file, and exit", "FILE"},
                  {"restore", "Make that backup the ledger, and exit", "FILE"},
                  {"replace", "With --restore: set aside the ledger that is there"},
                  {"move-to-postgres",
                   "Move the ledger from its file to the database in --postgres, and exit"},
                  {"cancel-all", "Record that every job is cancelled, and exit"},
                  {"make-authority", "Make the certificate authority, for `gpurota cluster init`, and exit"}},
      .examples =
          "Examples:\n"
          "  gpurota-leader --config /etc/gpurota/leader.toml\n"
          "  gpurota-leader --config /etc/gpurota/leader.toml --backup monday.sqlite\n"
          "  gpurota-leader --config /etc/gpurota/leader.toml --restore monday.sqlite --replace",
      .version = fmt::format("gpurota-leader {}", version())};
}

Result<> serve(Config& config, const Source& source, http::Guard guard) {
  const Fd lock = TRY(claim_directory(config));
  const std::string pid_file = config.state_directory + "/pid";
  EventLoop loop;
  Leadership leadership(loop, config);
  const Inspect inspect = [&](const auto& look) { return leadership.inspect(look); };
  const Subscription scrapes =
      TRY(metrics::serve(loop, {config.metrics_listen, config.metrics_token_file, config.state_directory},
                         [&](metrics::Page& page) { write_metrics(inspect, page); }));
  TRY(leadership.start());
  web::Site site(loop, config, std::move(guard), inspect);
  const Subscription signals = loop.on_signals({SIGTERM, SIGINT}, [&] { loop.stop(); });
  const Subscription hangups = loop.on_signals({SIGHUP}, [&] {
    site.read_token_again();
    source.reload(config);
  });
  TRY(replace_file(pid_file, fmt::format("{}\n", ::getpid()), 0644));
  const Subscription alive = systemd::announce_ready(loop);
  loop.run();
  Result<> outcome = leadership.finish();
  ::unlink(pid_file.c_str());
  return outcome;
}

/// Returns what to print.
Result<std::string> carry_out(std::map<std::string, std::string> actions, const Config& config) {
  const bool replace = actions.erase("replace") > 0;
  if (replace && !actions.contains("restore")) return fail("--replace goes only with --restore");
  const auto& [action, file] = *actions.begin();
  if (actions.size() > 1) return fail("--{} and --{} do not go together", action, actions.rbegin()->first);
  if (action == "make-authority") return make_authority(config);
  if (action == "move-to-postgres") return TRY(move_to_postgres(config)) + "\n";
  if (file.empty()) return fail("--{} needs the name of a file", action);
  const std::string path = TRY(absolute_path(file));
  return TRY(action == "backup" ? back_up(config, path) : restore(config, path, replace)) + "\n";
}

int complain(const Error& error, int exit_code) {
  fmt::print(stderr, "gpurota-leader: {}\n", error.message);
  return exit_code;
}

int print(const std::string& text) {
  const Result<> printed = write_all(STDOUT_FILENO, text);
  return printed ? 0 : complain(printed.error(), proto::kExitOwnFailure);
}

int start(int argc, char** argv) {
  Config defaults;
  const auto line = settings::parse_command_line(program(), fields_of(setting_table(), defaults), argc, argv);
  if (!line) return complain(line.error(), proto::kExitRefused);
  if (line->reply) return print(*line->reply);
  const Source source{setting_table(), defaults, *line, complete};
  auto config = source.read();
  if (!config) return complain(config.error(), proto::kExitRefused);
  if (line->check_config) return print(format_config(fields_of(setting_table(), *config)));
  if (line->actions.empty()) {
    const Result<> token = metrics::check_token({config->metrics_listen, config->metrics_token_file});
    if (!token) return complain(token.error(), proto::kExitRefused);
  }

  systemd::set_up_log("gpurota-leader");
  // A full disk or a closed log is an error to handle, and no reason to die.
  std::signal(SIGPIPE, SIG_IGN);
  std::signal(SIGXFSZ, SIG_IGN);
  if (line->actions.size() > line->actions.count("cancel-all")) {
    const auto said = carry_out(line->actions, *config);
    return said ? print(*said) : complain(said.error(), proto::kExitRefused);
  }
  const Result<http::Guard> guard = line->actions.empty() ? web::open_guard(*config) : http::Guard();
  if (!guard) return complain(guard.error(), proto::kExitRefused);
  const auto done = line->actions.empty() ? serve(*config, source, *guard) : cancel_all(*config);
  if (!done) log::error("{}", done.error().message);
  return done ? 0 : proto::kExitOwnFailure;
}

}  // namespace
}  // namespace gpurota::leader

int main(int argc, char** argv) { return gpurota::leader::start(argc, argv); }
