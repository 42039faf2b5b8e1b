#include "cli/logs/job_logs.h"

#include <algorithm>
#include <map>
#include <utility>

namespace gpurota::cli {

namespace {

/// A longer line, such as a progress bar's, is passed on in pieces.
constexpr size_t kLongestLine = 65536;
/// Each takes a stream, and an agent allows a user only so many. The rest are read at the end.
constexpr size_t kMostFollowed = 64;

std::string short_name(const proto::Replica& replica) {
  return fmt::format("{}.{}", replica.group(), replica.index());
}

}  // namespace

Result<> JobLogs::Source::take(std::string_view text) {
  if (mark.empty()) return sink(text);
  std::string lines;
  for (const char letter : text) {
    if (letter != '\n') rest += letter;
    if (letter == '\n' || rest.size() >= kLongestLine) lines += mark + std::exchange(rest, "") + '\n';
  }
  return lines.empty() ? Result<>() : sink(lines);
}

JobLogs::JobLogs(const proto::JobView& job, const LogFollower::Sink& sink) {
  const auto add = [&](const proto::JobView& writer, int position, std::string mark) {
    Source& source = sources_.emplace_back(Source{position, sink, std::move(mark)});
    source.follower.emplace(writer, [&source](std::string_view text) { return source.take(text); });
  };
  if (job.replicas().empty()) add(job, -1, "");
  std::map<std::string, int> writers;
  for (const proto::JobView& replica : job.replicas()) ++writers[replica.spec().output()];
  for (int position = 0; position < job.replicas_size(); ++position) {
    const proto::JobView& replica = job.replicas(position);
    // A file that several write to is read once, and nobody can say whose each line is.
    const int count = std::exchange(writers[replica.spec().output()], 0);
    if (count == 0) continue;
    const bool is_marked = count == 1 && job.replicas_size() > 1;
    add(replica, position, is_marked ? short_name(replica.spec().replica()) + ": " : "");
  }
}

void JobLogs::skip_earlier_output(const std::vector<proto::LogPlace>& ends_here) {
  for (Source& source : sources_) source.follower->skip_earlier_output(ends_here);
}

Result<> JobLogs::poll() {
  for (size_t i = 0; i < std::min(sources_.size(), kMostFollowed); ++i) TRY(sources_[i].follower->poll());
  return {};
}

Result<> JobLogs::finish(const proto::JobView& job, Seconds patience) {
  // One host that cannot be reached must not hide the others' logs.
  Result<> outcome;
  for (Source& source : sources_) {
    auto read = source.follower->finish(source.position < 0 ? job : job.replicas(source.position), patience);
    if (read && !source.rest.empty()) read = source.take("\n");
    if (outcome) outcome = std::move(read);
  }
  return outcome;
}

bool JobLogs::found() const {
  return std::any_of(sources_.begin(), sources_.end(),
                     [](const Source& source) { return source.follower->found(); });
}

}  // namespace gpurota::cli
