#include "agent/clients/adoption_request.h"

#include <sys/sysmacros.h>

#include <algorithm>
#include <cstring>

#include "base/process.h"
#include "base/ranges.h"
#include "base/text.h"

namespace gpurota::agent {

namespace {

/// Above 0, so that the job is charged, and short, since nobody asked for protection.
constexpr Seconds kDefaultWindow{60};

template <size_t kSize>
Result<std::string_view> text_of(const char (&field)[kSize]) {
  if (::strnlen(field, kSize) == kSize)
    return fail("CUDA_VISIBLE_DEVICES or a GPUROTA_ variable is too long");
  return std::string_view(field);
}

/// As the driver reads the list: numbers count the GPUs that can be opened, a UUID may be cut short, and the
/// first entry that names nothing ends it.
std::vector<std::string> named_gpus(std::string_view list, const std::vector<std::string>& openable) {
  std::vector<std::string> named;
  for (const std::string_view entry : split(list, ", ")) {
    const auto by_uuid = std::find_if(openable.begin(), openable.end(),
                                      [&](const std::string& uuid) { return uuid.starts_with(entry); });
    const size_t index = parse_number<size_t>(entry).value_or(by_uuid - openable.begin());
    if (index >= openable.size() || contains(named, openable[index])) break;
    named.push_back(openable[index]);
  }
  return named;
}

Result<> read_settings(std::string_view text, proto::JobSpec& spec) {
  const auto lines = split(text, "\n");
  const std::vector<std::string> settings(lines.begin(), lines.end());
  const auto count = [&](std::string_view name) -> Result<std::optional<uint32_t>> {
    const auto value = get_variable(settings, name);
    const auto number = value ? parse_number<uint32_t>(*value) : std::nullopt;
    if (value && !number) return fail("{} must be a whole number, not '{}'", name, *value);
    return number;
  };
  spec.set_account(get_variable(settings, "GPUROTA_ACCOUNT").value_or(""));
  if (const auto gpus = TRY(count("GPUROTA_GPUS"))) spec.set_gpus(*gpus);
  if (const auto weight = TRY(count("GPUROTA_WEIGHT"))) spec.set_weight(*weight);
  const auto window =
      parse_duration(get_variable(settings, "GPUROTA_MIN_RUNTIME").value_or(format_duration(kDefaultWindow)));
  if (!window) return window.error().within("GPUROTA_MIN_RUNTIME");
  spec.set_min_runtime_s(window->count());
  const auto memory = parse_size(get_variable(settings, "GPUROTA_GPU_MEMORY").value_or("0"));
  if (!memory) return memory.error().within("GPUROTA_GPU_MEMORY");
  spec.set_gpu_memory_bytes(memory->count);
  spec.set_share_gpu(memory->count > 0);
  return {};
}

}  // namespace

Result<std::optional<proto::JobSpec>> read_adoption_request(const adoption::Request& request,
                                                            const std::vector<HostGpu>& gpus,
                                                            const proto::HostInfo& host) {
  std::vector<std::string> openable;
  for (const HostGpu& gpu : gpus) {
    const unsigned number = gpu.device ? minor(*gpu.device) : 64;
    if (number >= 64 || ((request.denied_devices >> number) & 1) == 0) openable.push_back(gpu.info.uuid());
  }
  proto::JobSpec spec;
  spec.set_host(host.name());
  proto::Adoption& adoption = *spec.mutable_adoption();
  TRY(read_settings(TRY(text_of(request.settings)), spec));
  // Whoever limited it to some GPUs, such as another scheduler, has chosen them for it.
  if (request.has_visible_devices == 0 && openable.size() == gpus.size()) return std::optional(spec);
  const std::vector<std::string> chosen = request.has_visible_devices != 0
                                              ? named_gpus(TRY(text_of(request.visible_devices)), openable)
                                              : openable;
  const size_t ours = std::count_if(host.gpus().begin(), host.gpus().end(),
                                    [&](const proto::Gpu& gpu) { return contains(chosen, gpu.uuid()); });
  if (ours == 0) return std::optional<proto::JobSpec>();
  if (ours < chosen.size()) return fail("CUDA_VISIBLE_DEVICES mixes GPUs that gpurota gives out with others");
  adoption.mutable_gpus()->Assign(chosen.begin(), chosen.end());
  spec.set_gpus(chosen.size());
  return std::optional(spec);
}

}  // namespace gpurota::agent
