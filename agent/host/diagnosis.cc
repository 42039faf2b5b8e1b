#include "agent/host/diagnosis.h"

#include <fcntl.h>
#include <net/if.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <sys/sysmacros.h>

#include <algorithm>

#include "agent/sandbox/device_filter.h"
#include "agent/steps/job_site.h"
#include "agent/steps/steps.h"
#include "agent/watch/cuda_starts.h"
#include "base/files.h"
#include "base/install.h"
#include "base/text.h"

namespace gpurota::agent {

namespace {

constexpr std::string_view kAsRoot = "run the agent as root";

using Finding = Result<std::string>;

bool loopback_is_up() {
  const Fd socket(::socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0));
  ifreq request{.ifr_ifrn = {"lo"}};
  return ::ioctl(socket.get(), SIOCGIFFLAGS, &request) != 0 || (request.ifr_flags & IFF_UP) != 0;
}

/// A job that only sleeps, taken through the same steps as any other.
class TrialJob {
 public:
  TrialJob(const Host& host, const proto::Confinement& confinement)
      : host_(host), directory_(host.config.state_directory + "/trial") {
    *job_.mutable_confinement() = confinement;
    proto::JobSpec& spec = *job_.mutable_assignment()->mutable_spec();
    spec.mutable_owner()->set_uid(::geteuid());
    spec.mutable_owner()->set_gid(::getegid());
    spec.add_argv("sleep");
    spec.add_argv("600");
    spec.add_environment("PATH=/usr/bin:/bin");
    spec.set_directory("/");
    spec.set_output(directory_.path() + "/log");
    clear();
  }
  TrialJob(const TrialJob&) = delete;
  ~TrialJob() { clear(); }

  Result<> launch() {
    TRY(make_directories(directory_.path(), 0700));
    TRY(step(proto::STEP_LAUNCH));
    const auto sleeping = [&] {
      const std::vector<pid_t> pids = site().processes()->pids();
      return std::any_of(pids.begin(), pids.end(),
                         [](pid_t pid) { return read_process_stat(pid).value_or({}).name == "sleep"; });
    };
    wait_until([&] { return sleeping() || site().has_ended(); }, Seconds(30));
    const std::string log = read_file(job_.assignment().spec().output()).value_or("");
    if (!sleeping()) return fail("a trial job did not run: {}", trim(log));
    return {};
  }

  /// A mount that the host drops meanwhile spoils one try, and must not cost the host its ability.
  Result<> store_and_restore() {
    if (try_round_trip()) return {};
    clear();
    job_.clear_dumps();
    job_.clear_image();
    TRY(launch());
    return try_round_trip();
  }

 private:
  Result<> try_round_trip() {
    job_.set_dumps(1);
    job_.set_image(1);
    for (const proto::Step next : {proto::STEP_DUMP, proto::STEP_REAP, proto::STEP_RESTORE}) TRY(step(next));
    if (site().has_ended()) return fail("a trial job did not survive its restore");
    return {};
  }

  [[nodiscard]] JobSite site() const { return {host_, directory_, job_}; }

  Result<> step(proto::Step step) {
    job_.set_step(step);
    job_.set_life(job_.life() + 1);
    const Outcome outcome = run_step(host_, directory_, job_);
    if (!outcome.setback) return {};
    // CRIU's log goes with the trial's directory, so the message must not send anyone there.
    return Error{outcome.setback->message.substr(0, outcome.setback->message.find(" (see "))};
  }

  void clear() const {
    (void)site().clear();
    (void)remove_tree(directory_.path());
  }

  const Host& host_;
  JobDirectory directory_;
  proto::JobRecord job_;
};

class Doctor {
 public:
  explicit Doctor(const Host& host) : host_(host), can_(*diagnosis_.mutable_abilities()) {}

