#include "scheduler/leader/config.h"

#include "base/files.h"
#include "base/spelling.h"
#include "base/text.h"
#include "proto/labels.h"
#include "proto/metrics/endpoint.h"
#include "proto/net/address.h"
#include "proto/net/http_guard.h"
#include "proto/net/http_port.h"
#include "scheduler/leader/database/postgres.h"

namespace gpurota::leader {

using namespace settings;

namespace {

/// A few pings must fit into it.
constexpr Seconds kShortestTime{3};
constexpr Seconds kLongestTime{3650 * 86400.0};
constexpr uint16_t kWebPort = 7644;

Result<std::string> parse_listened(const std::string& word) { return TRY(net::parse_address(word)).text(); }

Result<std::string> parse_reachable(const std::string& word) {
  if (TRY(net::parse_address(word)).is_wildcard()) return fail("no host can connect to {}", in_quotes(word));
  return parse_listened(word);
}

Result<std::string> parse_web_listen(const std::string& word) {
  if (trim(word).empty() || lower_case(trim(word)) == "off") return std::string("off");
  return TRY(http::parse_listened(word, kWebPort)).text();
}

Result<std::string> parse_name(const std::string& word) {
  if (trim(word).empty() || word == "@") return fail("a name is empty");
  return std::string(trim(word));
}

Result<Seconds> parse_span(const std::string& word) {
  const Seconds span = TRY(parse_time(word));
  if (span >= kShortestTime && span <= kLongestTime) return span;
  return fail("{} is not from {} to {}", in_quotes(word), format_duration(kShortestTime),
              format_duration(kLongestTime));
}

Result<Seconds> parse_lease(const std::string& word) {
  return TRY(parse_time(word)) == Seconds(0) ? Seconds(0) : parse_span(word);
}

Result<std::string> parse_postgres(const std::string& word) {
  if (has_password(word))
    return fail("it must hold no password, which others could see; use postgres_password_file");
  return std::string(trim(word));
}

Result<Seconds> parse_takeover(const std::string& word) {
  const Seconds time = TRY(parse_time(word));
  if (time < Seconds(1) || time > Seconds(3600)) return fail("{} is not from 1s to 1h", in_quotes(word));
  return time;
}

Result<size_t> parse_count(const std::string& word) { return *TRY(parse_limit(word)); }

Result<int> parse_amount(const std::string& word) {
  const auto number = parse_number<int>(trim(word));
  if (!number || *number < 0) return fail("{} is not a whole number from 0 up", in_quotes(word));
  return *number;
}

std::string format_amount(int amount) { return std::to_string(amount); }

Result<double> parse_percent(const std::string& word) {
  const std::string_view text = trim(word);
  const auto number =
      text.ends_with('%') ? parse_number<double>(trim(text.substr(0, text.size() - 1))) : std::nullopt;
  if (number && *number >= 0 && *number <= 100) return *number;
  return fail("{} is not from 0% to 100%, with the sign", in_quotes(word));
}

std::string format_percent(double percent) { return fmt::format("{}%", percent); }

Result<std::string> parse_domain_spares(const std::string& word) {
  const auto label = proto::parse_label(word);
  if (!label) return fail("{} is not DOMAIN=N, such as nvl3=2", in_quotes(word));
  TRY(parse_amount(label->second));
  return word;
}

}  // namespace

const Table<Config>& setting_table() {
  static const Table<Config> all{
      text("state-dir", Kind::kPath, &Config::state_directory,
           "Holds the ledger, and leader.sock, to which this host's agent connects"),
      text("budgets", Kind::kPath, &Config::budgets, "The first budgets; ignored once the ledger has some"),
      single("postgres", Kind::kText, &Config::postgres,
             "Keep the ledger in the database with this connection string", parse_postgres,
             [](const std::string& address) { return address; }),
      text("postgres-password-file", Kind::kPath, &Config::postgres_password_file,
           "A file that holds its password"),
      single("takeover-after", Kind::kText, &Config::takeover_after,
             "How long a standby waits for a silent leader", parse_takeover, format_time),
      list("listen", &Config::listen, "Serve other hosts at ADDRESS[:PORT]", parse_listened),
      live(list("addresses", &Config::addresses, "Tell hosts that a leader is at HOST[:PORT]",
                parse_reachable)),
      text("authority", Kind::kPath, &Config::authority,
           "The file from `gpurota cluster init`, if it is not in the state directory"),
      live(single("certificate-lifetime", Kind::kText, &Config::certificate_lifetime,
                  "How long a host's certificate lasts", parse_span, format_time)),
      live(single("host-timeout", Kind::kText, &Config::host_timeout,
                  "How long a host may be silent before it is unreachable", parse_span, format_time)),
      live(single("lease", Kind::kText, &Config::lease,
                  "How long jobs run on a host that hears no leader; it is then fenced. 0 is for ever",
                  parse_lease, format_time)),
      single("web-listen", Kind::kText, &Config::web_listen,
             "Serve the web page and its API at ADDRESS[:PORT], or turn them `off`", parse_web_listen,
             [](const std::string& address) { return address; }),
      text("web-token-file", Kind::kPath, &Config::web_token_file,
           "A file that holds the API's token, which it needs beyond loopback"),
      live(text("web-label", Kind::kText, &Config::web_label, "What the web page calls this cluster")),
      single(
          "metrics-listen", Kind::kText, &Config::metrics_listen, "Serve Prometheus at ADDRESS[:PORT]",
          [](const std::string& word) { return metrics::parse_listen(word, metrics::kLeaderPort); },
          [](const std::string& address) { return address; }),
      text("metrics-token-file", Kind::kPath, &Config::metrics_token_file,
           "A file with the token that Prometheus must show; needed beyond loopback"),
      live(list("operators", &Config::operators, "Make this user or @group an operator", parse_name)),
      live(list("operator-hosts", &Config::operator_hosts, "Believe in operators only on the hosts named",
                parse_name)),
      live(on_or_off("allow-remote-root", &Config::allow_remote_root, "Run jobs for root of any host")),
      live(single("max-jobs-per-user", Kind::kNumber, &Config::max_jobs_per_user,
                  "How many jobs a user may have that have not ended", parse_count, format_limit)),
      live(single("spares", Kind::kNumber, &Config::spares,
                  "How many hosts each domain holds back from protected work", parse_amount, format_amount)),
      live(list("domain-spares", &Config::domain_spares, "The same for one domain, as DOMAIN=N",
                parse_domain_spares)),
      live(single("ramp-limit", Kind::kNumber, &Config::ramp_limit,
                  "How many GPUs may start, and how many stop, in a second; 0 is any number", parse_amount,
                  format_amount)),
      live(single("repair-limit", Kind::kText, &Config::repair_limit,
                  "How much of the cluster may be out for repair at once, such as 10%", parse_percent,
                  format_percent)),
      live(single("repair-timeout", Kind::kText, &Config::repair_timeout,
                  "How long each stage of a repair may take, a reboot included", parse_span, format_time)),
      live(single("repair-repeats", Kind::kNumber, &Config::repair_repeats,
                  "After how many recent repairs a host or a GPU is left to a person", parse_count,
                  format_limit)),
      live(single("repair-memory", Kind::kText, &Config::repair_memory, "How long a repair counts as recent",
                  parse_span, format_time)),
  };
  return all;
}

policy::SpareCounts spare_counts(const Config& config) {
  policy::SpareCounts counts{.each = config.spares};
  for (const std::string& word : config.domain_spares) {
    if (const auto label = proto::parse_label(word))
      counts.by_domain[label->first] = parse_amount(label->second).value_or(0);
  }
  return counts;
}

std::optional<net::Address> web_address(const Config& config) {
  const Result<net::Address> address = http::parse_listened(config.web_listen, kWebPort);
  return address ? std::optional(*address) : std::nullopt;
}

Result<> complete(Config& config) {
  config.state_directory = TRY(absolute_path(config.state_directory));
  TRY(metrics::check_settings(config.metrics_listen, config.metrics_token_file));
  if (config.postgres.empty() && !config.postgres_password_file.empty()) {
    return fail("postgres_password_file is set, but `postgres` is not");
  }
  if (const auto web = web_address(config);
      web && !http::is_loopback(web->host) && config.web_token_file.empty()) {
    return fail("web_listen is {}, which other hosts can reach, so web_token_file must be set", web->text());
  }
  return {};
}

}  // namespace gpurota::leader
