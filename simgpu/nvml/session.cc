#include "simgpu/nvml/session.h"

#include <fcntl.h>

#include <algorithm>
#include <cstddef>

#include "simgpu/nvml_hold.h"

namespace gpurota::simgpu {
namespace {

struct Library {
  std::mutex mutex;
  int initialisations = 0;
  std::shared_ptr<const Session> session;
};

Library& library() {
  static auto* const instance = new Library;
  return *instance;
}

}  // namespace

GpuHealth Session::health(unsigned gpu) const {
  const Fd file(::open((directory + kControlFile).c_str(), O_RDONLY | O_CLOEXEC));
  const auto place = static_cast<off_t>(offsetof(ControlFile, health) + gpu * sizeof(GpuHealth));
  GpuHealth health;
  return ::pread(file.get(), &health, sizeof health, place) == sizeof health ? health : GpuHealth{};
}

bool Session::any_lost(GpuSet among) const {
  return std::any_of(visible.begin(), visible.end(),
                     [&](unsigned gpu) { return (among & only(gpu)) != 0 && health(gpu).lost; });
}

std::shared_ptr<const Session> current_session() {
  const std::lock_guard lock(library().mutex);
  return library().session;
}

nvmlReturn_t nvmlInit_v2() {
  const std::lock_guard lock(library().mutex);
  if (library().initialisations == 0) {
    Session session{.directory = device_directory()};
    const auto host = Link::open(session.directory) ? read_host(session.directory) : std::nullopt;
    if (!host) return NVML_ERROR_DRIVER_NOT_LOADED;
    session.host = *host;
    session.visible = allowed_gpus(session.directory, *host);
    session.hold = take_nvml_hold(session.directory, session.visible);
    library().session = std::make_shared<Session>(std::move(session));
  }
  ++library().initialisations;
  return NVML_SUCCESS;
}

nvmlReturn_t nvmlInitWithFlags(unsigned /*flags*/) { return nvmlInit_v2(); }

nvmlReturn_t nvmlShutdown() {
  const std::lock_guard lock(library().mutex);
  if (library().initialisations == 0) return NVML_ERROR_UNINITIALIZED;
  if (--library().initialisations == 0) library().session.reset();
  return NVML_SUCCESS;
}

const char* nvmlErrorString(nvmlReturn_t code) {
  switch (code) {
#define NAME(name, value) \
  case name:              \
    return #name;
    GPUROTA_nvmlReturn_t_VALUES(NAME)
  }
  return "Unknown Error";
}

}  // namespace gpurota::simgpu
