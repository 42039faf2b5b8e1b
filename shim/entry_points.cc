#include "shim/entry_points.h"

namespace gpurota::shim {
namespace {

struct Row {
  std::string_view name;
  Kind kind;
};

#define GPUROTA_ROW(name, kind, forms) {#name, Kind::kind},
constexpr Row kRows[] = {GPUROTA_ENTRY_POINTS(GPUROTA_ROW)};
#undef GPUROTA_ROW

bool contains(std::string_view text, std::string_view part) { return text.find(part) != text.npos; }

/// Follows NVIDIA's habits of naming. To gate a harmless function by mistake only makes it wait.
Kind guess_kind(std::string_view base) {
  if (base.starts_with("cuStreamBeginCapture")) return Kind::kBeginCapture;
  if (base.starts_with("cuStreamEndCapture")) return Kind::kEndCapture;
  const bool submits = contains(base, "Launch") || contains(base, "Prefetch") || base.ends_with("Async") ||
                       base.starts_with("cuMemcpy") || base.starts_with("cuMemset") ||
                       base.starts_with("cuStreamWrite") || base.starts_with("cuStreamWaitValue") ||
                       base.starts_with("cuStreamBatch");
  return submits ? Kind::kUnknown : Kind::kNone;
}

}  // namespace

Kind kind_of(std::string_view name) {
  // The driver's names go on with a capital. Those of cudart, cuDNN and cuBLAS do not.
  if (name.size() < 3 || !name.starts_with("cu") || name[2] < 'A' || name[2] > 'Z') return Kind::kNone;
  if (const size_t suffix = name.find('_'); suffix != name.npos) name.remove_suffix(name.size() - suffix);
  for (const Row& row : kRows) {
    if (row.name == name) return row.kind;
  }
  return guess_kind(name);
}

}  // namespace gpurota::shim