  proto::Diagnosis run() {
    constexpr std::string_view kNoJobs = "no job can run here";
    note("driver", driver(), kNoJobs, "install NVIDIA's driver, and check that nvidia-smi works");
    note("gpus", gpus(), kNoJobs, "check `nvidia-smi -L`, and turn MIG mode off");
    note("persistence", persistence(), "jobs start and resume more slowly", "run nvidia-persistenced");
    note("shim", shim(), "jobs cannot be paused",
         "install gpurota whole, with its state in a path without spaces or colons");
    can_.set_park(note("park", park(),
                       "a preempted job is requeued, and starts again from its own checkpoints",
                       fmt::format("upgrade NVIDIA's driver to {} or later", kParkDriver)));
    can_.set_cgroups(note("cgroups", unless_off("cgroups", &Doctor::cgroups),
                          "jobs are stopped by signals, and cannot be confined or stored",
                          for_root("mount cgroup v2, writable")));
    note("limits", limits(), "a job can use more CPU and host memory than it asked for",
         for_root("boot with systemd.unified_cgroup_hierarchy=1"));
    can_.set_namespaces(note("namespaces", unless_off("namespaces", &Doctor::namespaces),
                             "jobs share the host's pids and /dev/shm, and cannot be stored",
                             for_root("give the agent CAP_SYS_ADMIN")));
    can_.set_device_filter(note(
        "device-filter", unless_off("device-filter", &Doctor::device_filter),
        "only CUDA_VISIBLE_DEVICES keeps a job to its own GPUs",
        for_root("give the agent cgroups, CAP_BPF and CAP_NET_ADMIN, on a kernel with CONFIG_CGROUP_BPF")));
    can_.set_move(note("move", move(), "a suspended job waits for the GPUs that it left",
                       fmt::format("use driver {} or later, with the device filter working", kMoveDriver)));
    can_.set_store(note("store", unless_off("store", &Doctor::store), "a suspended job stays in host memory",
                        for_root("provide that; storing needs cgroups, namespaces, and CRIU 4.1 or later, "
                                 "which scripts/build fetches")));
    note("bpf", unless_off("bpf", &Doctor::bpf),
         "GPU use outside any job is found only by polling, so seconds late or, if it is brief, never",
         for_root("give the agent CAP_BPF and CAP_PERFMON, on Linux 5.8 or later with CONFIG_BPF_EVENTS"));
    return diagnosis_;
  }

 private:
  bool note(const std::string& name, const Finding& finding, std::string_view consequence,
            std::string_view remedy) {
    proto::Check& check = *diagnosis_.add_checks();
    check.set_name(name);
    check.set_ok(bool(finding));
    check.set_detail(finding ? *finding : finding.error().message);
    if (finding) return true;
    check.set_consequence(std::string(consequence));
    check.set_remedy(host_.config.without.contains(name) ? "start the agent without that flag"
                                                         : std::string(remedy));
    return false;
  }

  Finding unless_off(const std::string& name, Finding (Doctor::*check)()) {
    if (host_.config.without.contains(name)) return fail("turned off by --without {}", name);
    if (::geteuid() != 0) return fail("the agent is not root");
    return (this->*check)();
  }

  static std::string_view for_root(std::string_view remedy) { return ::geteuid() == 0 ? remedy : kAsRoot; }

  Finding driver() {
    if (!host_.nvml) return host_.nvml.error();
    return "version " + TRY(host_.nvml->driver_version());
  }

  Finding gpus() {
    if (host_.info.gpus().empty()) return Error{host_.no_gpus};
    const proto::Gpu& first = host_.info.gpus(0);
    return fmt::format("{}, the first a {} with {}", host_.info.gpus_size(), first.model(),
                       format_size({first.memory_bytes()}));
  }

  Finding persistence() {
    if (host_.info.gpus().empty()) return fail("there is no GPU");
    for (const proto::Gpu& gpu : host_.info.gpus()) {
      if (!TRY(host_.nvml->persistence_mode(gpu.uuid()))) return fail("it is off for GPU {}", gpu.index());
    }
    return std::string("it is on");
  }

  Finding shim() {
    const std::string path = installed_path("lib/libgpurota.so");
    TRY(open_file(path, O_RDONLY));
    if (::geteuid() != 0 && host_.config.state_directory.find_first_of(" :") != std::string::npos) {
      return fail("LD_PRELOAD cannot name a file in {}", host_.config.state_directory);
    }
    return path;
  }

  Finding park() {
    if (!host_.nvml) return fail("there is no driver");
    if (host_.driver_major() < kParkDriver)
      return fail("driver {} has no checkpoint calls", host_.info.driver_version());
    TRY(host_.mover.probe());
    if (host_.driver_major() < kMoveDriver && host_.gpus.size() > 1) {
      return fmt::format(
          "before driver {}, only for a job on all of the GPUs, or with --without device-filter",
          kMoveDriver);
    }
    return std::string("the driver has the checkpoint calls");
  }

