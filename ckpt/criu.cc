#include "ckpt/criu.h"

#include <fcntl.h>
#include <sched.h>
#include <sys/mount.h>
#include <sys/resource.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>

#include "base/files.h"
#include "base/install.h"
#include "base/process.h"
#include "base/text.h"
#include "ckpt/as_user.h"
#include "ckpt/criu_preload.h"
#include "ckpt/criu_run.h"
#include "ckpt/dependencies.h"
#include "ckpt/files/held_files.h"
#include "ckpt/image/format.h"
#include "ckpt/image/image.h"
#include "ckpt/image_audit.h"
#include "ckpt/image_estimate.h"
#include "ckpt/procfs.h"
#include "ckpt/sockets/connections.h"
#include "proto/framing.h"

namespace gpurota::ckpt {

namespace {

constexpr std::pair kOldestVersion{4, 1};
constexpr const char* kHookVariable = "GPUROTA_RESTORE_WORK";
constexpr int kLogSlot = 3;
constexpr int kStatusSlot = 4;
constexpr int kLockSlot = 5;

std::vector<std::string> criu_command(const std::string& program) {
  const std::string home = parent_of(program);
  if (!path_exists(home + "/ld.so") || !path_exists(home + "/lib")) return {program};
  return {home + "/ld.so", "--library-path", home + "/lib", program};
}

std::vector<std::string> criu_environment() { return {fmt::format("PATH={}", kSystemPath)}; }

SpawnOptions common_options(const CriuTask& task, const std::string& verb) {
  SpawnOptions options{
      .argv = task.command, .environment = criu_environment(), .descriptors = {{kLockSlot, task.lock}}};
  // --libdir names a directory with no plugins in it.
  options.argv.insert(options.argv.end(),
                      {verb, "--no-default-config", "--libdir", task.work, "-v2", "--manage-cgroups=ignore",
                       "--ext-mount-map", "auto", "--file-locks", "--tcp-close", "--skip-in-flight"});
  return options;
}

Result<std::string> external_key(pid_t init, int descriptor) {
  struct stat status {};
  const auto mount = descriptor_field(init, descriptor, "mnt_id");
  if (!mount || ::stat(descriptor_link(init, descriptor).c_str(), &status) != 0) {
    return fail("the job's init has ended");
  }
  return fmt::format("file[{:x}:{:x}]", parse_number<unsigned>(*mount).value_or(0), status.st_ino);
}

bool detach_mounts() {
  return ::unshare(CLONE_NEWNS) == 0 && ::mount(nullptr, "/", nullptr, MS_REC | MS_PRIVATE, nullptr) == 0;
}

/// Reading another user's limits takes CAP_SYS_RESOURCE, which root often lacks in a container, or else that
/// user's real ids. CRIU stays root by its effective ids. Its survey of the kernel does not work with mixed
/// ids, so that is done first, and kept where CRIU looks for it: in a tmpfs at /run.
std::function<bool()> borrow_ids_if_needed(const CriuTask& task, pid_t init) {
  rlimit limit{};
  if (::prlimit(init, RLIMIT_NOFILE, nullptr, &limit) == 0) return nullptr;
  SpawnOptions survey{.argv = task.command, .environment = criu_environment()};
  survey.argv.insert(survey.argv.end(), {"check", "--no-default-config", "--feature", "mnt_id"});
  return [&task, survey] {
    if (!task.image.starts_with("/run/") && detach_mounts())
      ::mount("gpurota", "/run", "tmpfs", 0, "mode=700");
    return static_cast<bool>(run_program(survey, task.timeout));
  };
}

Result<> publish(const CriuTask& task, const std::string& draft, const proto::ImageManifest& manifest) {
  const std::string& image = task.image;
  if (task.owner.uid() != 0) TRY(audit_image(draft, manifest));
  if (::rename(draft.c_str(), image.c_str()) != 0) return fail_errno("cannot create {}", image);
  Result<> durable = sync_path(parent_of(image));
  if (!durable) (void)::rename(image.c_str(), draft.c_str());
  return durable;
}

Result<> check_restored_job(const std::string& work) {
  const char* init = std::getenv("CRTOOLS_INIT_PID");
  if (init == nullptr) return fail("CRIU did not say what it restored");
  const std::string image = TRY(confirm_image());
  const std::string owner_bytes = TRY(read_file(work + "/owner"));
  const proto::User owner = TRY(proto::parse_message<proto::User>(owner_bytes));
  const proto::ImageManifest manifest = TRY(read_manifest(image));
  const pid_t pid = parse_number<pid_t>(init).value_or(0);
  TRY(verify_restored_files(manifest, owner, pid));
  return rejoin_connections(manifest.dependencies(), pid);
}

}  // namespace

Result<Criu> find_criu(const std::string& preferred) {
  auto program = find_program(preferred.empty() ? installed_path("lib/criu/criu") : preferred, kSystemPath);
  if (!program && !preferred.empty()) return fail("there is no program {}", preferred);
  if (!program) program = find_program("criu", kSystemPath);
  if (!program) return fail("CRIU is not installed");
  Criu criu{.command = criu_command(TRY(absolute_path(*program)))};
  SpawnOptions ask{.argv = criu.command, .environment = std::vector<std::string>()};
  ask.argv.emplace_back("--version");
  const ProgramOutput output = TRY(run_program(ask, Seconds(30)));
  const auto words = split(output.text, " \n");
  if (words.size() < 2 || words[0] != "Version:")
    return fail("{} does not run: {}", *program, trim(output.text));
  criu.version = words[1];
  const auto parts = split(criu.version, ".-");
  const auto part = [&](size_t i) { return i < parts.size() ? parse_number<int>(parts[i]).value_or(0) : 0; };
  if (std::pair(part(0), part(1)) < kOldestVersion)
    return fail("{} is only version {}", *program, criu.version);
  return criu;
}

Attempt dump(const CriuTask& task, pid_t init, const std::vector<pid_t>& pids, const std::string& log_path) {
  proto::ImageManifest manifest;
  manifest.set_log_path(log_path);
  manifest.set_log_key(TRY(external_key(init, kLogDescriptor)));
  manifest.set_status_key(TRY(external_key(init, kStatusDescriptor)));
  *manifest.mutable_needs() = task.needs;
  if (Attempt setback = record_dependencies(task.owner, init, pids, manifest)) return setback;

  SpawnOptions options = common_options(task, "dump");
  options.argv.insert(
      options.argv.end(),
      {"--tree", std::to_string(init), "--leave-running", "--freeze-cgroup", task.cgroup, "--link-remap",
       "--ghost-limit", "1G", "--external", manifest.log_key(), "--external", manifest.status_key()});
  // CRIU packs each tmpfs with tar and gzip, which at its default level is the slowest part of a small store.
  set_variable(*options.environment, "GZIP", "-1");
  options.prepare = borrow_ids_if_needed(task, init);
  const Fd library = TRY(preload_into_criu(task.owner, options.prepare != nullptr, options));
  const std::string draft = task.image + ".draft";
  Attempt setback = run_dump({std::move(options), task.work, task.timeout, {.pids = pids}},
                             {draft, task.previous, manifest.SerializeAsString(), image_estimate(pids)});
  // The image may lack a process that its manifest has, and could then never be restored.
  if (!setback && !std::ranges::all_of(pids, is_alive))
    setback = Setback(Setback::Kind::kPassing, "one of its processes died during the dump");
  if (!setback) {
    if (const auto published = publish(task, draft, manifest); !published) setback = published.error();
  }
  (void)remove_tree(draft);
  return setback;
}

Bytes image_size(const std::string& image) { return image::sizes(image).value_or({}).job; }

Result<proto::ImageManifest> read_manifest(const std::string& image) {
  auto manifest = proto::parse_message<proto::ImageManifest>(TRY(image::read_catalog(image)).manifest());
  if (!manifest) return image::damage(image, manifest.error().message);
  return manifest;
}

Attempt restore(const CriuTask& task, const proto::ImageManifest& manifest, RestoreHandover handover,
                pid_t& init) {
  if (Attempt setback = meet_dependencies(manifest, task.owner, task.rewind_files, handover.log))
    return setback;
  const std::string root = task.work + "/root";
  const std::string pid_file = task.work + "/pid";
  const std::string objection = task.work + "/objection";
  TRY(make_directories(root, 0700));
  TRY(remove_tree(pid_file));
  TRY(remove_tree(objection));
  TRY(replace_file(task.work + "/owner", task.owner.SerializeAsString()));

  SpawnOptions options = common_options(task, "restore");
  options.argv.insert(options.argv.end(),
                      {"--restore-detached", "--root", root, "--pidfile", pid_file, "--action-script",
                       installed_path("bin/gpurota-supervisor"), "--inherit-fd",
                       fmt::format("fd[{}]:{}", kLogSlot, manifest.log_key()), "--inherit-fd",
                       fmt::format("fd[{}]:{}", kStatusSlot, manifest.status_key())});
  options.descriptors.insert(options.descriptors.end(),
                             {{kLogSlot, handover.log}, {kStatusSlot, handover.status}});
  set_variable(*options.environment, kHookVariable, task.work);
  const Fd library = TRY(preload_into_criu(task.owner, false, options));
  // The job inherits CRIU's cgroup, and with it the device filter. CRIU wants its root to be a mount of its
  // own, which is made in a namespace that ends with CRIU.
  const std::string join = task.cgroup + "/cgroup.procs";
  options.prepare = [&] {
    leave_session_keyring();
    const Fd file(::open(join.c_str(), O_WRONLY | O_CLOEXEC));
    return ::write(file.get(), "0", 1) == 1 && detach_mounts() &&
           ::mount("/", root.c_str(), nullptr, MS_BIND, nullptr) == 0;
  };
  if (Attempt setback =
          run_restore({std::move(options), task.work, task.timeout, {.cgroup = task.cgroup}}, task.image)) {
    if (!setback->image_damaged) setback->message = read_file(objection).value_or(setback->message);
    if (setback->message == kDiedInRestore) setback->kind = Setback::Kind::kPassing;
    return setback;
  }
  const std::string pid = TRY(read_file(pid_file));
  init = parse_number<pid_t>(trim(pid)).value_or(0);
  return {};
}

bool is_restore_hook() { return std::getenv(kHookVariable) != nullptr; }

int run_restore_hook(const std::function<Result<>(const std::string&)>& may_run) {
  const char* work = std::getenv(kHookVariable);
  const char* stage = std::getenv("CRTOOLS_SCRIPT_ACTION");
  if (work == nullptr || stage == nullptr) return 1;
  if (std::string_view(stage) != "post-restore") return 0;
  auto checked = check_restored_job(work);
  if (checked) checked = may_run(work);
  if (!checked) (void)replace_file(std::string(work) + "/objection", checked.error().message);
  return checked ? 0 : 1;
}

}  // namespace gpurota::ckpt
