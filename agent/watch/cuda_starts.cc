#include "agent/watch/cuda_starts.h"

#include <bpf/libbpf.h>
#include <pthread.h>

#include <array>
#include <cstdio>
#include <thread>

#include "agent/watch/cuda_starts_object.h"
#include "base/log.h"
#include "base/text.h"

namespace gpurota::agent {

namespace {

/// A process that renames itself without end must not keep `take` from returning.
constexpr size_t kMostAtOnce = 4096;

int log_from_libbpf(libbpf_print_level level, const char* format, va_list arguments) {
  if (level == LIBBPF_DEBUG) return 0;
  std::array<char, 1024> line{};
  std::vsnprintf(line.data(), line.size(), format, arguments);
  log::debug("{}", trim(line.data()));
  return 0;
}

int collect(void* list, void* record, size_t /*size*/) {
  auto& pids = *static_cast<std::vector<pid_t>*>(list);
  pids.push_back(*static_cast<const pid_t*>(record));
  return pids.size() < kMostAtOnce ? 0 : -EAGAIN;
}

}  // namespace

struct CudaStarts::Parts {
  bpf_object* object = nullptr;
  bpf_link* link = nullptr;
  ring_buffer* ring = nullptr;
  std::vector<pid_t> pids;

  ~Parts() {
    ::ring_buffer__free(ring);
    ::bpf_link__destroy(link);
    ::bpf_object__close(object);
  }
};

Result<CudaStarts> CudaStarts::attach() {
  ::libbpf_set_print(log_from_libbpf);
  auto parts = std::make_shared<Parts>();
  parts->object = ::bpf_object__open_mem(kCudaStartsObject, sizeof kCudaStartsObject, nullptr);
  if (parts->object == nullptr || ::bpf_object__load(parts->object) != 0) {
    return fail_errno("cannot load the BPF program that watches for CUDA");
  }
  parts->link = ::bpf_program__attach(::bpf_object__next_program(parts->object, nullptr));
  if (parts->link == nullptr) return fail_errno("cannot attach a BPF program to the tracepoint task_rename");
  const int map = ::bpf_object__find_map_fd_by_name(parts->object, "starts");
  parts->ring = ::ring_buffer__new(map, collect, &parts->pids, nullptr);
  if (parts->ring == nullptr) return fail_errno("cannot map a BPF ring buffer");
  return CudaStarts(std::move(parts));
}

int CudaStarts::fd() const { return ::ring_buffer__epoll_fd(parts_->ring); }

std::vector<pid_t> CudaStarts::take() {
  ::ring_buffer__consume(parts_->ring);
  return std::exchange(parts_->pids, {});
}

Result<> try_cuda_starts() {
  CudaStarts starts = TRY(CudaStarts::attach());
  std::thread([] { ::pthread_setname_np(::pthread_self(), "cuda-trial"); }).join();
  if (starts.take().empty()) return fail("the kernel took the BPF program and does not run it");
  return {};
}

}  // namespace gpurota::agent
