#include "agent/host/move_history.h"

#include "base/files.h"
#include "base/log.h"

namespace gpurota::agent {

MoveHistory::MoveHistory(std::string path, std::string driver_version)
    : path_(std::move(path)), driver_version_(std::move(driver_version)) {
  const std::string line = read_file(path_).value_or("");
  for (const ckpt::PairForm form : {ckpt::PairForm::kVisible, ckpt::PairForm::kPermutation}) {
    if (line == line_for(form)) proven_ = form;
  }
}

std::optional<ckpt::PairForm> MoveHistory::proven() const {
  const std::lock_guard lock(mutex_);
  return proven_;
}

void MoveHistory::prove(ckpt::PairForm form) {
  const std::lock_guard lock(mutex_);
  if (std::exchange(proven_, form) == form) return;
  // Forgetting costs one needless dump after a restart.
  if (const auto saved = replace_file(path_, line_for(form), 0644); !saved)
    log::warn("{}", saved.error().message);
}

std::string MoveHistory::line_for(ckpt::PairForm form) const {
  return driver_version_ + (form == ckpt::PairForm::kVisible ? " visible\n" : " permutation\n");
}

}  // namespace gpurota::agent
