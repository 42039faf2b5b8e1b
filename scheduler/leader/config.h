// The leader's settings. docs/configuration.md describes them.
#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <vector>

#include "base/settings/table.h"
#include "proto/net/address.h"
#include "scheduler/leader/hosts/repair_settings.h"
#include "scheduler/policy/types.h"

namespace gpurota::leader {

struct Config {
  std::string state_directory = "/var/lib/gpurota/leader";
  /// Read only while the ledger has no budgets.
  std::string budgets;

  /// A connection string. If empty, the ledger is a file in the state directory.
  std::string postgres;
  std::string postgres_password_file;
  Seconds takeover_after{3};

  /// Each is HOST:PORT.
  std::vector<std::string> listen;
  /// Where hosts reach every leader of the cluster; if empty, as `listen` has it.
  std::vector<std::string> addresses;
  /// If empty, authority.pem in the state directory.
  std::string authority;
  Seconds certificate_lifetime{90 * 86400};
  Seconds host_timeout{15};
  /// 0 is none.
  Seconds lease{};

  /// ADDRESS:PORT, or `off`.
  std::string web_listen = "127.0.0.1:7644";
  std::string web_token_file;
  std::string web_label;

  /// Users and @groups.
  std::vector<std::string> operators;
  /// If any are named, `operators` count on no other enrolled host.
  std::vector<std::string> operator_hosts;
  bool allow_remote_root = false;
  size_t max_jobs_per_user = 10000;

  /// The hosts that each domain holds back, and DOMAIN=N for those that differ.
  int spares = 0;
  std::vector<std::string> domain_spares;
  /// In GPUs a second; 0 is none.
  int ramp_limit = 0;

  /// HOST:PORT; if empty, no metrics are served.
  std::string metrics_listen;
  std::string metrics_token_file;

  /// As in RepairSettings.
  double repair_limit = RepairSettings().limit_percent;
  Seconds repair_timeout = RepairSettings().timeout;
  size_t repair_repeats = RepairSettings().repeats;
  Seconds repair_memory = RepairSettings().memory;
};

/// To give Config a new member a flag and a key, add a row here.
const settings::Table<Config>& setting_table();

policy::SpareCounts spare_counts(const Config& config);

/// Nothing if the web page is turned off.
std::optional<net::Address> web_address(const Config& config);

/// Makes paths absolute, and checks the settings against each other.
Result<> complete(Config& config);

}  // namespace gpurota::leader
