#include "shim/settings.h"

#include <climits>
#include <cstdio>
#include <cstdlib>
#include <cstring>

#include "proto/control_page.h"

namespace gpurota::shim {
namespace {

// Copies, because programs clear their environment and write titles over it.
bool settings_read = false;
char page_path[PATH_MAX];
char devices[PATH_MAX];

void copy_variable(const char* name, char (&copy)[PATH_MAX]) {
  if (const char* value = getenv(name)) memcpy(copy, value, strnlen(value, PATH_MAX - 1));
}

/// Another library's constructor may use CUDA before this one has run, so the accessors call it too.
[[gnu::constructor]] void read_settings() {
  if (settings_read || environ == nullptr) return;
  copy_variable(control::kPathVariable, page_path);
  copy_variable("GPUROTA_DEVICE_DIR", devices);
  settings_read = true;
}

}  // namespace

const char* control_page_path() {
  read_settings();
  return page_path[0] != '\0' ? page_path : nullptr;
}

const char* device_directory() {
  read_settings();
  return devices[0] != '\0' ? devices : "/dev";
}

void warn(const char* what, const char* why) { dprintf(STDERR_FILENO, "gpurota: %s: %s\n", what, why); }

}  // namespace gpurota::shim
