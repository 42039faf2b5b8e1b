// Everything that the leader must not lose. Nothing above this class knows SQL. docs/leader.md has the
// format.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "proto/accounts.pb.h"
#include "proto/ledger.pb.h"
#include "scheduler/leader/database/database.h"
#include "scheduler/policy/reports.h"

namespace gpurota::leader {

using policy::JobId;

/// Writes gather in one transaction, which reads already see. The first failure of any call is kept, later
/// calls do nothing, and `commit` returns it. So nothing that was read may be told to anyone before a commit.
class Ledger {
 public:
  /// An SQLite file, which is made if it is missing.
  static Result<Ledger> open(const std::string& path);
  /// A ledger in an earlier format is saved in a file whose name starts with `backup_prefix`, and migrated.
  static Result<Ledger> open(std::unique_ptr<Database> database, const std::string& backup_prefix);

  [[nodiscard]] bool has_writes() const { return database_ && database_->has_writes(); }
  /// Durable on return. After a failure this object is of no further use, and the writes were made either all
  /// or not at all. Even with no writes, it fails if another leader may have taken over.
  Result<> commit();

  /// Empty in a new ledger.
  proto::ClusterEntry cluster();
  void put_cluster(const proto::ClusterEntry& cluster);
  /// The time since that was last called, if the database has a clock of its own.
  std::optional<Seconds> time_since_put_cluster();

  std::vector<proto::HostInfo> hosts();
  void put_host(const proto::HostInfo& host);
  void drop_host(std::string_view name);

  /// Small things that need no table of their own. A `kind` has one type of message, and never a new meaning.
  void put_record(std::string_view kind, std::string_view key, const google::protobuf::MessageLite& record);
  void drop_record(std::string_view kind, std::string_view key);
  void drop_records(std::string_view kind);
  /// With their keys, in the order of those.
  template <class Message>
  std::vector<std::pair<std::string, Message>> records(std::string_view kind) {
    std::vector<std::pair<std::string, Message>> all;
    each_record(kind, [&](std::string_view key) { return &all.emplace_back(key, Message()).second; });
    return all;
  }

  /// From `from` up to but not including `to`, in the order of their bytes.
  struct KeyRange {
    std::string from;
    std::string to;
    uint64_t limit = 0;
    bool backwards = false;
  };
  /// `place` says where to parse the record with that key to.
  void each_record(std::string_view kind, const KeyRange& keys,
                   const std::function<google::protobuf::MessageLite*(std::string_view)>& place);
  template <class Message>
  std::vector<Message> records_in(std::string_view kind, const KeyRange& keys) {
    std::vector<Message> found;
    each_record(kind, keys, [&](std::string_view /*key*/) { return &found.emplace_back(); });
    return found;
  }
  template <class Message>
  std::optional<Message> record(std::string_view kind, const std::string& key) {
    std::optional<Message> found;
    each_record(kind, {.from = key, .to = key + '\0', .limit = 1},
                [&](std::string_view /*key*/) { return &found.emplace(); });
    return found;
  }
  void drop_records_before(std::string_view kind, std::string_view key);

  /// `token` may be empty. The environment is all that `secrets` holds.
  void add_job(const proto::JobEntry& job, const proto::JobSpec& secrets, std::string_view token);
  /// A job that has ended loses its environment.
  void put_job(const proto::JobEntry& job);
  /// The highest that was issued, or that may have been.
  JobId last_job_id();
  /// Counts every id up to this one as issued. Only a restore does that, so until one it is 0.
  void skip_job_ids(JobId last);
  JobId last_skipped_job_id();
  std::optional<proto::JobEntry> job(JobId id);
  std::optional<proto::JobEntry> job_by_token(uint32_t uid, std::string_view token);
  proto::JobSpec secrets(JobId id);
  std::vector<proto::JobEntry> live_jobs();
  std::vector<proto::JobEntry> ended_jobs(JobId after, uint64_t limit);

  /// Fails if the stint is already there, so nothing can be charged twice.
  void add_stint(JobId job, const proto::Stint& stint, const std::vector<policy::UsageRecord>& charges);
  /// With negative GPUs, it gives back part of a charge.
  void add_usage(JobId job, uint64_t incarnation, const policy::UsageRecord& usage);
  /// Changes how a stint is described, and none of its charges.
  void amend_stint(JobId job, const proto::Stint& stint);
  /// The latest `limit`, oldest first.
  std::vector<proto::Stint> stints(JobId job, uint64_t limit);
  void each_usage(policy::Time since, const std::function<void(const policy::UsageRecord&)>& visit);

  /// An account's records that start in the same `period` are kept as one.
  void add_owed(const policy::OwedRecord& owed, Seconds period);
  void scale_owed(double factor);
  void drop_owed(policy::Time before);
  void each_owed(const std::function<void(const policy::OwedRecord&)>& visit);

  void add_budgets(const proto::BudgetRevision& revision, std::string_view token);
  std::optional<proto::BudgetRevision> latest_budgets();
  std::optional<proto::BudgetRevision> budgets(uint64_t revision);
  std::optional<proto::BudgetRevision> budgets_by_token(uint32_t uid, std::string_view token);

 private:
  explicit Ledger(std::unique_ptr<Database> database) : database_(std::move(database)) {}

  /// Keeps the first failure, and lets go of the database, which undoes the transaction.
  void attempt(const std::function<Result<>()>& step);
  void read(const char* sql, const Values& values, const OnRow& on_row);
  /// `place` says where to parse the record with that key to.
  void each_record(std::string_view kind,
                   const std::function<google::protobuf::MessageLite*(std::string_view)>& place);
  void write(const char* sql, const Values& values);
  template <class Message>
  std::vector<Message> read_messages(const char* sql, const Values& values = {});
  template <class Message>
  std::optional<Message> read_message(const char* sql, const Values& values = {});

  /// Null after a failure.
  std::unique_ptr<Database> database_;
  std::optional<Error> failure_;
};

}  // namespace gpurota::leader
