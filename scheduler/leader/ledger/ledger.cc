#include "scheduler/leader/ledger/ledger.h"

#include <algorithm>
#include <cmath>

#include "proto/names.h"
#include "scheduler/leader/database/schema.h"
#include "scheduler/leader/database/sqlite.h"

namespace gpurota::leader {
namespace {

constexpr std::string_view kSkippedIds = "skipped-job-ids";

Result<> parse(std::string_view bytes, google::protobuf::MessageLite& message) {
  if (message.ParseFromArray(bytes.data(), static_cast<int>(bytes.size()))) return {};
  return fail("a {} is damaged", message.GetTypeName());
}

/// Requests with no token must not count as repeats of each other.
Value null_if_empty(std::string_view token) { return token.empty() ? Value() : Value(token); }

Result<std::unique_ptr<Database>> open_file_in_use(const std::string& path) {
  std::unique_ptr<Sqlite> file = TRY(Sqlite::open_or_create(path));
  const Sqlite::Standing standing = TRY(file->standing());
  if (standing == Sqlite::Standing::kMoving) {
    return fail("its move to PostgreSQL was interrupted; run --move-to-postgres again");
  }
  if (standing == Sqlite::Standing::kMoved) {
    return fail(
        "it has moved to PostgreSQL, and this file is out of date; give the leader the setting `postgres`");
  }
  TRY(known_format(*file));
  TRY(file->run_script("PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA secure_delete = ON"));
  return std::unique_ptr<Database>(std::move(file));
}

}  // namespace

Result<Ledger> Ledger::open(const std::string& path) {
  auto database = open_file_in_use(path);
  if (!database) return database.error().within("cannot open the ledger " + path);
  return open(*std::move(database), path);
}

Result<Ledger> Ledger::open(std::unique_ptr<Database> database, const std::string& backup_prefix) {
  if (const auto migrated = migrate(*database, backup_prefix); !migrated) {
    return migrated.error().within("cannot open the ledger " + database->name());
  }
  return Ledger(std::move(database));
}

Result<> Ledger::commit() {
  attempt([&] { return database_->commit(); });
  return failure_ ? Result<>(*failure_) : Result<>();
}

void Ledger::attempt(const std::function<Result<>()>& step) {
  if (failure_) return;
  const Result<> done = step();
  if (done) return;
  failure_ = done.error().within("cannot use the ledger " + database_->name());
  database_.reset();
}

void Ledger::read(const char* sql, const Values& values, const OnRow& on_row) {
  attempt([&] { return database_->read(sql, values, on_row); });
}

void Ledger::write(const char* sql, const Values& values) {
  attempt([&] { return database_->write(sql, values); });
}

template <class Message>
std::vector<Message> Ledger::read_messages(const char* sql, const Values& values) {
  std::vector<Message> messages;
  read(sql, values, [&](const Row& row) -> Result<> {
    Message message;
    TRY(parse(row.bytes(0), message));
    messages.push_back(std::move(message));
    return {};
  });
  return messages;
}

template <class Message>
std::optional<Message> Ledger::read_message(const char* sql, const Values& values) {
  auto messages = read_messages<Message>(sql, values);
  if (messages.empty()) return std::nullopt;
  return std::move(messages.front());
}

proto::ClusterEntry Ledger::cluster() {
  return read_message<proto::ClusterEntry>("SELECT record FROM cluster").value_or(proto::ClusterEntry());
}

void Ledger::put_cluster(const proto::ClusterEntry& cluster) {
  write("INSERT INTO cluster VALUES (1, ?1) ON CONFLICT (one) DO UPDATE SET record = ?1",
        {cluster.SerializeAsString()});
  attempt([&] { return database_->mark_time(); });
}

std::optional<Seconds> Ledger::time_since_put_cluster() {
  std::optional<Seconds> time;
  attempt([&]() -> Result<> {
    time = TRY(database_->time_since_mark());
    return {};
  });
  return time;
}

std::vector<proto::HostInfo> Ledger::hosts() {
  return read_messages<proto::HostInfo>("SELECT record FROM hosts");
}

void Ledger::put_host(const proto::HostInfo& host) {
  write("INSERT INTO hosts VALUES (?1, ?2) ON CONFLICT (name) DO UPDATE SET record = ?2",
        {host.name(), host.SerializeAsString()});
}

void Ledger::drop_host(std::string_view name) { write("DELETE FROM hosts WHERE name = ?", {name}); }

void Ledger::put_record(std::string_view kind, std::string_view key,
                        const google::protobuf::MessageLite& record) {
  write("INSERT INTO records VALUES (?1, ?2, ?3) ON CONFLICT (kind, key) DO UPDATE SET record = ?3",
        {kind, key, record.SerializeAsString()});
}

void Ledger::drop_record(std::string_view kind, std::string_view key) {
  write("DELETE FROM records WHERE kind = ? AND key = ?", {kind, key});
}

void Ledger::drop_records(std::string_view kind) { write("DELETE FROM records WHERE kind = ?", {kind}); }

void Ledger::each_record(std::string_view kind,
                         const std::function<google::protobuf::MessageLite*(std::string_view)>& place) {
  read("SELECT key, record FROM records WHERE kind = ? ORDER BY key", {kind},
       [&](const Row& row) { return parse(row.bytes(1), *place(row.bytes(0))); });
}

void Ledger::each_record(std::string_view kind, const KeyRange& keys,
                         const std::function<google::protobuf::MessageLite*(std::string_view)>& place) {
  read(keys.backwards
           ? "SELECT key, record FROM records WHERE kind = ? AND key >= ? AND key < ? ORDER BY key DESC "
             "LIMIT ?"
           : "SELECT key, record FROM records WHERE kind = ? AND key >= ? AND key < ? ORDER BY key LIMIT ?",
       {kind, keys.from, keys.to, keys.limit},
       [&](const Row& row) { return parse(row.bytes(1), *place(row.bytes(0))); });
}

void Ledger::drop_records_before(std::string_view kind, std::string_view key) {
  write("DELETE FROM records WHERE kind = ? AND key < ?", {kind, key});
}

void Ledger::add_job(const proto::JobEntry& job, const proto::JobSpec& secrets, std::string_view token) {
  write("INSERT INTO jobs VALUES (?, ?, ?, 1, ?)",
        {job.id(), uint64_t{job.spec().owner().uid()}, null_if_empty(token), job.SerializeAsString()});
  write("INSERT INTO environments VALUES (?, ?)", {job.id(), secrets.SerializeAsString()});
}

void Ledger::put_job(const proto::JobEntry& job) {
  if (!proto::has_ended(job.state())) {
    return write("UPDATE jobs SET record = ? WHERE id = ?", {job.SerializeAsString(), job.id()});
  }
  write("UPDATE jobs SET live = 0, record = ? WHERE id = ?", {job.SerializeAsString(), job.id()});
  write("DELETE FROM environments WHERE job = ?", {job.id()});
}

JobId Ledger::last_job_id() {
  const auto last = read_message<proto::JobEntry>("SELECT record FROM jobs ORDER BY id DESC LIMIT 1");
  return std::max(last ? last->id() : 0, last_skipped_job_id());
}

JobId Ledger::last_skipped_job_id() {
  const auto skipped = records<proto::JobEntry>(kSkippedIds);
  return skipped.empty() ? 0 : skipped.front().second.id();
}

void Ledger::skip_job_ids(JobId last) {
  proto::JobEntry entry;
  entry.set_id(last);
  put_record(kSkippedIds, "", entry);
}

std::optional<proto::JobEntry> Ledger::job(JobId id) {
  return read_message<proto::JobEntry>("SELECT record FROM jobs WHERE id = ?", {id});
}

std::optional<proto::JobEntry> Ledger::job_by_token(uint32_t uid, std::string_view token) {
  if (token.empty()) return std::nullopt;
  return read_message<proto::JobEntry>("SELECT record FROM jobs WHERE uid = ? AND token = ?",
                                       {uint64_t{uid}, token});
}

proto::JobSpec Ledger::secrets(JobId id) {
  return read_message<proto::JobSpec>("SELECT record FROM environments WHERE job = ?", {id})
      .value_or(proto::JobSpec());
}

std::vector<proto::JobEntry> Ledger::live_jobs() {
  return read_messages<proto::JobEntry>("SELECT record FROM jobs WHERE live = 1 ORDER BY id");
}

std::vector<proto::JobEntry> Ledger::ended_jobs(JobId after, uint64_t limit) {
  return read_messages<proto::JobEntry>(
      "SELECT record FROM jobs WHERE id > ? AND live = 0 ORDER BY id LIMIT ?", {after, limit});
}

void Ledger::add_stint(JobId job, const proto::Stint& stint,
                       const std::vector<policy::UsageRecord>& charges) {
  write("INSERT INTO stints VALUES (?, ?, ?)", {job, stint.incarnation(), stint.SerializeAsString()});
  for (const policy::UsageRecord& usage : charges) add_usage(job, stint.incarnation(), usage);
}

void Ledger::add_usage(JobId job, uint64_t incarnation, const policy::UsageRecord& usage) {
  write("INSERT INTO usage VALUES (?, ?, ?, ?, ?, ?, ?, ?)",
        {job, incarnation, usage.account, usage.user, usage.gpu_type, usage.gpus, usage.from.count(),
         usage.to.count()});
}

void Ledger::amend_stint(JobId job, const proto::Stint& stint) {
  write("UPDATE stints SET record = ? WHERE job = ? AND incarnation = ?",
        {stint.SerializeAsString(), job, stint.incarnation()});
}

std::vector<proto::Stint> Ledger::stints(JobId job, uint64_t limit) {
  auto stints = read_messages<proto::Stint>(
      "SELECT record FROM stints WHERE job = ? ORDER BY incarnation DESC LIMIT ?", {job, limit});
  std::reverse(stints.begin(), stints.end());
  return stints;
}

void Ledger::each_usage(policy::Time since, const std::function<void(const policy::UsageRecord&)>& visit) {
  read("SELECT account, \"user\", gpu_type, gpus, from_at, to_at FROM usage WHERE to_at > ?", {since.count()},
       [&](const Row& row) -> Result<> {
         visit({std::string(row.bytes(0)), std::string(row.bytes(1)), std::string(row.bytes(2)), row.real(3),
                Seconds(row.real(4)), Seconds(row.real(5))});
         return {};
       });
}

void Ledger::add_owed(const policy::OwedRecord& owed, Seconds period) {
  write(
      "INSERT INTO owed VALUES (?1, ?2, ?3, ?4, ?5) ON CONFLICT (period_at, account) "
      "DO UPDATE SET to_at = CASE WHEN owed.to_at > ?4 THEN owed.to_at ELSE ?4 END, "
      "gpu_seconds = owed.gpu_seconds + ?5",
      {std::floor(owed.from / period) * period.count(), owed.account, owed.from.count(), owed.to.count(),
       owed.gpu_seconds});
}

void Ledger::scale_owed(double factor) { write("UPDATE owed SET gpu_seconds = gpu_seconds * ?", {factor}); }

void Ledger::drop_owed(policy::Time before) {
  write("DELETE FROM owed WHERE period_at < ?1 AND to_at < ?1", {before.count()});
}

void Ledger::each_owed(const std::function<void(const policy::OwedRecord&)>& visit) {
  read("SELECT account, from_at, to_at, gpu_seconds FROM owed", {}, [&](const Row& row) -> Result<> {
    visit({std::string(row.bytes(0)), Seconds(row.real(1)), Seconds(row.real(2)), row.real(3)});
    return {};
  });
}

void Ledger::add_budgets(const proto::BudgetRevision& revision, std::string_view token) {
  write("INSERT INTO budgets VALUES (?, ?, ?, ?)",
        {revision.revision(), uint64_t{revision.uid()}, null_if_empty(token), revision.SerializeAsString()});
}

std::optional<proto::BudgetRevision> Ledger::latest_budgets() {
  return read_message<proto::BudgetRevision>("SELECT record FROM budgets ORDER BY revision DESC LIMIT 1");
}

std::optional<proto::BudgetRevision> Ledger::budgets(uint64_t revision) {
  return read_message<proto::BudgetRevision>("SELECT record FROM budgets WHERE revision = ?", {revision});
}

std::optional<proto::BudgetRevision> Ledger::budgets_by_token(uint32_t uid, std::string_view token) {
  return read_message<proto::BudgetRevision>("SELECT record FROM budgets WHERE uid = ? AND token = ?",
                                             {uint64_t{uid}, token});
}

}  // namespace gpurota::leader
