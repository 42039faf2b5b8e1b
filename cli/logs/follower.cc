#include "cli/logs/follower.h"

#include <fcntl.h>
#include <glob.h>
#include <unistd.h>

#include <algorithm>
#include <thread>
#include <utility>

#include "base/files.h"
#include "base/ranges.h"
#include "cli/client.h"
#include "cli/command.h"
#include "cli/interrupts.h"
#include "cli/job/queries.h"
#include "cli/output.h"
#include "proto/names.h"

namespace gpurota::cli {

namespace {

constexpr Seconds kMoment{0.02};
/// A job that writes faster than its output can be passed on must not keep the caller for longer.
constexpr Seconds kLongestPoll{0.2};
constexpr Seconds kRetryPause{0.2};
constexpr Seconds kPauseAfterRefusal{5};
/// While the log is silent, the job is looked at this often at least, in case it has moved.
constexpr Seconds kLongestLookPause{2};
/// How long a host is waited for when there is something else to read.
constexpr Seconds kShortPatience{3};

std::string as_glob(std::string_view pattern) {
  std::string wildcards;
  for (size_t i = 0; i < pattern.size(); ++i) {
    if (pattern[i] == '%') {
      wildcards += '*';
      ++i;
      continue;
    }
    if (std::string_view("*?[\\").find(pattern[i]) != std::string_view::npos) wildcards += '\\';
    wildcards += pattern[i];
  }
  return wildcards;
}

bool is_no_file(const std::string& path) { return path.empty() || path == "/dev/null"; }

}  // namespace

std::vector<proto::LogPlace> ends_of_possible_logs(const std::string& pattern) {
  std::vector<proto::LogPlace> ends;
  glob_t found{};
  ::glob(as_glob(pattern).c_str(), GLOB_NOSORT | GLOB_PERIOD, nullptr, &found);
  for (size_t i = 0; i < found.gl_pathc; ++i) {
    if (auto end = proto::end_of_file(AT_FDCWD, found.gl_pathv[i])) ends.push_back(*std::move(end));
  }
  ::globfree(&found);
  return ends;
}

Result<> print_log(std::string_view text) {
  print(text);
  if (output_failed()) return fail("cannot write to standard output");
  return {};
}

LogFollower::LogFollower(const proto::JobView& job, Sink sink)
    : id_(job.id()),
      path_(job.spec().output()),
      owner_(job.spec().owner().uid()),
      sink_(std::move(sink)),
      found_(is_no_file(path_)) {
  note_stints(job);
}

void LogFollower::skip_earlier_output(const std::vector<proto::LogPlace>& ends_here) {
  own_output_ = true;
  const auto file = proto::end_of_file(AT_FDCWD, path_);
  for (const proto::LogPlace& end : ends_here) {
    if (!file || end.inode() != file->inode() || end.born() != file->born()) continue;
    places_.set(end);
    was_here_before_ = true;
  }
}

void LogFollower::note_stints(const proto::JobView& job) {
  for (const proto::Stint& stint : job.stints()) {
    if (last_stint_ && stint.incarnation() <= *last_stint_) continue;
    last_stint_ = stint.incarnation();
    if (hosts_.empty() || hosts_.back() != stint.host()) hosts_.push_back(stint.host());
  }
}

void LogFollower::look_at_job() {
  if (monotonic_now() < look_at_) return;
  const auto job = glance_at(id_);
  if (job) note_stints(*job);
  // With no leader, the host is not to blame.
  if (!job && outage_) outage_->since = monotonic_now();
  look_pause_ = std::clamp(look_pause_ * 1.5, kMoment, kLongestLookPause);
  look_at_ = monotonic_now() + look_pause_;
}

void LogFollower::next_host() {
  hosts_.pop_front();
  stream_.reset();
  outage_.reset();
}

Result<> LogFollower::take(const proto::LogPiece& piece) {
  if (!piece.has_place()) return {};
  found_ = true;
  places_.set(piece.place());
  if (piece.data().empty()) return {};
  look_at_ = std::max(look_at_, monotonic_now() + look_pause_);
  return sink_(piece.data());
}

Result<std::optional<proto::LogPiece>> LogFollower::fetch(bool follow) {
  using Fetched = std::optional<proto::LogPiece>;
  if (!stream_ && outage_ && monotonic_now() < outage_->retry_at) return Fetched();
  Result<Fetched> piece = [&]() -> Result<Fetched> {
    if (!stream_) {
      proto::LogRequest first;
      first.mutable_places()->Assign(places_.all().begin(), places_.all().end());
      first.set_own_output(own_output_);
      stream_ = TRY(LogStream::open(id_, hosts_.front(), std::move(first)));
    }
    return stream_->next(follow, kMoment);
  }();
  if (!piece) {
    const bool refused = piece.error().os_code == kRefusal;
    if (refused && ::geteuid() != owner_ && ::geteuid() != 0) return piece;
    const Seconds now = monotonic_now();
    outage_ = {piece.error(), outage_ ? outage_->since : now,
               now + (refused ? kPauseAfterRefusal : kRetryPause)};
    stream_.reset();
    return Fetched();
  }
  if (const Fetched& got = *piece) {
    if (!got->error().empty()) return refuse("{}: {}", hosts_.front(), got->error());
    outage_.reset();
    if (got->has_place()) confirmed_.set(got->place());
    TRY(take(*got));
  }
  return piece;
}

Result<bool> LogFollower::read_here(bool unconfirmed) {
  // Only opening it makes a network file system ask its server for the length.
  const auto file = open_file(path_, O_RDONLY | O_NONBLOCK | O_NOCTTY);
  const auto end = file ? proto::end_of_file(file->get()) : std::nullopt;
  if (!end) return false;
  if (!confirmed_.offset_in(*end) && !(unconfirmed && confirmed_.all().empty())) return false;
  if (::geteuid() != owner_ && ::geteuid() != 0) return false;
  found_ = true;
  proto::LogReader log(path_, places_);
  // A file that seems to have shrunk may only be behind what its writer's host has shown.
  while (places_.offset_in(*end).value_or(0) < end->offset()) {
    const auto piece = log.read();
    if (!piece) return false;
    if (piece->data().empty()) break;
    // A stream that is being opened would begin at the old place.
    stream_.reset();
    TRY(take(*piece));
  }
  return true;
}

Result<> LogFollower::poll() {
  if (is_no_file(path_)) return {};
  look_at_job();
  for (const Seconds until = monotonic_now() + kLongestPoll; !hosts_.empty() && monotonic_now() < until;) {
    const bool latest = hosts_.size() == 1;
    const std::optional<proto::LogPiece> piece = TRY(fetch(latest));
    if (piece && piece->data().empty() && !latest) next_host();
    if (piece) continue;
    if (!outage_) break;
    const bool given_up =
        outage_->why.os_code == kRefusal || monotonic_now() - outage_->since > kShortPatience;
    TRY(read_here(given_up && latest));
    if (latest || !given_up) break;
    skipped_.push_back(hosts_.front());
    next_host();
  }
  return {};
}

/// A file that is named after the job, and has appeared here since it was submitted, was made by its only
/// host.
bool LogFollower::was_all_written_here(const proto::JobView& job) const {
  const auto& stints = job.stints();
  return own_output_ && !was_here_before_ && path_.ends_with(fmt::format("/gpurota-{}.out", id_)) &&
         std::all_of(stints.begin(), stints.end(),
                     [&](const proto::Stint& s) { return s.host() == stints[0].host(); });
}

Result<> LogFollower::drain_host(bool job_ended, Seconds patience) {
  const int interrupts = interrupt_count();
  const Seconds began = monotonic_now();
  std::optional<uint64_t> goal;
  for (;;) {
    if (const std::optional<proto::LogPiece> piece = TRY(fetch(false))) {
      // A running job may write faster than this reads.
      goal = goal.value_or(piece->size());
      if (piece->data().empty() || (!job_ended && piece->place().offset() >= *goal)) return {};
    } else if (outage_) {
      if (outage_->why.os_code == kRefusal || path_exists(shutdown_marker(agent_socket())) ||
          monotonic_now() - std::max(began, outage_->since) > patience) {
        return Error{outage_->why.message, EHOSTUNREACH};
      }
      if (!stream_) std::this_thread::sleep_for(kMoment);
    }
    if (interrupt_count() > interrupts) return fail("interrupted before all of the log had come");
  }
}

Result<> LogFollower::finish(const proto::JobView& job, Seconds patience) {
  if (is_no_file(path_)) return {};
  note_stints(job);
  // This spares a short job the opening of a stream.
  if (!stream_ && was_all_written_here(job) && TRY(read_here(true))) return {};
  if (hosts_.empty()) TRY(read_here(proto::has_ended(job.state()) && own_output_));
  if (!skipped_.empty()) stream_.reset();
  hosts_.insert(hosts_.begin(), skipped_.begin(), skipped_.end());
  skipped_.clear();
  // Each host is read to its end, so a job that has gone back and forth needs no second visit.
  for (std::vector<std::string> visited; !hosts_.empty(); next_host()) {
    const std::string host = hosts_.front();
    if (contains(visited, host)) continue;
    visited.push_back(host);
    const bool has_other_source = hosts_.size() > 1 || path_exists(path_);
    auto drained = drain_host(proto::has_ended(job.state()),
                              has_other_source ? std::min(patience, kShortPatience) : patience);
    if (drained) continue;
    if (drained.error().os_code != EHOSTUNREACH) return drained;
    const bool stand_in = TRY(read_here(hosts_.size() == 1));
    if (!stand_in && hosts_.size() == 1 && visited.size() == 1)
      return fail("cannot read the log {} on {}: {}", path_, host, drained.error().message);
    print_hint(fmt::format("any output that only {} has is missing: {}", host, drained.error().message));
  }
  return {};
}

}  // namespace gpurota::cli
