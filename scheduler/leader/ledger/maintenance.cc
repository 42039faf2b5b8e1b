#include "scheduler/leader/ledger/maintenance.h"

#include <grp.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <memory>
#include <vector>

#include "base/files.h"
#include "scheduler/leader/database/schema.h"
#include "scheduler/leader/database/sqlite.h"
#include "scheduler/leader/ledger/ledger_source.h"
#include "scheduler/leader/ledger/rewind.h"

namespace gpurota::leader {
namespace {

/// Has root act as the state directory's owner, so that the leader can open what is made there, and so that
/// PostgreSQL sees the user that it knows.
class AsOwner {
 public:
  static Result<std::unique_ptr<AsOwner>> begin(const Config& config) {
    struct stat status {};
    if (::geteuid() != 0 || ::stat(config.state_directory.c_str(), &status) != 0 || status.st_uid == 0)
      return std::unique_ptr<AsOwner>();
    auto owner = std::make_unique<AsOwner>();
    if (!owner->groups_.empty() && ::setgroups(0, nullptr) != 0) owner->groups_.clear();
    constexpr gid_t kNoGroup = 65534;
    const gid_t group = status.st_gid == 0 ? kNoGroup : status.st_gid;
    if (::getgroups(0, nullptr) != 0 || ::setegid(group) != 0 || ::seteuid(status.st_uid) != 0)
      return fail_errno("cannot act as the owner of {}", config.state_directory);
    return owner;
  }

  AsOwner() : groups_(std::max(::getgroups(0, nullptr), 0)) {
    groups_.resize(std::max(::getgroups(static_cast<int>(groups_.size()), groups_.data()), 0));
  }
  AsOwner(const AsOwner&) = delete;
  AsOwner& operator=(const AsOwner&) = delete;
  ~AsOwner() {
    if (::seteuid(0) != 0 || ::setegid(::getgid()) != 0) std::abort();
    if (!groups_.empty() && ::setgroups(groups_.size(), groups_.data()) != 0) std::abort();
  }

