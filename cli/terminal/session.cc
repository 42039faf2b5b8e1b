#include "cli/terminal/session.h"

#include <poll.h>

#include <array>
#include <csignal>
#include <cstring>
#include <optional>
#include <utility>

#include "base/files.h"
#include "cli/client.h"
#include "cli/command.h"
#include "cli/interrupts.h"
#include "cli/job/queries.h"
#include "cli/output.h"
#include "cli/terminal/console.h"
#include "cli/terminal/keys.h"
#include "cli/terminal/notices.h"
#include "cli/terminal/stream.h"
#include "cli/views/job.h"
#include "proto/names.h"

namespace gpurota::cli {

namespace {

constexpr int kTickMilliseconds = 50;
/// A job that waits for hours is asked about less often. Its first output is kept for longer than this.
constexpr Seconds kLongestRetry{1};
/// What is over this soon is not worth a line.
constexpr Seconds kQuietWait{1};
/// A question to the leader holds up the keyboard, so it is not waited for long.
constexpr Seconds kGlance{2};
constexpr Seconds kRepeatEndEvery{1};
constexpr size_t kMostUndelivered = size_t{1} << 20;

enum class End { kJobEnded, kDetached, kCancelled };

proto::TerminalStanding standing_in(const proto::JobView& job) {
  proto::TerminalStanding standing;
  standing.set_state(job.state());
  standing.set_reason(job.reason());
  standing.set_host(job.host());
  standing.set_idle(job.idle());
  return standing;
}

class Session {
 public:
  Session(uint64_t job, Joining joining, uint64_t typist)
      : job_(job),
        joining_(joining),
        stream_(job, typist, joining == Joining::kSubmitted),
        wants_waking_(joining == Joining::kAttached) {}

  Result<End> run() {
    if (console_.has_keyboard()) console_.say(fmt::format("this is job {}; {}", job_, kDetachHelp));
    while (!end_) {
      if (stream_.fd() < 0 && monotonic_now() >= retry_at_) {
        if (const auto asked = stream_.connect(console_size()); !asked) TRY(lost(asked.error()));
      }
      const bool listens = input_is_open_ && stream_.undelivered().size() < kMostUndelivered;
      std::array<pollfd, 2> watched{
          {{.fd = listens ? STDIN_FILENO : -1, .events = POLLIN}, {.fd = stream_.fd(), .events = POLLIN}}};
      ::poll(watched.data(), watched.size(), kTickMilliseconds);
      if (watched[1].revents != 0) TRY(read_stream());
      if (watched[0].revents != 0) read_keys();
      repeat_end_of_input();
      stream_.resize(console_size());
      wake_if_wanted();
      say_what_is_due();
      const bool all_given =
          joining_ == Joining::kAttached && !input_is_open_ && stream_.undelivered().empty();
      if (!end_ && (interrupt_count() > 0 || output_failed() || (all_given && terminal_ != 0)))
        end_ = End::kDetached;
    }
    return *end_;
  }

 private:
  Result<> read_stream() {
    const auto frames = stream_.receive();
    if (!frames) return lost(frames.error());
    for (const proto::TerminalOutput& frame : *frames) {
      away_since_.reset();
      if (frame.has_place()) take_place(frame);
      console_.show(frame.output(), frame.replayed());
      stream_.confirm(frame);
      if (frame.has_standing()) take_standing(frame.standing());
      if (frame.gone()) return lost(fail("it has left its host"));
    }
    return {};
  }

  void take_place(const proto::TerminalOutput& frame) {
    const uint64_t before = std::exchange(terminal_, frame.place().terminal());
    if (before != 0 && before != terminal_) {
      console_.reset();
      console_.say(
          fmt::format("job {0} has started again from its beginning; `gpurota show {0}` says why", job_));
    }
    if (frame.skipped() > 0)
      console_.say(fmt::format("{} of output went by unseen", format_size({frame.skipped()})));
  }

  void take_standing(proto::TerminalStanding standing) {
    const bool suspended = standing.state() == proto::STATE_PARKED || standing.state() == proto::STATE_STORED;
    // Only the leader knows of a hold, or of a `resume`.
    const auto job = suspended && !standing.holds_gpus() ? glance_at(job_, kGlance) : Error();
    if (job && job->state() == proto::STATE_STORED) standing.set_idle(standing.idle() && job->idle());
    stand(standing, job && job->held());
  }

  void stand(const proto::TerminalStanding& standing, bool held) {
    const bool was_asleep = asleep_;
    // A job that was suspended by hand stays so until `resume`, whatever is typed.
    asleep_ = standing.state() == proto::STATE_STORED && !standing.holds_gpus() && standing.idle() && !held;
    // What was typed while it was being stored counts too.
    if (asleep_ && !was_asleep && console_.has_keyboard() && is_typing(stream_.undelivered()))
      wants_waking_ = true;
    knows_standing_ = true;
    const bool waits = standing.state() == proto::STATE_PENDING;
    std::string notice = notice_for(job_, standing, held);
    if (standing.state() == proto::STATE_RUNNING && standing.reason().empty() && said_.empty())
      said_ = notice;
    if (!notice.empty() || waits) announce(std::move(notice), waits ? kQuietWait : Seconds(0));
  }

  void announce(std::string notice, Seconds delay) {
    if (notice != due_) due_at_ = monotonic_now() + delay;
    due_ = std::move(notice);
    say_what_is_due();
  }

