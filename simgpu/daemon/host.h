// What a host's GPUs have in common across processes: memory, injected faults and the record.
#pragma once

#include <sys/types.h>

#include <condition_variable>
#include <map>
#include <mutex>
#include <optional>
#include <utility>
#include <vector>

#include "base/fd.h"
#include "simgpu/daemon/activity.h"
#include "simgpu/daemon/record.h"
#include "simgpu/health.h"

namespace gpurota::simgpu {

class Host {
 public:
  /// `control` is nvidiactl, mapped for good, and `users` is kNvmlFile.
  Host(ControlFile& control, Fd users, Record record)
      : info_(control.host), health_(control.health), users_(std::move(users)), record_(std::move(record)) {}

  /// Answers one connection until it ends, then frees what it held. Each connection has its own thread.
  void serve(const Fd& socket);

 private:
  struct Client {
    uint64_t id = 0;
    int socket = -1;
    pid_t pid = 0;
    uid_t uid = 0;
    uint64_t held[kMaxGpus] = {};
    /// When its latest work on each GPU ends.
    double worked[kMaxGpus] = {};
    /// When another client first found it gone, in Unix seconds.
    std::optional<double> gone_at;
    /// Work that has begun and not ended, by id.
    std::map<uint64_t, Request> running;
  };

  struct Xid {
    unsigned gpu = 0;
    int code = 0;
  };

  using Lock = std::unique_lock<std::mutex>;

  bool answer(Client& client, const Request& request);
  bool allocate(Client& client, const Request& request);
  bool report_usage(const Client& client, unsigned gpu);
  bool report_activity(const Client& client, const Request& request);
  void record_work(Client& client, const Request& work);
  Reply reserve(Client& client, const Request& request);
  void release(Client& client, const Request& request);
  Reply take_fault(const Client& client, const Request& call);
  Reply next_xid(const Request& request);
  Reply inject(const Client& client, const Request& request);
  /// For the rest, the caller holds the mutex.
  void send_xid(unsigned gpu, int code);
  Reply reset(const Request& request);
  /// The client with a context on the GPU that worked there last, or 0.
  uint64_t latest_worker(unsigned gpu);
  std::vector<ProcessUsage> usage(unsigned gpu);

  const HostInfo info_;
  GpuHealth* const health_;
  const Fd users_;
  const Record record_;
  std::mutex mutex_;
  std::condition_variable injected_;
  std::vector<Client*> clients_;
  uint64_t last_client_ = 0;
  std::vector<Request> faults_;
  /// How often each GPU's faults were cleared, which is what ends a hang.
  uint64_t clearings_[kMaxGpus] = {};
  std::vector<Xid> xids_;
  Activity activity_[kMaxGpus];
};

}  // namespace gpurota::simgpu
