#include "agent/clients/adoptions.h"

#include <sys/socket.h>

#include <algorithm>
#include <cstring>

#include "agent/boot.h"
#include "agent/clients/adoption_request.h"
#include "agent/jobs/record_files.h"
#include "base/files.h"
#include "base/text.h"
#include "ckpt/procfs.h"
#include "proto/names.h"

namespace gpurota::agent {

using adoption::Verdict;

namespace {

constexpr size_t kApplicantsPerUser = 256;
constexpr Seconds kRequestDeadline{10};
constexpr Seconds kLeaderRetry{0.25};
/// A process that gets its GPU sooner than this is told nothing.
constexpr Seconds kQuietWait{1};

template <size_t kSize>
void fill(char (&field)[kSize], const std::string& text) {
  text.copy(field, kSize - 1);
}

/// A socket's buffer holds many of these, and a shim that leaves them unread harms only itself.
void send_reply(const Fd& socket, Verdict verdict, const std::string& text, adoption::Reply reply = {}) {
  reply.verdict = verdict;
  fill(reply.text, text);
  ::send(socket.get(), &reply, sizeof reply, MSG_DONTWAIT | MSG_NOSIGNAL);
}

proto::Request new_request() {
  proto::Request request;
  request.set_version(proto::kProtocolVersion);
  return request;
}

}  // namespace

Adoptions::Adoptions(EventLoop& loop, const Host& host, Fd listener, Forwarder& leader, const Jobs& jobs)
    : loop_(loop),
      host_(host),
      leader_(leader),
      jobs_(jobs),
      listener_(loop, std::move(listener), [this](Fd socket) { accept(std::move(socket)); }) {}

void Adoptions::accept(Fd socket) {
  const auto peer = peer_credentials(socket.get());
  if (!peer) return;
  const auto same_user = [&](const auto& other) { return other.second.user.uid() == peer->uid; };
  if (static_cast<size_t>(std::count_if(applicants_.begin(), applicants_.end(), same_user)) >=
      kApplicantsPerUser) {
    return send_reply(socket, Verdict::kRefused,
                      "too many of your processes are already waiting for a GPU here");
  }
  const uint64_t key = ++last_key_;
  Applicant& applicant =
      applicants_[key] = {.socket = std::move(socket), .pid = peer->pid, .user = describe_user(*peer)};
  applicant.readable = loop_.on_readable(applicant.socket.get(), [this, key] { receive(key); });
  applicant.pending = loop_.after(kRequestDeadline, [this, key] { applicants_.erase(key); });
}

void Adoptions::receive(uint64_t key) {
  Applicant& applicant = applicants_.at(key);
  std::string piece(sizeof(adoption::Request), '\0');
  const ssize_t got = ::recv(applicant.socket.get(), piece.data(), piece.size(), MSG_DONTWAIT);
  if (got < 0 && (errno == EAGAIN || errno == EINTR)) return;
  if (got <= 0 || applicant.received.size() >= sizeof(adoption::Request)) return withdraw(key);
  applicant.received.append(piece, 0, got);
  if (applicant.received.size() >= sizeof(adoption::Request)) consider(key);
}

void Adoptions::consider(uint64_t key) {
  Applicant& applicant = applicants_.at(key);
  adoption::Request request{};
  std::memcpy(&request, applicant.received.data(), sizeof request);
  if (request.version != adoption::kVersion)
    return conclude(key, Verdict::kRefused, "this shim is newer than the host's agent");
  // A process that has lost its job's variables is still part of that job.
  if (const proto::JobRecord* job = jobs_.find_by_process(applicant.pid)) {
    return is_adopted(*job) ? admit(key, *job) : conclude(key, Verdict::kIgnored);
  }
  const uid_t uid = applicant.user.uid();
  const bool ours = uid == 0 ? host_.config.allow_root : ::geteuid() == 0 || ::geteuid() == uid;
  if (!ours || !host_.config.adopt || host_.config.mode == Mode::kObserve)
    return conclude(key, Verdict::kIgnored);
  const auto spec = read_adoption_request(request, host_.gpus, host_.info);
  if (spec && !*spec) return conclude(key, Verdict::kIgnored);
  const Result<> identified = spec ? identify(applicant, **spec) : spec.error();
  if (!identified) return conclude(key, Verdict::kRefused, identified.error().message);
  submit(key);
}

Result<> Adoptions::identify(Applicant& applicant, proto::JobSpec spec) const {
  const ProcessStat stat = TRY(read_process_stat(applicant.pid));
  // Whoever connected may have left its socket to a child, and its pid to a stranger.
  if (ckpt::real_uid(applicant.pid) != applicant.user.uid())
    return fail("a set-uid program cannot be adopted");
  spec.mutable_adoption()->set_pid(applicant.pid);
  spec.mutable_adoption()->set_start_ticks(stat.start_ticks);
  spec.mutable_adoption()->set_boot_id(boot_id());
  // Only its name: the rest of a command line can hold secrets, and reading it can block.
  spec.add_argv(stat.name);
  spec.set_directory(read_link(ckpt::proc_path(applicant.pid, "cwd")).value_or("/"));
  spec.set_output("/dev/null");
  applicant.submission = new_request();
  *applicant.submission.mutable_submit()->mutable_spec() = std::move(spec);
  applicant.submission.mutable_submit()->set_token(
      fmt::format("{}:{}:{}", boot_id(), applicant.pid, stat.start_ticks));
  return {};
}

void Adoptions::submit(uint64_t key) {
  ask(key, applicants_.at(key).submission, [this, key](const proto::Response& response) {
    if (!response.has_submitted()) return conclude(key, Verdict::kRefused, response.failure().message());
    Applicant& applicant = applicants_.at(key);
    applicant.job = response.submitted().job().id();
    applicant.socket ? await_turn(key) : withdraw(key);
  });
}

void Adoptions::await_turn(uint64_t key) {
  const uint64_t job = applicants_.at(key).job;
  applicants_.at(key).notice = loop_.after(kQuietWait, [this, key, job] {
    notify(key, fmt::format("this process is job {0}, and waits for a GPU; `gpurota why {0}` says why", job));
  });
  proto::Request request = new_request();
  request.mutable_wait()->set_job(job);
  ask(key, request, [this, key, job](const proto::Response& response) {
    const std::string& why = response.has_job() ? response.job().reason() : response.failure().message();
    conclude(key, Verdict::kRefused, fmt::format("job {} ended before it had a GPU: {}", job, why));
  });
  job_changed(job);
}

void Adoptions::ask(uint64_t key, const proto::Request& request, const Forwarder::OnResponse& on_response) {
  Applicant& applicant = applicants_.at(key);
  applicant.pending = leader_.ask(request, applicant.user, [=, this](const proto::Response& response) {
    if (!response.has_failure() || response.failure().kind() != proto::Failure::UNAVAILABLE)
      return on_response(response);
    notify(key, "this process waits for a GPU, since the cluster's leader cannot be reached");
    applicants_.at(key).pending = loop_.after(kLeaderRetry, [=, this] { ask(key, request, on_response); });
  });
}

/// The process has gone, so its job must not be left in the queue.
void Adoptions::withdraw(uint64_t key) {
  Applicant& applicant = applicants_.at(key);
  applicant.readable.reset();
  applicant.socket.reset();
  if (!applicant.submission.has_submit()) return conclude(key, Verdict::kIgnored);
  if (applicant.job == 0) return;
  proto::Request request = new_request();
  request.mutable_cancel()->set_job(std::exchange(applicant.job, 0));
  ask(key, request, [this, key](const proto::Response& /*ended*/) { applicants_.erase(key); });
}

void Adoptions::job_changed(uint64_t job) {
  const proto::JobRecord* record = jobs_.find(job);
  if (record == nullptr || !has_processes(*record)) return;
  for (auto entry = applicants_.begin(); entry != applicants_.end();) {
    const auto& [key, applicant] = *entry++;
    if (applicant.job == job) admit(key, *record);
  }
}

void Adoptions::notify(uint64_t key, const std::string& text) {
  Applicant& applicant = applicants_.at(key);
  if (std::exchange(applicant.last_notice, text) != text)
    send_reply(applicant.socket, Verdict::kWaiting, text);
}

void Adoptions::admit(uint64_t key, const proto::JobRecord& job) {
  adoption::Reply reply{.job = job.status().job()};
  fill(reply.page, directory_of(host_, reply.job).kit(job.confinement()) + std::string(kit::kControlPage));
  fill(reply.device_directory, host_.config.device_directory);
  // In the order in which the process named them.
  const auto& named = job.assignment().spec().adoption().gpus();
  send_reply(applicants_.at(key).socket, Verdict::kAdopted, join(named.empty() ? job.gpus() : named, ","),
             reply);
  applicants_.erase(key);
}

void Adoptions::conclude(uint64_t key, Verdict verdict, const std::string& text) {
  send_reply(applicants_.at(key).socket, verdict, text);
  applicants_.erase(key);
}

}  // namespace gpurota::agent
