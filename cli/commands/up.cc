// up and down.
#include <sys/stat.h>
#include <sys/wait.h>

#include "base/files.h"
#include "base/text.h"
#include "cli/command.h"
#include "cli/interrupts.h"
#include "cli/local/cluster.h"
#include "cli/output.h"
#include "cli/views/host.h"
#include "proto/names.h"
#include "scheduler/budgets/parse.h"

namespace gpurota::cli {

namespace {

constexpr Option kDirectory{"--dir", "DIR", "where the cluster keeps all its state", Option::kRequired};
constexpr useconds_t kWatchPause = 200'000;

Result<std::string> directory_of(const Arguments& arguments) {
  const std::string given = *arguments.text("--dir");
  if (given.empty()) return refuse("--dir: the name is empty");
  return or_refuse(absolute_path(given));
}

/// Root's cluster serves every user, who must reach its sockets. The mode of a directory that holds
/// other things is not ours to change.
void open_to_users(const std::string& directory) {
  struct stat status {};
  if (::geteuid() != 0 || ::stat(directory.c_str(), &status) != 0 || (status.st_mode & S_IXOTH) != 0) return;
  if (list_directory(directory).value_or({"?"}).empty()) {
    ::chmod(directory.c_str(), status.st_mode | S_IXGRP | S_IXOTH);
  } else {
    print_hint(fmt::format("other users cannot enter {}; `chmod a+x` it to let them submit jobs", directory));
  }
}

Result<> check_budgets(const std::string& path) {
  TRY(parse_budgets(TRY(read_file(path, kMaxBudgetsFile)), path));
  return {};
}

/// If the first start fails, the directory is left as it was found, to be tried with other settings.
Result<proto::HostList> start_new(const LocalCluster& cluster, const Settings& settings) {
  std::vector<std::string> made = cluster.state_directories();
  std::erase_if(made, path_exists);
  made.push_back(settings_path(cluster.directory()));
  open_to_users(cluster.directory());
  TRY(or_refuse(save_settings(cluster.directory(), settings)));
  auto hosts = cluster.start();
  if (hosts) return hosts;
  (void)cluster.stop();
  for (const std::string& path : made) (void)remove_tree(path);
  return hosts;
}

void describe(const proto::HostList& hosts, bool simulated) {
  std::string said;
  for (const proto::HostView& host : hosts.hosts()) {
    const proto::HostInfo& info = host.info();
    print_hint(fmt::format("{} is {}: {}{}; rungs: {}", info.name(), proto::name_of(host.state()),
                           describe_gpus(info), simulated ? ", simulated" : "",
                           join(rungs_of(info.diagnosis().abilities()), ", ")));
    for (const proto::Check& check : info.diagnosis().checks()) {
      // The hosts share a machine, and so their faults.
      const std::string line = fmt::format("no {}: {}", check.name(), describe_check(check));
      if (check.ok() || said.find(line) != std::string::npos) continue;
      print_hint(line);
      said += line;
    }
  }
}

void print_addresses(const LocalCluster& cluster, bool as_json) {
  const std::string url = cluster.web_url();
  if (as_json) return print_json(Json::Object{{"socket", cluster.socket()}, {"web", or_null(url)}});
  if (!url.empty()) print_hint("the web page is at " + url);
  print("export GPUROTA_SOCKET=" + shell_words({cluster.socket()}) + "\n");
}

Result<LocalCluster> bring_up(const Arguments& arguments, const std::string& directory) {
  const Fd lock = TRY(LocalCluster::lock(directory));
  const std::optional<Settings> saved = TRY(load_settings(directory));
  const Settings settings = TRY(choose_settings(arguments, saved));
  if (!saved && !settings.budgets.empty()) TRY(or_refuse(check_budgets(settings.budgets)));
  if (saved && arguments.has("--budgets")) {
    print_hint("the cluster keeps the budgets that it has; `gpurota budgets apply` reads the file again");
  }
  catch_interrupts();
  LocalCluster cluster(directory, settings);
  describe(TRY(saved ? cluster.start() : start_new(cluster, settings)), settings.simulated);
  print_addresses(cluster, arguments.has("--json"));
  return cluster;
}

Result<int> stay_with(const LocalCluster& cluster) {
  print_hint("Ctrl-C ends the cluster and its jobs");
  for (;; ::usleep(kWatchPause)) {
    while (::waitpid(-1, nullptr, WNOHANG) > 0) {
    }
    if (!path_exists(cluster.directory())) return 0;
    const Fd lock = TRY(LocalCluster::lock(cluster.directory()));
    if (interrupt_count() > 0) {
      TRY(cluster.stop());
      return 0;
    }
    if (!cluster.any_daemon_running()) {
      print_hint("every daemon of the cluster has ended");
      return 0;
    }
  }
}

Result<int> up(const Arguments& arguments) {
  const std::string directory = TRY(directory_of(arguments));
  std::vector<std::string> made;
  for (std::string path = directory; !path_exists(path); path = parent_of(path)) made.push_back(path);
  TRY(or_refuse(make_directories(directory, 0755)));
  const auto cluster = bring_up(arguments, directory);
  if (cluster) return arguments.has("--detach") ? 0 : stay_with(*cluster);
  for (const std::string& path : made) ::rmdir(path.c_str());
  if (interrupt_count() > 0) return proto::kExitCancelled;
  return cluster.error();
}

Result<int> down(const Arguments& arguments) {
  const std::string directory = TRY(directory_of(arguments));
  const Fd lock = TRY(LocalCluster::lock(directory));
  const std::optional<Settings> settings = TRY(load_settings(directory));
  if (!settings) return refuse("{} holds no cluster; give the --dir that `gpurota up` was given", directory);
  TRY(LocalCluster(directory, *settings).stop());
  return 0;
}

}  // namespace

Command up_command() {
  std::vector<Option> options = settings_options();
  options.insert(options.begin(), kDirectory);
  options.push_back({"--detach", "", "return once jobs can be submitted, and leave the cluster running"});
  options.push_back(kJsonOption);
  return {.name = "up",
          .summary = "run a cluster on this machine, or restart what is missing of one",
          .options = std::move(options),
          .run = up,
          .examples =
              "  gpurota up --dir /tmp/try --simulated --hosts 2\n"
              "  sudo gpurota up --dir /var/tmp/lab --budgets budgets.toml --detach"};
}

Command down_command() {
  return {.name = "down",
          .summary = "end a cluster that `up` made, and its jobs",
          .options = {kDirectory},
          .run = down,
          .examples = "  gpurota down --dir /tmp/try"};
}

}  // namespace gpurota::cli
