#include "agent/sandbox/kit_folder.h"

#include <fcntl.h>

#include "base/files.h"
#include "ckpt/files/safe_paths.h"
#include "ckpt/procfs.h"

namespace gpurota::agent {

Result<KitFolder> KitFolder::open(const JobDirectory& directory, const proto::Confinement& confinement) {
  constexpr int kFlags = O_PATH | O_DIRECTORY;
  const std::string kit = directory.kit(confinement);
  if (!confinement.namespaces()) return KitFolder(TRY(open_file(kit, kFlags)));
  const auto init = directory.find_init();
  auto folder = init ? ckpt::open_without_links(ckpt::proc_path(init->pid(), "root"), kit, kFlags) : Error();
  // Had the init ended first, its pid might have led into some other process's files.
  if (!init || init->ended()) return fail("its processes have ended");
  return KitFolder(TRY(std::move(folder)));
}

std::string KitFolder::path(std::string_view name) const {
  return fmt::format("/proc/self/fd/{}{}", fd_.get(), name);
}

}  // namespace gpurota::agent
