#include "ckpt/files/mounts.h"

#include <fcntl.h>
#include <mntent.h>
#include <sched.h>
#include <sys/mount.h>
#include <sys/wait.h>

#include <algorithm>
#include <array>
#include <memory>
#include <vector>

#include "base/files.h"
#include "base/text.h"
#include "ckpt/files/safe_paths.h"
#include "ckpt/procfs.h"

namespace gpurota::ckpt {

namespace {

struct Mount {
  std::string path;
  std::string type;
  /// A FUSE mount that some user made.
  bool by_user = false;
};

/// In the order in which they were mounted.
std::vector<Mount> mounts_of(pid_t pid) {
  const std::unique_ptr<FILE, int (*)(FILE*)> table(::setmntent(proc_path(pid, "mounts").c_str(), "re"),
                                                    ::endmntent);
  std::vector<Mount> mounts;
  mntent entry{};
  std::array<char, 32768> text{};
  while (table && ::getmntent_r(table.get(), &entry, text.data(), text.size()) != nullptr) {
    const bool by_user =
        ::hasmntopt(&entry, "user_id") != nullptr && ::hasmntopt(&entry, "user_id=0") == nullptr;
    mounts.push_back({entry.mnt_dir, entry.mnt_type, by_user});
  }
  return mounts;
}

/// Those of logins, services, snaps and other people's containers.
bool comes_and_goes(const Mount& mount) {
  constexpr std::array kPlaces{"/run/user",
                               "/run/credentials",
                               "/run/netns",
                               "/run/snapd",
                               "/run/docker",
                               "/run/containerd",
                               "/var/lib/docker",
                               "/var/lib/containerd",
                               "/var/lib/kubelet",
                               "/var/lib/containers",
                               "/snap"};
  return mount.by_user || mount.type == "nsfs" ||
         std::any_of(kPlaces.begin(), kPlaces.end(),
                     [&](const char* place) { return is_below(mount.path, place); });
}

bool is_the_jobs_own(const Mount& mount) {
  return is_below(mount.path, kJobTmpfs) || is_below(mount.path, "/proc");
}

/// One that the job is using is busy, and stays. A link put on the way must not lead to another.
void try_to_unmount(const Mount& mount) {
  const auto directory = open_without_links("/", parent_of(mount.path), O_PATH | O_DIRECTORY);
  if (directory && ::fchdir(directory->get()) == 0)
    ::umount2(std::string(base_name(mount.path)).c_str(), UMOUNT_NOFOLLOW);
}

}  // namespace

Result<> settle_mounts(pid_t init, proto::ImageManifest& manifest) {
  const std::vector<Mount> hosts = mounts_of(::getpid());
  const auto is_gone = [&](const Mount& mount) {
    return std::none_of(hosts.begin(), hosts.end(),
                        [&](const Mount& other) { return other.path == mount.path; });
  };
  std::vector<Mount> unwanted = mounts_of(init);
  std::erase_if(unwanted,
                [&](const Mount& m) { return is_the_jobs_own(m) || !(comes_and_goes(m) || is_gone(m)); });
  if (!unwanted.empty()) {
    const Fd space = TRY(open_file(proc_path(init, "ns/mnt"), O_RDONLY));
    const pid_t child = ::fork();
    if (child == 0) {
      if (::setns(space.get(), CLONE_NEWNS) != 0) ::_exit(1);
      std::for_each(unwanted.rbegin(), unwanted.rend(), try_to_unmount);
      ::_exit(0);
    }
    if (child < 0 || ::waitpid(child, nullptr, 0) < 0) return fail_errno("cannot enter its mount namespace");
  }
  for (const Mount& mount : mounts_of(init)) {
    if (is_the_jobs_own(mount)) continue;
    if (is_gone(mount)) return fail("it uses {}, which its host has unmounted", mount.path);
    if (mount.by_user) return fail("it uses {}, which a user mounted and root cannot rely on", mount.path);
    manifest.add_mounts(mount.path);
  }
  return {};
}

Result<> check_mounts(const proto::ImageManifest& manifest) {
  for (const std::string& path : manifest.mounts()) {
    // As a directory first, which also wakes an automounter.
    if (open_without_links("/", path, O_PATH | O_DIRECTORY)) continue;
    if (const auto file = open_without_links("/", path, O_PATH); !file) {
      return fail("it had a mount at {}; mount that again, or put an empty directory there", path);
    }
  }
  return {};
}

}  // namespace gpurota::ckpt
