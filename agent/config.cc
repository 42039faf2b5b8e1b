#include "agent/config.h"

#include "agent/health/settings.h"
#include "base/ranges.h"
#include "base/spelling.h"
#include "base/text.h"
#include "proto/labels.h"
#include "proto/metrics/endpoint.h"
#include "proto/net/address.h"

namespace gpurota::agent {

namespace {

using namespace settings;

constexpr Seconds kShortestSlice{0.001};
constexpr Seconds kLongestSlice{3600};

Result<Seconds> parse_slice(const std::string& word) {
  const Seconds slice = TRY(parse_duration(word));
  if (slice < kShortestSlice || slice > kLongestSlice)
    return fail("{} is not from 1ms to 1h", in_quotes(word));
  return slice;
}

Result<Seconds> parse_patience(const std::string& word) {
  const Seconds patience = TRY(parse_duration(word));
  if (patience < Seconds(1)) return fail("{} is under 1s", in_quotes(word));
  return patience;
}

std::string as_written(const std::string& word) { return word; }

Result<std::string> parse_leader(const std::string& word) {
  if (word.find('/') == std::string::npos) TRY(net::parse_address(word));
  return word;
}

Result<Seconds> parse_timeout(const std::string& word) {
  const Seconds timeout = TRY(parse_time(word));
  if (timeout < Seconds(3)) return fail("{} is under 3s", in_quotes(word));
  return timeout;
}

Result<std::string> parse_own_address(const std::string& word) {
  if (word.empty() || TRY(net::parse_address(word)).host == word) return word;
  return fail("{} must be a name or an IP address alone, with no port", in_quotes(word));
}

Result<std::string> parse_gpu(const std::string& word) { return std::string(trim(word)); }

Result<std::string> parse_variable(const std::string& word) {
  if (word.find('=') == std::string::npos || word.starts_with('='))
    return fail("{} is not NAME=VALUE", in_quotes(word));
  return word;
}

Result<std::string> parse_cgroup(const std::string& word) {
  const auto names = split(word, "/");
  if (!word.starts_with('/') || word.starts_with("/sys/") || contains(names, ".."))
    return fail("{} is not a cgroup as /proc/self/cgroup names them, such as /batch.slice", in_quotes(word));
  return "/" + join(names, "/");
}

Result<std::string> parse_check_name(const std::string& word) {
  const Words checks{"cgroups", "namespaces", "device-filter", "store", "bpf"};
  return checks[TRY(one_of(word, checks))];
}

/// The line is kept as it was written, once `parse` has taken it.
template <auto parse>
Result<std::string> checked(const std::string& line) {
  TRY(parse(line));
  return line;
}

Result<std::string> parse_rule(const std::string& line) {
  TRY(health::parse_rules({line}));
  return line;
}

Result<std::string> parse_burn_in(const std::string& line) {
  return line.empty() ? line : checked<health::parse_command>(line);
}

Result<size_t> parse_rate(const std::string& word) {
  const size_t rate = parse_number<size_t>(word).value_or(0);
  if (rate == 0) return fail("{} is not a whole number above 0", in_quotes(word));
  return rate;
}

Table<Config> with_health(Table<Config> table) {
  const Table<Config> more{
      list("hook", &Config::hooks, "NAME=COMMAND: a repair hook, such as reset, reboot or ticket",
           checked<health::parse_hook>),
      single("hook-timeout", Kind::kText, &Config::hook_timeout, "How long a hook or a burn-in may take",
             parse_patience, format_time),
      single("reboot-timeout", Kind::kText, &Config::reboot_timeout,
             "How long the host may take to go down after the reboot hook; 0 is not to wait", parse_time,
             format_time),
      single("burn-in", Kind::kText, &Config::burn_in,
             "What tests GPUs after a repair, in place of selftest --quick", parse_burn_in, as_written),
      list("health-check", &Config::checks,
           "NAME [every=D] [limit=D] [STATUS=RESPONSE] COMMAND: a check of this host",
           checked<health::parse_check>),
      list("health-rule", &Config::health_rules,
           "XID=RESPONSE, where that is log, note, job, drain, evict or host", parse_rule),
      single("health-interval", Kind::kText, &Config::health_interval,
             "How often the GPUs' counters are read", parse_patience, format_time),
      single("driver-timeout", Kind::kText, &Config::driver_timeout,
             "A driver that is silent for this long is hung", parse_timeout, format_time),
      single("nvlink-errors", Kind::kNumber, &Config::nvlink_errors,
             "A link with this many errors a second is drained", parse_rate,
             [](size_t rate) { return std::to_string(rate); }),
  };
  table.insert(table.end(), more.begin(), more.end());
  return table;
}

}  // namespace

const Table<Config>& setting_table() {
  static const Table<Config> all = with_health({
      text("state-dir", Kind::kPath, &Config::state_directory, "Where job records and images are kept"),
      text("name", Kind::kText, &Config::name, "This host's name in the cluster"),
      text("socket", Kind::kPath, &Config::socket, "Where to serve the gpurota command"),
      text("leader", Kind::kText, &Config::leader, "The leader's socket, or HOST:PORT"),
      list("leaders", &Config::leaders, "One of several leaders, given likewise", parse_leader),
      live(single("leader-timeout", Kind::kText, &Config::leader_timeout,
                  "How long a leader may be silent before the agent connects anew", parse_timeout,
                  format_time)),
      single("address", Kind::kText, &Config::address, "Where the other hosts of a gang reach this one",
             parse_own_address, as_written),
      list("label", &Config::labels, "Say where this host stands, as domain=NAME, rack=NAME or the like",
           checked<proto::parse_label>),
      text("leader-user", Kind::kText, &Config::leader_user,
           "The user that a leader on this host runs as, if that is not root"),
      single("parent-cgroup", Kind::kText, &Config::parent_cgroup,
             "The cgroup that is delegated to gpurota, for jobs and supervisors", parse_cgroup, as_written),
      live(on_or_off("allow-root", &Config::allow_root, "Run jobs that root submits")),
      choice("mode", &Config::mode, {"enforce", "observe"},
             "enforce, or observe: only record who uses the GPUs"),
      live(choice("outsiders", &Config::outsiders, {"report", "deny"},
                  "report a process that uses a GPU outside any job, or deny: end it")),
      live(on_or_off("adopt", &Config::adopt, "Make a job of a process that has only the shim preloaded")),
      single("slice", Kind::kText, &Config::slice, "The length of a turn on a shared GPU", parse_slice,
             format_time),
      text("device-dir", Kind::kPath, &Config::device_directory, "Where the GPUs' device files are"),
      list("gpu", &Config::gpus, "Give out only the GPU with this UUID", parse_gpu),
      single("max-gpus", Kind::kNumber, &Config::max_gpus, "Give out only this many GPUs", parse_limit,
             format_limit),
      text("job-library-path", Kind::kText, &Config::job_library_path,
           "Put this first in each job's LD_LIBRARY_PATH"),
      list("job-env", &Config::job_environment, "Give each job NAME=VALUE", parse_variable),
      single(
          "metrics-listen", Kind::kText, &Config::metrics_listen, "Serve Prometheus at ADDRESS[:PORT]",
          [](const std::string& word) { return metrics::parse_listen(word, metrics::kAgentPort); },
          as_written),
      text("metrics-token-file", Kind::kPath, &Config::metrics_token_file,
           "A file with the token that Prometheus must show; needed beyond loopback"),
      text("job-map-dir", Kind::kPath, &Config::job_map_directory,
           "Where to tell dcgm-exporter which jobs are on each GPU"),
      text("criu", Kind::kText, &Config::criu, "The CRIU program"),
      list("without", &Config::without, "Do without cgroups, namespaces, device-filter, store or bpf",
           parse_check_name),
      single("lock-timeout", Kind::kText, &Config::lock_timeout,
             "How long a pause or a park waits for queued GPU work", parse_time, format_time),
      single("min-free-memory", Kind::kText, &Config::min_free_memory,
             "Host memory that a park must leave free", parse_size, format_bytes),
      single("store-below", Kind::kText, &Config::store_below,
             "Store parked jobs while less host memory is available; 0 is a tenth of it", parse_size,
             format_bytes),
      text("shared-tier", Kind::kPath, &Config::shared_tier, "A directory for images that all hosts see"),
      single("shared-timeout", Kind::kText, &Config::shared_timeout,
             "How long a copy to or from the shared tier may stand still", parse_patience, format_time),
      single("local-quota", Kind::kText, &Config::local_quota, "The most that images may take on this host",
             parse_size, format_bytes),
      single("user-quota", Kind::kText, &Config::user_quota,
             "The most that one user's images may take on this host", parse_size, format_bytes),
      single("shared-quota", Kind::kText, &Config::shared_quota,
             "The most that the cluster's images may take in the shared tier", parse_size, format_bytes),
  });
  return all;
}

}  // namespace gpurota::agent
