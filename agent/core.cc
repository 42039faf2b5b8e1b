#include "agent/core.h"

#include <utility>

#include "proto/framing.h"

namespace gpurota::agent {

Core::Core(EventLoop& loop, const Host& host, proto::HostRecord record, Handlers handlers)
    : leader(loop, host.config, std::move(record), link_handlers(handlers)),
      forwarder(loop, leader),
      jobs(loop, host,
           {.on_report = [this](const proto::JobReport& report) { send_report(report); },
            .on_images_dropped = [this](uint64_t job) { storage_.sweep_soon(job); },
            .on_step = handlers.on_step,
            .gpus = handlers.gpus}),
      host_(host),
      handlers_(std::move(handlers)),
      storage_(loop, host, jobs, forwarder, [this] { send_status(); }),
      lease_(loop, host, jobs) {}

LeaderLink::Handlers Core::link_handlers(const Handlers& outside) {
  const auto on_assignment = [this](const proto::Assignment& assignment) {
    lease_.notice(assignment);
    jobs.assign(assignment);
  };
  const auto on_lost = [this] {
    forwarder.leader_lost();
    handlers_.on_leader_lost();
  };
  return {
      .hello = [this] { return hello(); },
      .on_assignment = on_assignment,
      .on_response = [this](const auto& answer) { forwarder.deliver(answer.ticket(), answer.response()); },
      .on_lost = on_lost,
      .on_stream = outside.on_stream,
      .on_upcoming = [this](const proto::Upcoming& upcoming) { storage_.read_ahead(upcoming); },
      .on_lease = [this](const proto::Pong& pong) { return lease_.take(pong); },
      .on_repair = outside.on_repair};
}

Subscription Core::serve(proto::Request request, const proto::User& caller,
                         const Forwarder::OnResponse& on_response) {
  if (Subscription served = storage_.serve(request, caller, on_response)) return served;
  return forwarder.ask(std::move(request), caller, on_response);
}

proto::HostStatus Core::status() const {
  proto::HostStatus status = handlers_.status();
  status.set_stopping(jobs.stopping());
  return status;
}

proto::Hello Core::hello() const {
  proto::Hello hello;
  hello.set_version(proto::kProtocolVersion);
  *hello.mutable_host() = host_.info;
  *hello.mutable_status() = status();
  for (proto::JobReport& report : jobs.reports()) *hello.add_jobs() = std::move(report);
  size_t room = proto::kMaxFrame / 2;
  for (const proto::JobReport& report : hello.jobs()) {
    const proto::Assignment& assignment = jobs.find(report.job())->assignment();
    if (assignment.ByteSizeLong() > room) continue;
    room -= assignment.ByteSizeLong();
    *hello.add_assignments() = assignment;
  }
  return hello;
}

void Core::send_status() {
  proto::AgentMessage message;
  *message.mutable_status() = status();
  leader.send(message);
}

void Core::send_report(const proto::JobReport& report) {
  proto::AgentMessage message;
  *message.mutable_report() = report;
  leader.send(message);
  handlers_.on_job_changed(report.job());
}

}  // namespace gpurota::agent