  void say_what_is_due() {
    if (due_.empty() || due_ == said_ || monotonic_now() < due_at_) return;
    said_ = due_;
    console_.say(said_);
  }

  /// There is no stream. Finds out whether the job has ended, is yet to start, or is only out of reach.
  Result<> lost(const Error& why) {
    stream_.close();
    const Seconds now = monotonic_now();
    retry_at_ = now + std::clamp((now - began_) / 20, Seconds(0.05), kLongestRetry);
    const auto job = glance_at(job_, kGlance);
    if (job && proto::has_ended(job->state())) {
      end_ = End::kJobEnded;
      return {};
    }
    if (why.os_code == kRefusal && !(job && job->state() == proto::STATE_PENDING)) return why;
    if (job && (job->state() == proto::STATE_PENDING || job->state() == proto::STATE_STORED)) {
      away_since_.reset();
      stand(standing_in(*job), job->held());
      return {};
    }
    if (!job && path_exists(shutdown_marker(agent_socket())))
      return fail("the cluster was shut down by `gpurota down`, which ends every job");
    if (!away_since_) away_since_ = now;
    if (now - *away_since_ > kLasting.outage)
      return fail("cannot reach job {0}: {1}; `gpurota attach {0}` tries again", job_, why.message);
    announce(fmt::format("job {} is out of reach; trying again, and keeping what you type", job_),
             kQuietWait);
    return {};
  }

  void read_keys() {
    std::array<char, 4096> buffer{};
    const ssize_t got = ::read(STDIN_FILENO, buffer.data(), buffer.size());
    if (got < 0 && (errno == EINTR || errno == EAGAIN)) return;
    if (got <= 0) return end_input();
    const std::string_view bytes(buffer.data(), got);
    const std::string typed = console_.has_keyboard() ? keys_.pass(bytes) : std::string(bytes);
    if (console_.has_keyboard() && terminal_ == 0 && typed.find('\x03') != std::string::npos) {
      end_ = joining_ == Joining::kSubmitted ? End::kCancelled : End::kDetached;
      return;
    }
    stream_.type(typed);
    line_is_begun_ = !typed.ends_with('\n');
    wants_waking_ = wants_waking_ || (asleep_ && is_typing(typed));
    if (keys_.detached()) end_ = End::kDetached;
  }

  void end_input() {
    input_is_open_ = false;
    if (console_.has_keyboard()) end_ = End::kDetached;
    if (end_ || joining_ != Joining::kSubmitted) return;
    // In the middle of a line, the first Ctrl-D only hands that line over.
    stream_.type(line_is_begun_ ? "\x04\x04" : "\x04");
    repeat_end_at_ = monotonic_now() + kRepeatEndEvery;
  }

  /// A pipe's end is there for every read. A Ctrl-D is for one, and is lost if it comes before a shell's
  /// prompt.
  void repeat_end_of_input() {
    if (!repeat_end_at_ || monotonic_now() < *repeat_end_at_) return;
    if (stream_.undelivered().empty()) stream_.type("\x04");
    repeat_end_at_ = monotonic_now() + kRepeatEndEvery;
  }

  void wake_if_wanted() {
    if (!knows_standing_ || !std::exchange(wants_waking_, false) || !std::exchange(asleep_, false)) return;
    proto::Request request;
    request.mutable_resume()->set_job(job_);
    auto client = Client::connect();
    const auto woken =
        client ? client->ask(std::move(request), proto::Response::kJob, {.outage = {}, .answer = kGlance})
               : client.error();
    asleep_ = !woken;
    announce(woken ? fmt::format("job {} is stored, and waiting for a GPU", job_)
                   : fmt::format("cannot wake job {}: {}", job_, woken.error().message),
             {});
  }

  const uint64_t job_;
  const Joining joining_;
  const Seconds began_ = monotonic_now();
  Console console_;
  TerminalStream stream_;
  Keys keys_;
  std::optional<End> end_;
  bool input_is_open_ = true;
  bool line_is_begun_ = false;
  std::optional<Seconds> repeat_end_at_;
  /// The id of the job's terminal; 0 until that has been reached.
  uint64_t terminal_ = 0;
  Seconds retry_at_{};
  std::optional<Seconds> away_since_;
  bool knows_standing_ = false;
  /// It is idle and stored, so no CUDA call can wake it.
  bool asleep_ = false;
  bool wants_waking_;
  /// The last notice that was shown, and the one that describes the job now.
  std::string said_;
  std::string due_;
  Seconds due_at_{};
};

}  // namespace

Result<int> join_terminal(uint64_t job, Joining joining) {
  uint64_t typist = 0;
  std::memcpy(&typist, TRY(new_token()).data(), sizeof typist);
  catch_interrupts();
  std::signal(SIGQUIT, SIG_IGN);
  const End end = TRY(Session(job, joining, typist).run());
  if (end == End::kDetached) {
    print_hint(fmt::format(
        "detached from job {0}; `gpurota attach {0}` goes back, `gpurota cancel {0}` ends it", job));
    return 0;
  }
  stop_catching_interrupts();
  Client client = TRY(Client::connect());
  return report_end(TRY(end == End::kCancelled ? client.cancel(job) : client.wait(job)));
}

}  // namespace gpurota::cli
