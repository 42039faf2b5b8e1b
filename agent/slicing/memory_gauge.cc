#include "agent/slicing/memory_gauge.h"

#include "base/log.h"
#include "base/nvidia/cuda_driver.h"
#include "ckpt/procfs.h"

namespace gpurota::agent {
namespace {

/// More than a job's processes ask at once, and few enough that a page full of questions costs little.
constexpr size_t kMostAnswers = 16;
constexpr Seconds kLookAgain{5};

}  // namespace

Bytes MemoryGauge::measure(const Gate& gate, const std::string& gpu, pid_t pid_in_job) {
  std::call_once(loading_, [&] {
    auto loaded = Nvml::load();
    if (!loaded) return log::warn("jobs must guess what their contexts take: {}", loaded.error().message);
    nvml_ = *std::move(loaded);
  });
  if (!nvml_) return {};
  for (const Nvml::ComputeProcess& process : nvml_->compute_processes(gpu).value_or({})) {
    // Every job has a pid 2, and the page tells them apart.
    const std::vector<pid_t> pids = ckpt::nested_pids(process.pid);
    if (!pids.empty() && pids.back() == pid_in_job && gate.is_mapped_by(process.pid)) return process.used;
  }
  return {};
}

void MemoryGauge::answer_and_wait(const Gate& gate, const std::vector<std::string>& gpus) {
  uint32_t count = 0;
  const std::vector<Gate::Question> questions = gate.questions(count);
  for (size_t index = 0; index < std::min(questions.size(), kMostAnswers); ++index) {
    Bytes measured;
    for (const std::string& gpu : gpus) {
      const auto uuid = parse_uuid(gpu);
      if (uuid && control::gpu_key(uuid->bytes) == questions[index].gpu_key)
        measured = measure(gate, gpu, questions[index].pid);
    }
    gate.answer(questions[index], measured);
  }
  if (questions.size() <= kMostAnswers) gate.await_question(count, kLookAgain);
}

}  // namespace gpurota::agent
