#include "agent/terminal/terminals.h"

#include <sys/inotify.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <utility>

#include "agent/logic/job_record.h"
#include "agent/sandbox/kit_folder.h"
#include "agent/supervisor/init_contract.h"
#include "base/files.h"
#include "base/ranges.h"
#include "proto/framing.h"
#include "proto/names.h"

namespace gpurota::agent {

namespace {

/// A step can end with no report, and input may be waiting for that.
constexpr Seconds kLookAgain{0.1};
constexpr size_t kMostClients = 16;

bool is_here(const proto::JobRecord* job) {
  if (job == nullptr || !job->has_assignment() || proto::has_ended(job->status().state())) return false;
  return job->status().state() != proto::STATE_PENDING || job->status().holds_gpus();
}

/// What is written while an image is being made would spoil it, and what is written after would be lost.
bool takes_input(const proto::JobRecord& job) {
  constexpr std::array kHarmless{proto::STEP_NONE,   proto::STEP_INSPECT, proto::STEP_AUDIT,
                                 proto::STEP_PAUSE,  proto::STEP_UNPAUSE, proto::STEP_PARK,
                                 proto::STEP_UNPARK, proto::STEP_WARN};
  return has_processes(job) && !job.image_is_current() && job.ending() != proto::ENDING_STORE &&
         job.ending() != proto::ENDING_FAULT && contains(kHarmless, job.step());
}

proto::TerminalStanding standing_of(const proto::JobReport& status, const std::string& host) {
  proto::TerminalStanding standing;
  standing.set_state(status.state());
  standing.set_reason(status.reason());
  standing.set_host(host);
  standing.set_idle(status.idle());
  standing.set_holds_gpus(status.holds_gpus());
  return standing;
}

}  // namespace

bool Terminals::Attachment::receive(const std::string& frame) {
  const auto input = proto::parse_message<proto::TerminalInput>(frame);
  terminals_.job_changed(job_);
  return input && viewer_.receive(*input);
}

Result<std::shared_ptr<Terminals::Attachment>> Terminals::attach(const proto::User& caller,
                                                                 const proto::OpenStream& request,
                                                                 Send send) {
  const uint64_t id = request.job();
  const proto::JobRecord* job = jobs_.find(id);
  if (!is_here(job)) return Error{fmt::format("job {} is not on {}", id, host_), ENOENT};
  const proto::JobSpec& spec = job->assignment().spec();
  if (!caller.is_operator() && caller.uid() != spec.owner().uid())
    return fail("job {} is not yours; only its owner or an operator may attach to it", id);
  if (!spec.has_terminal())
    return fail("job {0} was not started with --pty; `gpurota logs -f {0}` shows its output", id);
  if (const auto tried = open_link(*job); !tried && tried.error().os_code == EPROTO) return tried.error();

  Terminal& terminal = terminals_[id];
  std::erase_if(terminal.attachments, [](const auto& held) { return held.expired(); });
  if (terminal.attachments.size() >= kMostClients)
    return fail("job {} already has {} clients attached; detach one", id, kMostClients);
  auto attachment = std::make_shared<Attachment>(*this, request, std::move(send));
  terminal.attachments.push_back(attachment);
  job_changed(id);
  return attachment;
}

void Terminals::job_changed(uint64_t job) {
  const auto terminal = terminals_.find(job);
  if (terminal == terminals_.end() || std::exchange(terminal->second.due, true)) return;
  terminal->second.timer = loop_.after({}, [this, job] { serve(job); });
}

Result<Terminals::Link> Terminals::open_link(const proto::JobRecord& job) const {
  const JobDirectory directory = jobs_.directory(job.status().job());
  auto init = directory.find_init();
  if (!init) return fail("its processes have ended");
  const KitFolder folder = TRY(KitFolder::open(directory, job.confinement()));
  TerminalPage page = TRY(TerminalPage::open(folder.path(kit::kTerminal)));
  return Link{job.life(), std::move(page), *std::move(init), -1};
}

void Terminals::link(Terminal& terminal, const proto::JobRecord& job, const Clients& clients) {
  unlink(terminal);
  auto opened = open_link(job);
  if (!opened) return;
  if (!changes_) changes_.reset(::inotify_init1(IN_NONBLOCK | IN_CLOEXEC));
  if (changes_ && !changes_ready_)
    changes_ready_ = loop_.on_readable(changes_.get(), [this] { take_changes(); });
  const std::string path = descriptor_path(opened->page.fd());
  opened->watch = ::inotify_add_watch(changes_.get(), path.c_str(), IN_MODIFY);
  terminal.link = *std::move(opened);
  for (const auto& client : clients) client->viewer_.repeat_size();
}

/// An open page keeps the whole of its job's tmpfs in memory.
void Terminals::unlink(Terminal& terminal) {
  if (terminal.link) ::inotify_rm_watch(changes_.get(), terminal.link->watch);
  terminal.link.reset();
}

void Terminals::take_changes() {
  // An event on a watched file has no name after it.
  std::array<char, 64 * sizeof(inotify_event)> events{};
  const ssize_t got = ::read(changes_.get(), events.data(), events.size());
  for (ssize_t offset = 0; offset < got; offset += sizeof(inotify_event)) {
    int watch = 0;
    std::memcpy(&watch, events.data() + offset + offsetof(inotify_event, wd), sizeof watch);
    for (const auto& [id, terminal] : terminals_) {
      if (terminal.link && terminal.link->watch == watch) job_changed(id);
    }
  }
}

void Terminals::serve(uint64_t id) {
  Terminal& terminal = terminals_.at(id);
  Clients clients;
  for (const auto& held : terminal.attachments) {
    if (auto client = held.lock()) clients.push_back(std::move(client));
  }
  const proto::JobRecord* job = jobs_.find(id);
  const bool here = is_here(job);
  const bool alive = here && has_processes(*job);
  if (alive && (!terminal.link || terminal.link->life != job->life())) link(terminal, *job, clients);

  std::optional<uint64_t> slowest;
  for (const auto& client : clients) {
    Viewer& viewer = client->viewer_;
    if (terminal.link) viewer.show_output(terminal.link->page, !alive);
    if (terminal.link && alive && takes_input(*job)) viewer.give_input(terminal.link->page);
    if (const auto position = viewer.position()) slowest = std::min(*position, slowest.value_or(*position));
    if (here) viewer.show_standing(standing_of(job->status(), host_));
    if (!here) viewer.say_gone();
  }
  if (terminal.link && alive && takes_input(*job)) {
    TerminalPage& page = terminal.link->page;
    if (slowest) page.watch_from(*slowest);
    if (clients.empty()) page.stop_watching();
    if (page.flush()) terminal.link->init.signal(kTerminalNotice);
  }

  const bool over = !here || clients.empty();
  if (over || !alive) unlink(terminal);
  terminal.due = false;
  terminal.timer = loop_.after(kLookAgain, [this, id] { serve(id); });
  if (over) terminals_.erase(id);
  for (const auto& client : clients) {
    // Once ours is the only pointer left, the client has been dropped.
    for (const proto::TerminalOutput& frame : client->viewer_.take_frames()) {
      if (client.use_count() > 1) client->send_(frame.SerializeAsString());
    }
  }
}

}  // namespace gpurota::agent
