// Behind the other NVML headers: the one initialisation that a process has, and the way into it.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

#include "base/nvidia/nvml_abi.h"
#include "base/nvidia/nvml_topology_abi.h"
#include "base/result.h"

namespace gpurota::nvml {

template <class Function>
struct Entry {
  const char* symbol;
  Function* function = nullptr;
};

struct Api {
#define GPUROTA_ENTRY(symbol, ...) Entry<symbol##_fn> symbol{#symbol};
  GPUROTA_NVML_FUNCTIONS(GPUROTA_ENTRY)
  GPUROTA_NVML_TOPOLOGY_FUNCTIONS(GPUROTA_ENTRY)
  GPUROTA_ENTRY(nvmlErrorString)
#undef GPUROTA_ENTRY

  /// A function that the driver lacks is not supported.
  template <class Function, class... Args>
  nvmlReturn_t raw(const Entry<Function>& entry, Args... args) const {
    return entry.function != nullptr ? entry.function(args...) : NVML_ERROR_NOT_SUPPORTED;
  }

  Result<> check(nvmlReturn_t code, std::string_view symbol) const;

  template <class Function, class... Args>
  Result<> call(const Entry<Function>& entry, Args... args) const {
    return check(raw(entry, args...), entry.symbol);
  }

  /// For a function whose last parameters are a buffer and its size.
  template <class Function, class... Args>
  Result<std::string> text(const Entry<Function>& entry, Args... args) const {
    char buffer[kTextSize + 1] = {};
    TRY(call(entry, args..., buffer, kTextSize));
    return std::string(buffer);
  }

  /// A failure is this GPU's own, and not a neighbour's.
  nvmlReturn_t find(const std::string& uuid, nvmlDevice_t& handle) const;
  [[nodiscard]] Result<nvmlDevice_t> device(const std::string& uuid) const;
};

/// Opens and initialises the library for one more user. The last to leave shuts it down.
Result<> add_user();
void remove_user();

/// Does `work` under the rules of nvml_access.h. If this fails, `work` may still be running.
Result<> enter(std::function<void(const Api&)> work);

/// `question` returns a Result, and must own all that it uses.
template <class Question>
auto ask(Question question) -> std::invoke_result_t<Question, const Api&> {
  const auto answer = std::make_shared<std::optional<std::invoke_result_t<Question, const Api&>>>();
  TRY(enter([answer, question = std::move(question)](const Api& api) { *answer = question(api); }));
  return **std::move(answer);
}

/// An event set, which turns null when the process lets go of NVML. Use it only inside `enter`.
using EventSet = std::shared_ptr<nvmlEventSet_t>;
Result<EventSet> create_event_set(const Api& api);
void free_event_set(const Api& api, const EventSet& set);

}  // namespace gpurota::nvml