  Finding move() {
    if (!can_.park()) return fail("it needs parking");
    if (host_.driver_major() < kMoveDriver)
      return fail("driver {} restores only onto the same GPUs", host_.info.driver_version());
    if (!can_.device_filter()) return fail("it needs the device filter");
    return std::string(host_.moves.proven()
                           ? "a job has moved on this driver"
                           : "no job has moved on this driver yet, so the first is stored beforehand");
  }

  Finding cgroups() {
    const Cgroup own = TRY(host_.find_cgroup());
    if (host_.config.parent_cgroup != "/") TRY(TRY(host_.parent_cgroup()).take_over());
    TRY(own.create());
    TRY(replace_file(host_.config.state_directory + "/cgroup", own.path() + "\n", 0644));
    const Cgroup supervisors = own.child("supervisors");
    TRY(supervisors.create());
    const Cgroup trial = own.child("trial-freezer");
    TRY(trial.create());
    const Result<> frozen = trial.freeze();
    TRY(trial.remove());
    TRY(frozen);
    return own.path();
  }

  Finding limits() {
    if (!can_.cgroups()) return fail("they need cgroups");
    const Cgroup own = TRY(host_.find_cgroup());
    if (!own.delegate("memory")) return fail("cgroup v2 lacks the memory controller");
    // systemd turns that one on only once some unit asks for it.
    if (!own.delegate("cpu"))
      return std::string("memory is limited; for CPU weights too, give any systemd unit a CPUWeight");
    return std::string("the memory and CPU controllers are on");
  }

  Finding namespaces() {
    proto::Abilities hoped = can_;
    hoped.set_namespaces(true);
    trial_.emplace(host_, host_.confinement_for(hoped, "trial"));
    TRY(trial_->launch());
    return std::string("a trial job ran in PID, mount and IPC namespaces of its own");
  }

  /// Lets /dev/null stand for a job's GPU and /dev/zero for its neighbour, which leaves real GPUs alone.
  Finding device_filter() {
    if (!can_.cgroups()) return fail("it needs cgroups");
    for (const HostGpu& gpu : host_.gpus) {
      if (!gpu.device)
        return fail("GPU {} has no device file in {}", gpu.info.index(), host_.config.device_directory);
    }
    const Cgroup trial = TRY(host_.find_cgroup()).child("trial-filter");
    const auto attempt = [&]() -> Result<> {
      TRY(trial.create());
      TRY(filter_devices(trial, {makedev(1, 3), makedev(1, 5)}, {makedev(1, 3)}));
      const auto denies = [join = trial.joiner()] {
        return join() && ::open("/dev/null", O_RDONLY) >= 0 && ::open("/dev/zero", O_RDONLY) < 0 &&
               errno == EPERM;
      };
      if (!run_program({.argv = {installed_path("bin/gpurota-init")}, .prepare = denies}, Seconds(30))) {
        return fail("the kernel took the filter and does not enforce it");
      }
      return {};
    };
    const Result<> worked = attempt();
    TRY(trial.remove());
    TRY(worked);
    return std::string("a trial filter denied one device and allowed another");
  }

  Finding store() {
    if (!can_.cgroups() || !can_.namespaces()) return fail("it needs cgroups and namespaces");
    if (!host_.criu) return host_.criu.error();
    // CRIU carries a job's tmpfs with these.
    for (const char* program : {"tar", "gzip"}) {
      if (!find_program(program, ckpt::kSystemPath))
        return fail("CRIU needs {}, which is not installed", program);
    }
    if (!loopback_is_up()) return fail("CRIU needs the loopback interface; `ip link set lo up` brings it up");
    TRY(trial_->store_and_restore());
    return fmt::format("CRIU {} dumped and restored a trial job", host_.criu->version);
  }

  Finding bpf() {
    TRY(try_cuda_starts());
    return std::string("a BPF program reported a trial start of CUDA");
  }

  const Host& host_;
  proto::Diagnosis diagnosis_;
  proto::Abilities& can_;
  std::optional<TrialJob> trial_;
};

}  // namespace

proto::Diagnosis diagnose(const Host& host) { return Doctor(host).run(); }

}  // namespace gpurota::agent
