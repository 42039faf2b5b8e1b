#include "ckpt/criu_preload.h"

#include <fcntl.h>

#include <algorithm>
#include <string>

#include "base/files.h"
#include "base/install.h"
#include "ckpt/preload/contract.h"

namespace gpurota::ckpt {

Result<Fd> preload_into_criu(const proto::User& owner, bool borrow_ids, SpawnOptions& options) {
  // By its descriptor, since LD_PRELOAD cannot name a path with a space or a colon.
  Fd library = TRY(open_file(installed_path(kPreloadLibrary), O_RDONLY));
  int slot = STDERR_FILENO + 1;
  for (const auto& [taken, source] : options.descriptors) slot = std::max(slot, taken + 1);
  options.descriptors.emplace_back(slot, library.get());
  std::string ids = fmt::format("{} {}", owner.uid(), owner.gid());
  for (const uint32_t group : owner.groups()) ids += fmt::format(" {}", group);
  if (!options.environment) options.environment.emplace();
  set_variable(*options.environment, "LD_PRELOAD", descriptor_path(slot));
  set_variable(*options.environment, kOwnerVariable, ids);
  if (borrow_ids) set_variable(*options.environment, kBorrowVariable, "1");
  return library;
}

}  // namespace gpurota::ckpt