 private:
  std::vector<gid_t> groups_;
};

Result<std::unique_ptr<Sqlite>> open_ledger_file(const std::string& path) {
  auto file = TRY(Sqlite::open(path));
  const auto format = known_format(*file);
  if (!format) return format.error().within("cannot read " + path);
  if (*format == 0) return fail("{} holds no ledger", path);
  return file;
}

Result<std::unique_ptr<Database>> open_to_read(const Config& config) {
  if (!config.postgres.empty()) {
    return std::unique_ptr<Database>(TRY(Postgres::connect(postgres_options(config))));
  }
  auto file = TRY(open_ledger_file(ledger_file(config)));
  if (TRY(file->standing()) == Sqlite::Standing::kMoved) {
    return fail("{} has moved to PostgreSQL and is out of date; give the setting `postgres`", file->name());
  }
  return std::unique_ptr<Database>(std::move(file));
}

Result<std::string> cluster_id(Database& database) {
  proto::ClusterEntry cluster;
  TRY(database.read("SELECT record FROM cluster", {}, [&](const Row& row) -> Result<> {
    if (!cluster.ParseFromString(std::string(row.bytes(0)))) return fail("{} is damaged", database.name());
    return {};
  }));
  return cluster.id();
}

/// The highest id that the ledger has issued. One that cannot be read says nothing.
JobId last_job_in(const std::string& path) {
  const auto file = Sqlite::open(path);
  if (!file) return 0;
  (*file)->leave_as_found();
  return (*file)->read_number("SELECT max(id) FROM jobs").value_or(0);
}

std::string name_for_replaced(const Config& config) {
  return fmt::format("{}/replaced-{:.3f}.sqlite", config.state_directory, unix_now());
}

Error already_there(const std::string& name) {
  return fail("{} already holds a ledger; add --replace to set that one aside", name);
}

/// Makes at `path` the ledger that is to be put in place, and says how it stands.
Result<Rewound> prepare(Database& backup, const std::string& path, JobId issued) {
  TRY(save_ledger(backup, path));
  Ledger ledger = TRY(Ledger::open(path));
  const Rewound rewound = mark_restored(ledger, issued, unix_now());
  TRY(ledger.commit());
  return rewound;
}

Result<> move_file(const std::string& from, const std::string& to) {
  if (::rename(from.c_str(), to.c_str()) != 0) return fail_errno("cannot rename {}", from);
  return sync_path(parent_of(to));
}

/// The old file may be damaged, so it is renamed and not copied. Its log must never meet the new file.
Result<> swap_in(const std::string& prepared, const std::string& path, const std::string& aside) {
  for (const char* suffix : {"-wal", "-shm", ""}) {
    if (path_exists(path + suffix)) TRY(move_file(path + suffix, aside + suffix));
  }
  return move_file(prepared, path);
}

}  // namespace

Result<std::string> back_up(const Config& config, const std::string& path) {
  std::string name;
  TRY(write_ledger_file(path, [&](Database& file) -> Result<> {
    const auto owner = TRY(AsOwner::begin(config));
    const auto ledger = TRY(open_to_read(config));
    name = ledger->name();
    TRY(ledger->freeze());
    return copy_ledger(*ledger, file);
  }));
  return fmt::format("saved {} in {}", name, path);
}

Result<std::string> restore(const Config& config, const std::string& path, bool replace) {
  const auto backup = TRY(open_ledger_file(path));
  TRY(backup->freeze());
  const auto owner = TRY(AsOwner::begin(config));
  const Fd lock = TRY(claim_directory(config));
  const std::string aside = name_for_replaced(config);
  std::unique_ptr<Postgres> postgres;
  std::string old_file = ledger_file(config);
  if (config.postgres.empty()) {
    if (path_exists(old_file) && !replace) return already_there(old_file);
  } else {
    TRY(check_file_has_moved(config));
    postgres = TRY(claim_postgres(config));
    if (TRY(known_format(*postgres)) > 0) {
      if (!replace) return already_there(postgres->name());
      TRY(save_ledger(*postgres, aside));
      old_file = aside;
    }
  }

  const TempDirectory scratch = TRY(TempDirectory::create(config.state_directory + "/restoring-"));
  const std::string prepared = scratch.path() + "/ledger";
  const auto rewound = prepare(*backup, prepared, last_job_in(old_file));
  if (!rewound) return rewound.error().within("cannot restore " + path);
  if (postgres) {
    const auto file = TRY(Sqlite::open(prepared));
    TRY(copy_ledger(*file, *postgres));
    TRY(postgres->commit());
  } else {
    TRY(swap_in(prepared, old_file, aside));
  }
  return fmt::format(
      "restored {}, which is {} old. Jobs held until a host reports them or they are resumed: {}. The next "
      "job is {}.{}",
      path, format_duration(rewound->age), rewound->held, rewound->next_job,
      path_exists(aside) ? " The ledger that was there is now " + aside : "");
}

Result<std::string> move_to_postgres(const Config& config) {
  if (config.postgres.empty()) return fail("--move-to-postgres needs the setting `postgres`");
  const auto owner = TRY(AsOwner::begin(config));
  const Fd lock = TRY(claim_directory(config));
  const auto file = TRY(open_ledger_file(ledger_file(config)));
  const Sqlite::Standing standing = TRY(file->standing());
  if (standing == Sqlite::Standing::kMoved) return fail("{} has already moved", file->name());
  const auto postgres = TRY(claim_postgres(config));
  if (TRY(known_format(*postgres)) == 0) {
    TRY(copy_ledger(*file, *postgres));
    // Whatever the server has against the copy shows here, while the file is still in use.
    TRY(cluster_id(*postgres));
    TRY(file->set_standing(Sqlite::Standing::kMoving));
    TRY(postgres->commit());
  } else if (standing != Sqlite::Standing::kMoving || TRY(cluster_id(*file)) != TRY(cluster_id(*postgres))) {
    return fail("{} already holds a ledger; give an empty database", postgres->name());
  }
  TRY(file->set_standing(Sqlite::Standing::kMoved));
  return fmt::format("moved the ledger to {}; no leader will use {} again", postgres->name(), file->name());
}

Result<> cancel_all(const Config& config) {
  const auto owner = TRY(AsOwner::begin(config));
  const Fd lock = TRY(claim_directory(config));
  if (!config.postgres.empty()) TRY(check_file_has_moved(config));
  Service service =
      TRY(open_service(config, config.postgres.empty() ? nullptr : TRY(claim_postgres(config))));
  const Moment now = read_clocks();
  service.cancel_all(now);
  if (const auto failure = service.flush(now).failure) return *failure;
  return {};
}

}  // namespace gpurota::leader
