#include "agent/supervisor/requests.h"

#include <fcntl.h>

#include "agent/boot.h"
#include "agent/lease.h"
#include "agent/sandbox/cgroup.h"
#include "agent/sandbox/process_tree.h"
#include "agent/supervisor/launch.h"
#include "agent/supervisor/supervisor_contract.h"
#include "ckpt/call_off.h"
#include "ckpt/criu.h"
#include "ckpt/image/image.h"
#include "proto/log_reader.h"
#include "proto/stored.h"

namespace gpurota::agent {
namespace {

using ckpt::Attempt;
using ckpt::Setback;

class Requests {
 public:
  explicit Requests(const JobDirectory& directory) : directory_(directory), lease_(directory) {}

  Attempt carry_out(const proto::SupervisorRequest& request) {
    if (request.version() > proto::kProtocolVersion) return fail("its supervisor is from an earlier release");
    if (request.step() == proto::STEP_DUMP) return dump(request);
    if (const auto life = directory_.read_life(); life && life->number() == request.life() && life->ready())
      return {};
    if (ckpt::is_called_off(directory_.criu_work())) return ckpt::called_off();
    TRY(clear_away(request));
    TRY(remove_tree(directory_.status()));
    const Fd status = TRY(open_file(directory_.status(), O_WRONLY | O_APPEND | O_CREAT));
    // The room for the exit code is taken now, so that a full disk cannot make an exit look like a kill.
    if (const auto room = reserve_room(status.get(), 16); !room)
      return room.error().within(directory_.path());
    proto::Life life;
    life.set_number(request.life());
    life.set_boot_id(boot_id());
    Attempt setback =
        request.step() == proto::STEP_LAUNCH ? launch(request, status, life) : restore(request, status, life);
    life.set_ready(true);
    if (const auto saved = setback ? Result<>() : proto::save_message(directory_.life(), life); !saved) {
      setback = saved.error();
    }
    if (setback) (void)clear_away(request);
    return setback;
  }

 private:
  /// Ends whatever a launch or restore that did not complete has left, so that there are never two copies.
  Result<> clear_away(const proto::SupervisorRequest& request) {
    if (const std::string& cgroup = request.confinement().cgroup(); !cgroup.empty())
      return kill_all(Cgroup(cgroup));
    const proto::Life life = directory_.read_life().value_or(proto::Life());
    return kill_all(ProcessTree(life.pid(), life.start_ticks()));
  }

  static Result<> identify(pid_t init, proto::Life& life) {
    life.set_pid(init);
    life.set_start_ticks(TRY(read_process_stat(init)).start_ticks);
    return {};
  }

  void take_log(const JobLog& log, proto::Life& life) const {
    life.set_log_path(log.path);
    // Without this note `gpurota run` shows a little too much, so it is not worth a sync.
    const auto end = proto::end_of_file(log.file.get());
    if (const auto note = open_file(directory_.log_start(), O_WRONLY | O_CREAT | O_EXCL); note && end)
      (void)write_all(note->get(), end->SerializeAsString());
  }

  Attempt launch(const proto::SupervisorRequest& request, const Fd& status, proto::Life& life) {
    const auto log = open_log(request.spec(), request.spec().output(), true);
    if (!log) return Setback(Setback::Kind::kLasting, log.error().message);
    take_log(*log, life);
    return agent::launch(directory_, request, {log->file.get(), status.get()}, [&](pid_t init) -> Result<> {
      TRY(lease_.await());
      TRY(identify(init, life));
      return proto::save_message(directory_.life(), life);
    });
  }

  [[nodiscard]] ckpt::CriuTask criu_task(const proto::SupervisorRequest& request) const {
    return {.command = {request.criu().begin(), request.criu().end()},
            .owner = request.spec().owner(),
            .cgroup = request.confinement().cgroup(),
            .image = directory_.image(request.image()),
            .previous = request.previous_image() == 0 ? "" : directory_.image(request.previous_image()),
            .work = directory_.criu_work(),
            .timeout = Seconds(request.timeout_s()),
            .lock = kSupervisorLock,
            .needs = request.needs(),
            .rewind_files = request.spec().rewind_files()};
  }

  Attempt dump(const proto::SupervisorRequest& request) {
    const ckpt::CriuTask task = criu_task(request);
    if (path_exists(task.image)) return {};
    if (ckpt::is_called_off(task.work)) return ckpt::called_off();
    auto life = directory_.read_life();
    if (!life || !directory_.find_init()) return fail("its processes have ended");
    life->set_dumping(request.image());
    TRY(proto::save_message(directory_.life(), *life));
    return ckpt::dump(task, life->pid(), Cgroup(task.cgroup).pids(), life->log_path());
  }

  Attempt restore(const proto::SupervisorRequest& request, const Fd& status, proto::Life& life) {
    const ckpt::CriuTask task = criu_task(request);
    const auto manifest = ckpt::read_manifest(task.image);
    if (!manifest && ckpt::image::is_damage(manifest.error()))
      return Setback::damaged(manifest.error().message);
    if (!manifest) return Setback(Setback::Kind::kLasting, manifest.error().message);
    const auto log = open_log(request.spec(), manifest->log_path(), false);
    if (!log) return Setback::misfit(log.error().message);
    take_log(*log, life);
    pid_t init = 0;
    if (Attempt setback = ckpt::restore(task, *manifest, {log->file.get(), status.get()}, init))
      return setback;
    TRY(identify(init, life));
    return {};
  }

  const JobDirectory& directory_;
  JobLease lease_;
};

}  // namespace

Attempt carry_out(const JobDirectory& directory, const proto::SupervisorRequest& request) {
  return Requests(directory).carry_out(request);
}

}  // namespace gpurota::agent
