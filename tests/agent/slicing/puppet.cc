// A CUDA program that does what its standard input says, and answers each line with a number: a CUresult,
// unless the command says otherwise. Sizes are in MiB and times in microseconds.
#include <sys/wait.h>

#include <iostream>
#include <map>
#include <thread>
#include <vector>

#include "base/files.h"
#include "base/nvidia/cuda_driver.h"
#include "base/text.h"
#include "base/units.h"
#include "workloads/spin_kernel.h"

namespace {

using namespace gpurota;
using namespace gpurota::cuda;

CudaDriver cu;
CUcontext context = nullptr;
CUfunction kernel = nullptr;
CUstream stream = nullptr;
CUgraph captured = nullptr;
CUdevice device = 0;
CUmemoryPool pool = nullptr;
/// What was allocated last is freed first.
std::vector<CUdeviceptr> addresses;
std::string argument;

uint64_t number() { return parse_number<uint64_t>(argument).value_or(0); }
size_t size() { return mebibytes(number()).count; }

int start() {
  device = static_cast<CUdevice>(number());
  CUmodule module = nullptr;
  cu.cuInit(0);
  if (const int result = cu.cuDevicePrimaryCtxRetain(&context, device)) return result;
  cu.cuCtxSetCurrent(context);
  cu.cuModuleLoadData(&module, spin::kPtx);
  cu.cuModuleGetFunction(&kernel, module, spin::kKernel);
  return cu.cuStreamCreate(&stream, CU_STREAM_DEFAULT);
}

int launch(uint64_t microseconds, cuLaunchKernel_fn* function, CUstream on) {
  uint64_t nanoseconds = microseconds * 1000;
  void* arguments[] = {&nanoseconds};
  return function(kernel, 1, 1, 1, 1, 1, 1, 0, on, arguments, nullptr);
}

/// Launches for ever from a thread of its own, as fast as it is let. A failure ends the process.
int flood(cuLaunchKernel_fn* function, CUstream on) {
  std::thread([=, microseconds = number(), inside = context] {
    cu.cuCtxSetCurrent(inside);
    while (launch(microseconds, function, on) == CUDA_SUCCESS) {
    }
    _exit(9);
  }).detach();
  return 0;
}

int queue_host_function(CUhostFn function) {
  return cu.cuLaunchHostFunc(stream, function, new std::string(argument));
}

void await_file(void* path) {
  while (!path_exists(*static_cast<std::string*>(path))) usleep(1000);
}

void create_file(void* path) { (void)replace_file(*static_cast<std::string*>(path), ""); }

/// Instantiating takes GPU memory, and so waits in a pause as the launch does.
int launch_graph() {
  CUgraphExec graph = nullptr;
  if (const int result = cu.cuGraphInstantiateWithFlags(&graph, captured, 0)) return result;
  return cu.cuGraphLaunch(graph, stream);
}

int fork_and_wait() {
  const pid_t child = fork();
  if (child == 0) _exit(0);
  int status = -1;
  waitpid(child, &status, 0);
  return status;
}

template <class Allocate>
int allocate(Allocate call) {
  CUdeviceptr address = 0;
  const int result = call(&address);
  if (result == CUDA_SUCCESS) addresses.push_back(address);
  return result;
}

CUdeviceptr take_address() {
  const CUdeviceptr address = addresses.back();
  addresses.pop_back();
  return address;
}

int allocate_from_own_pool() {
  const CUmemPoolProps properties{.allocType = CU_MEM_ALLOCATION_TYPE_PINNED,
                                  .location = {CU_MEM_LOCATION_TYPE_DEVICE, device}};
  uint64_t keep_all = UINT64_MAX;
  if (pool == nullptr) cu.cuMemPoolCreate(&pool, &properties);
  cu.cuMemPoolSetAttribute(pool, CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, &keep_all);
  return allocate([](auto* address) { return cu.cuMemAllocFromPoolAsync(address, size(), pool, stream); });
}

/// As allocators do, it lets go of the handle at once, and keeps the memory by its mapping.
int allocate_mapped() {
  const CUmemAllocationProp properties{.type = CU_MEM_ALLOCATION_TYPE_PINNED,
                                       .location = {CU_MEM_LOCATION_TYPE_DEVICE, device}};
  CUmemGenericAllocationHandle handle = 0;
  if (const int result = cu.cuMemCreate(&handle, size(), &properties, 0)) return result;
  allocate([](auto* address) { return cu.cuMemAddressReserve(address, size(), 0, 0, 0); });
  cu.cuMemMap(addresses.back(), size(), 0, handle, 0);
  return cu.cuMemRelease(handle);
}

int memory_info(size_t which) {
  size_t sizes[3] = {};
  cu.cuMemGetInfo_v2(&sizes[0], &sizes[1]);
  cu.cuDeviceTotalMem_v2(&sizes[2], device);
  return static_cast<int>(sizes[which] >> 20);
}

int allocate_pitched() {
  size_t pitch = 0;
  return allocate(
      [&](auto* address) { return cu.cuMemAllocPitch_v2(address, &pitch, 1000, size() / 1024, 4); });
}

const std::map<std::string, int (*)(), std::less<>>& commands() {
  static const std::map<std::string, int (*)(), std::less<>> table{
      {"start", start},
      {"reset", []() -> int { return cu.cuDevicePrimaryCtxReset_v2(device); }},
      {"launch", [] { return launch(number(), cu.cuLaunchKernel, stream); }},
      {"flood", [] { return flood(cu.cuLaunchKernel, stream); }},
      {"flood-legacy", [] { return flood(cu.cuLaunchKernel, nullptr); }},
      {"flood-per-thread", [] { return flood(cu.cuLaunchKernel_ptsz, nullptr); }},
      {"sync", []() -> int { return cu.cuStreamSynchronize(stream); }},
      {"await-file", [] { return queue_host_function(await_file); }},
      {"create-file", [] { return queue_host_function(create_file); }},
      {"begin-capture",
       []() -> int { return cu.cuStreamBeginCapture_v2(stream, CU_STREAM_CAPTURE_MODE_GLOBAL); }},
      {"end-capture", []() -> int { return cu.cuStreamEndCapture(stream, &captured); }},
      {"launch-graph", launch_graph},
      {"fork", fork_and_wait},
      {"exec", [] { return execl("/bin/sleep", "sleep", "600", nullptr); }},
      {"exit", []() -> int { std::exit(0); }},
      {"plain", [] { return allocate([](auto* address) { return cu.cuMemAlloc_v2(address, size()); }); }},
      {"pitched", allocate_pitched},
      {"async",
       [] { return allocate([](auto* address) { return cu.cuMemAllocAsync(address, size(), stream); }); }},
      {"pooled", allocate_from_own_pool},
      {"mapped", allocate_mapped},
      {"free", []() -> int { return cu.cuMemFree_v2(take_address()); }},
      {"free-async",
       [] { return cu.cuMemFreeAsync(take_address(), stream) + cu.cuStreamSynchronize(stream); }},
      {"unmap", []() -> int { return cu.cuMemUnmap(take_address(), size()); }},
      {"free-mib", [] { return memory_info(0); }},
      {"total-mib", [] { return memory_info(1); }},
      {"device-mib", [] { return memory_info(2); }}};
  return table;
}

}  // namespace

int main() {
  cu = *CudaDriver::load();
  for (std::string line; std::getline(std::cin, line);) {
    const auto words = split(line, " ");
    argument = words.size() > 1 ? words[1] : "";
    std::cout << commands().at(std::string(words.at(0)))() << '\n' << std::flush;
  }
}
