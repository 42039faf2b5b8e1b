#include "simgpu/daemon/host.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/mman.h>
#include <sys/socket.h>

#include <algorithm>
#include <chrono>
#include <iterator>

#include "base/units.h"
#include "simgpu/daemon/ailing.h"
#include "simgpu/link.h"

namespace gpurota::simgpu {
namespace {

/// An allocation up to this size gets its pages from the daemon, so that they are not charged to the client's
/// cgroup. A larger one gets them when touched, so that a small machine can simulate a large GPU.
constexpr Bytes kLargestEagerAllocation = gibibytes(1);

bool hung_up(int socket) {
  pollfd watch{.fd = socket};
  return ::poll(&watch, 1, 0) > 0;
}

bool send_reply(int socket, const Reply& reply, int passed = -1) {
  return send_message(socket, &reply, sizeof reply, passed);
}

uint64_t total_of(const std::vector<ProcessUsage>& processes) {
  uint64_t total = 0;
  for (const ProcessUsage& process : processes) total += process.bytes;
  return total;
}

bool well_formed(const Request& request, const HostInfo& host) {
  return request.version == kWireVersion && request.gpu < host.gpu_count &&
         static_cast<size_t>(request.call) < std::size(kCallNames) &&
         static_cast<size_t>(request.fault) < std::size(kFaultNames) &&
         static_cast<size_t>(request.work) < std::size(kWorkNames);
}

}  // namespace

void Host::serve(const Fd& socket) {
  ucred peer{};
  socklen_t length = sizeof peer;
  if (::getsockopt(socket.get(), SOL_SOCKET, SO_PEERCRED, &peer, &length) != 0) return;
  Client client{.socket = socket.get(), .pid = peer.pid, .uid = peer.uid};
  Lock lock(mutex_);
  client.id = ++last_client_;
  clients_.push_back(&client);
  lock.unlock();

  // A client that has died cannot be answered, but what it sent before still belongs in the record.
  Request request;
  while (receive_message(socket.get(), &request, sizeof request) && well_formed(request, info_)) {
    if (!answer(client, request) && !hung_up(socket.get())) break;
  }

  lock.lock();
  std::erase(clients_, &client);
  // However late this thread is, the work did not last into the time of whoever got its memory.
  const double gone_at = client.gone_at.value_or(unix_now());
  lock.unlock();
  for (auto& [id, work] : std::exchange(client.running, {})) {
    work.end = std::min(work.end, gone_at);
    if (work.end > work.start) record_work(client, work);
  }
}

void Host::record_work(Client& client, const Request& work) {
  Lock lock(mutex_);
  client.running.erase(work.number);
  client.worked[work.gpu] = work.end;
  if (work.work == WorkKind::kKernel) activity_[work.gpu].add(client.pid, work.start, work.end);
  lock.unlock();
  record_.work(client.pid, work);
}

bool Host::answer(Client& client, const Request& request) {
  switch (request.verb) {
    case Verb::kReserve:
      return send_reply(client.socket, reserve(client, request));
    case Verb::kAllocate:
      return allocate(client, request);
    case Verb::kRelease:
      release(client, request);
      return send_reply(client.socket, {.ok = true});
    case Verb::kUsage:
      return report_usage(client, request.gpu);
    case Verb::kActivity:
      return report_activity(client, request);
    case Verb::kWorkBegan: {
      const Lock lock(mutex_);
      client.running[request.number] = request;
      client.worked[request.gpu] = request.end;
      return true;
    }
    case Verb::kWorkEnded:
      record_work(client, request);
      return true;
    case Verb::kCallBegan:
      return send_reply(client.socket, take_fault(client, request));
    case Verb::kCallEnded:
      record_.checkpoint_call(request.number != 0 ? static_cast<pid_t>(request.number) : client.pid, request);
      return send_reply(client.socket, {.ok = true});
    case Verb::kCountXids: {
      Lock lock(mutex_);
      const Reply reply{.ok = true, .number = xids_.size()};
      lock.unlock();
      return send_reply(client.socket, reply);
    }
    case Verb::kNextXid:
      return send_reply(client.socket, next_xid(request));
    case Verb::kInjectFault:
    case Verb::kClearFaults:
    case Verb::kAfflict:
    case Verb::kReset:
    case Verb::kReboot:
      return send_reply(client.socket, inject(client, request));
  }
  return false;
}

std::vector<ProcessUsage> Host::usage(unsigned gpu) {
  std::vector<ProcessUsage> processes;
  for (Client* client : clients_) {
    if (client->held[gpu] == 0) continue;
    // Memory is free as soon as its holder has gone, even if that client's thread has yet to notice.
    if (!client->gone_at && hung_up(client->socket)) client->gone_at = unix_now();
    if (!client->gone_at) processes.push_back({client->pid, client->held[gpu]});
  }
  return processes;
}

Reply Host::reserve(Client& client, const Request& request) {
  const Lock lock(mutex_);
  if (health_[request.gpu].broken) return {.code = cuda::CUDA_ERROR_DEVICE_UNAVAILABLE};
  if (request.bytes > info_.gpu_bytes - total_of(usage(request.gpu))) return {};
  client.held[request.gpu] += request.bytes;
  return {.ok = true, .number = client.id};
}

void Host::release(Client& client, const Request& request) {
  const Lock lock(mutex_);
  client.held[request.gpu] -= std::min(request.bytes, client.held[request.gpu]);
}

bool Host::allocate(Client& client, const Request& request) {
  const Reply reserved = reserve(client, request);
  if (!reserved.ok) return send_reply(client.socket, reserved);
  const Fd memory(::memfd_create("gpu-memory", MFD_CLOEXEC));
  const auto size = static_cast<off_t>(request.bytes);
  const bool eager = request.bytes <= kLargestEagerAllocation.count;
  if (!memory || TEMP_FAILURE_RETRY(eager ? ::fallocate(memory.get(), 0, 0, size)
                                          : ::ftruncate(memory.get(), size)) != 0) {
    release(client, request);
    return send_reply(client.socket, {});
  }
  return send_reply(client.socket, reserved, memory.get());
}

bool Host::report_usage(const Client& client, unsigned gpu) {
  Lock lock(mutex_);
  const std::vector<ProcessUsage> processes = usage(gpu);
  lock.unlock();
  return send_reply(client.socket, {.ok = true, .bytes = total_of(processes), .number = processes.size()}) &&
         send_message(client.socket, processes.data(), processes.size() * sizeof(ProcessUsage));
}

bool Host::report_activity(const Client& client, const Request& request) {
  const double to = std::min(unix_now(), request.end);
  const double from = std::max(unix_now() - Activity::kMemory, request.start);
  std::vector<ProcessActivity> processes;
  if (from < to) {
    const Lock lock(mutex_);
    std::map<pid_t, double> seconds = activity_[request.gpu].between(from, to);
    for (const Client* other : clients_) {
      for (const auto& [id, work] : other->running) {
        if (work.gpu != request.gpu || work.work != WorkKind::kKernel) continue;
        seconds[other->pid] += std::max(0.0, std::min(to, work.end) - std::max(from, work.start));
      }
    }
    for (const auto& [pid, busy] : seconds) {
      if (busy > 0) processes.push_back({pid, busy / (to - from)});
    }
  }
  return send_reply(client.socket, {.ok = true, .number = processes.size()}) &&
         send_message(client.socket, processes.data(), processes.size() * sizeof(ProcessActivity));
}

Reply Host::take_fault(const Client& client, const Request& call) {
  Lock lock(mutex_);
  const auto found = std::find_if(faults_.begin(), faults_.end(), [&](const Request& fault) {
    return fault.call == call.call && (call.gpus & only(fault.gpu)) != 0;
  });
  if (found == faults_.end()) return {.ok = true};
  const Request fault = *found;
  if (found->number > 1) --found->number;
  if (fault.number == 1) faults_.erase(found);
  record_.fault(client.pid, call, fault.fault);
  if (fault.fault != Fault::kHang) return {.ok = true, .fault = fault.fault, .code = fault.code};
  const uint64_t before = clearings_[fault.gpu];
  while (clearings_[fault.gpu] == before && !hung_up(client.socket)) {
    injected_.wait_for(lock, std::chrono::seconds(1));
  }
  return {.ok = true};
}

Reply Host::next_xid(const Request& request) {
  Lock lock(mutex_);
  uint64_t next = std::min<uint64_t>(request.number, xids_.size());
  const bool found =
      injected_.wait_for(lock, std::chrono::milliseconds(static_cast<uint32_t>(request.bytes)), [&] {
        while (next < xids_.size() && (request.gpus & only(xids_[next].gpu)) == 0) ++next;
        return next < xids_.size();
      });
  if (!found) return {.number = next};
  return {.ok = true, .code = xids_[next].code, .gpu = xids_[next].gpu, .number = next + 1};
}

void Host::send_xid(unsigned gpu, int code) {
  xids_.push_back({gpu, code});
  record_.xid(gpu, code);
}

uint64_t Host::latest_worker(unsigned gpu) {
  const Client* latest = nullptr;
  for (const Client* client : clients_) {
    if (client->held[gpu] == 0 || hung_up(client->socket)) continue;
    if (latest == nullptr || client->worked[gpu] > latest->worked[gpu]) latest = client;
  }
  return latest != nullptr ? latest->id : 0;
}

Reply Host::reset(const Request& request) {
  const bool reboot = request.verb == Verb::kReboot;
  for (unsigned gpu = 0; gpu < info_.gpu_count && !reboot; ++gpu) {
    if ((request.gpus & only(gpu)) == 0) continue;
    const Reply refusal{.code = EBUSY, .gpu = gpu};
    if (health_[gpu].lost) return refusal;
    const std::vector<ProcessUsage> processes = usage(gpu);
    struct flock user {
      .l_type = F_WRLCK, .l_whence = SEEK_SET, .l_start = gpu, .l_len = 1
    };
    if (::fcntl(users_.get(), F_GETLK, &user) != 0) user.l_type = F_UNLCK;
    if (processes.empty() && user.l_type == F_UNLCK) continue;
    const int64_t pid = processes.empty() ? user.l_pid : processes.front().pid;
    return {.code = refusal.code, .gpu = gpu, .number = static_cast<uint64_t>(pid)};
  }
  for (unsigned gpu = 0; gpu < info_.gpu_count; ++gpu) {
    if (!reboot && (request.gpus & only(gpu)) == 0) continue;
    health_[gpu].ruined_at = unix_now();
    cure(health_[gpu], reboot ? Cure::kReboot : Cure::kReset);
  }
  return {.ok = true};
}

Reply Host::inject(const Client& client, const Request& request) {
  if (client.uid != 0 && client.uid != geteuid()) return {};
  const Lock lock(mutex_);
  if (request.verb == Verb::kReset || request.verb == Verb::kReboot) return reset(request);
  if (request.verb == Verb::kAfflict) {
    if (request.number >= std::size(kTroubleNames)) return {};
    const auto trouble = static_cast<Trouble>(request.number);
    // As with the driver, a program can learn of its ruin before anyone has read the event.
    afflict(health_[request.gpu], trouble, request.code, latest_worker(request.gpu), unix_now());
    if (request.bytes != 0) health_[request.gpu].permanent = true;
    if (trouble == Trouble::kXid) send_xid(request.gpu, request.code);
  } else if (request.verb == Verb::kInjectFault) {
    faults_.push_back(request);
  } else {
    std::erase_if(faults_, [&](const Request& fault) { return fault.gpu == request.gpu; });
    ++clearings_[request.gpu];
    cure(health_[request.gpu], Cure::kReplacement);
  }
  injected_.notify_all();
  return {.ok = true};
}

}  // namespace gpurota::simgpu
