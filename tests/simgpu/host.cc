#include "tests/simgpu/host.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <linux/bpf.h>
#include <sched.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/sysmacros.h>

#include <csignal>
#include <nlohmann/json.hpp>

#include "base/text.h"

namespace gpurota::test {
namespace {

bool die_with_parent() { return prctl(PR_SET_PDEATHSIG, SIGKILL) == 0; }

/// Forks a child that is the first process of `namespaces`, if they include a PID namespace.
pid_t fork_into(unsigned long namespaces) {
  if (namespaces == 0) return fork();
  const Fd own = must(open_file("/proc/self/ns/pid", O_RDONLY));
  if (unshare(static_cast<int>(namespaces)) != 0) return -1;
  const pid_t pid = fork();
  if (pid != 0 && setns(own.get(), CLONE_NEWPID) != 0) throw std::runtime_error("cannot leave the namespace");
  return pid;
}

Result<std::string> own_cgroup() {
  const std::string mounts = TRY(read_file("/proc/self/mounts"));
  const std::string memberships = "\n" + TRY(read_file("/proc/self/cgroup"));
  const size_t unified = memberships.find("\n0::");
  for (const std::string_view line : split(mounts, "\n")) {
    const auto fields = split(line, " ");
    if (fields[2] != "cgroup2" || unified == std::string::npos) continue;
    return fmt::format("{}{}", fields[1], split(std::string_view(memberships).substr(unified + 4), "\n")[0]);
  }
  return fail("cgroup v2 is not mounted");
}

}  // namespace

const CudaDriver& cu() {
  static const CudaDriver driver = [] {
    // A library that is loaded already is the one that its bare name finds.
    for (const char* name : {"libcuda.so.1", "libnvidia-ml.so.1"}) {
      if (dlopen(fmt::format("{}/{}", kLibraries, name).c_str(), RTLD_NOW) == nullptr)
        throw std::runtime_error(dlerror());
    }
    return must(CudaDriver::load());
  }();
  return driver;
}

ProgramOutput run(Words argv) { return must(run_program({.argv = std::move(argv)}, kPatience)); }

Host::Host(Words options, const std::string& name)
    : name(name), devices(root.path() + "/" + name + "/dev"), options_(std::move(options)) {
  unsetenv("GPUROTA_SIMGPU_DIR");
  unsetenv("CUDA_VISIBLE_DEVICES");
  setenv("LD_LIBRARY_PATH", kLibraries, 1);
  cu();
  chmod(root.path().c_str(), 0755);
  start();
  select();
}

Host::~Host() {
  if (daemon_) stop();
}

void Host::start() {
  Words argv{kSimgpu, "serve", "--devices", devices, "--gpus", "2", "--gpu-memory", "64M"};
  argv.insert(argv.end(), options_.begin(), options_.end());
  daemon_ = must(spawn({.argv = argv, .descriptors = {{2, 2}}, .prepare = die_with_parent}));
  const auto ready = [&] {
    return read_file(devices + "/pid").value_or("") == fmt::format("{}\n", daemon_->pid());
  };
  if (!wait_until(ready, kPatience)) throw std::runtime_error("the daemon did not start");
}

int Host::stop() {
  daemon_->signal(SIGTERM);
  return std::exchange(daemon_, std::nullopt)->reap();
}

void Host::select() const { setenv("GPUROTA_SIMGPU_DIR", devices.c_str(), 1); }

ProgramOutput Host::try_inject(const Words& words) const {
  Words argv{kSimgpu, "inject", "--dir", root.path(), name};
  argv.insert(argv.end(), words.begin(), words.end());
  return run(argv);
}

void Host::inject(const Words& words) const {
  const ProgramOutput output = try_inject(words);
  EXPECT_EQ(output.exit_code, 0) << output.text;
}

std::string Host::uuid(size_t gpu) const {
  const std::string uuids = must(read_file(devices + "/uuids"));
  return std::string(split(uuids, "\n").at(gpu));
}

size_t Host::used(size_t gpu) const { return must(must(Nvml::load()).memory(uuid(gpu))).used.count; }

std::vector<pid_t> Host::processes(size_t gpu) const {
  std::vector<pid_t> pids;
  for (const auto& process : must(must(Nvml::load()).compute_processes(uuid(gpu))))
    pids.push_back(process.pid);
  return pids;
}

std::vector<Entry> Host::record(const std::string& key, const std::string& value, size_t count) const {
  std::vector<Entry> entries;
  const auto enough = [&] {
    entries.clear();
    const std::string text = must(read_file(devices + "/record.jsonl"));
    for (const std::string_view line : split(std::string_view(text).substr(0, text.rfind('\n')), "\n")) {
      Entry entry;
      const auto object = nlohmann::json::parse(line);
      for (const auto& item : object.items()) {
        entry[item.key()] = item.value().is_string() ? item.value().get<std::string>() : item.value().dump();
      }
      if (entry[key] == value) entries.push_back(entry);
    }
    return entries.size() >= count;
  };
  if (!wait_until(enough, kPatience)) throw std::runtime_error("the record lacks entries for " + value);
  return entries;
}

Program::Program(const std::function<void(Program&)>& body, unsigned long namespaces) {
  int ends[2];
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) != 0)
    throw std::runtime_error("no socket pair");
  channel_.reset(ends[0]);
  Fd childs_end(ends[1]);
  std::fflush(nullptr);
  const pid_t pid = fork_into(namespaces);
  if (pid < 0) throw std::runtime_error("cannot fork");
  if (pid > 0) {
    process_ = must(Process::open(pid));
    return;
  }
  die_with_parent();
  channel_ = std::move(childs_end);
  try {
    body(*this);
  } catch (const std::exception& error) {
    ADD_FAILURE() << error.what();
  }
  std::fflush(nullptr);
  _exit(::testing::Test::HasFailure() ? 1 : 0);
}

Program::~Program() {
  if (process_) kill();
}

void Program::pause() {
  std::fflush(nullptr);
  proceed();
  reached();
}

void Program::reached() {
  char byte = 0;
  if (!wait_readable(channel_.get(), kPatience) || read(channel_.get(), &byte, 1) != 1) {
    throw std::runtime_error("the other process did not get there");
  }
}

void Program::proceed() { EXPECT_EQ(send(channel_.get(), "", 1, MSG_NOSIGNAL), 1); }
bool Program::blocked() const { return !wait_readable(channel_.get(), Seconds(0.15)); }
void Program::finish() { EXPECT_EQ(wait(), 0); }

int Program::wait() {
  EXPECT_TRUE(process_->ended(kPatience));
  return kill();
}

int Program::kill() {
  process_->signal(SIGKILL);
  return std::exchange(process_, std::nullopt)->reap();
}

void with_context(const std::function<void()>& body) {
  Program([&](Program&) {
    open_context();
    body();
  }).finish();
}

void open_context(int device) {
  CUcontext context = nullptr;
  must(check_cuda(cu().cuInit(0), "cuInit"));
  must(check_cuda(cu().cuDevicePrimaryCtxRetain(&context, device), "cuDevicePrimaryCtxRetain"));
  EXPECT_OK(cu().cuCtxSetCurrent(context));
}

CUdeviceptr allocate(size_t size, unsigned char fill) {
  CUdeviceptr address = 0;
  EXPECT_OK(cu().cuMemAlloc_v2(&address, size));
  EXPECT_OK(cu().cuMemsetD8_v2(address, fill, size));
  EXPECT_OK(cu().cuStreamSynchronize(nullptr));
  return address;
}

std::string read_gpu(CUdeviceptr address, size_t size) {
  std::string bytes(size, '\0');
  EXPECT_OK(cu().cuMemcpyDtoH_v2(bytes.data(), address, size));
  return bytes;
}

size_t free_bytes() {
  size_t free = 0;
  size_t total = 0;
  EXPECT_OK(cu().cuMemGetInfo_v2(&free, &total));
  return free;
}

CUstream new_stream(unsigned flags) {
  CUstream stream = nullptr;
  EXPECT_OK(cu().cuStreamCreate(&stream, flags));
  return stream;
}

CUevent new_event() {
  CUevent event = nullptr;
  EXPECT_OK(cu().cuEventCreate(&event, 0));
  return event;
}

CUfunction kernel(const char* name) {
  constexpr const char* kPtx =
      ".version 7.0\n.entry gpurota_spin()\n.entry gpurota_burn_digest()\n.entry other()";
  CUmodule module = nullptr;
  CUfunction function = nullptr;
  EXPECT_OK(cu().cuModuleLoadData(&module, kPtx));
  EXPECT_OK(cu().cuModuleGetFunction(&function, module, name));
  return function;
}

CUresult spin(CUstream stream, Seconds time) {
  auto nanoseconds = static_cast<uint64_t>(time.count() * 1e9);
  void* arguments[] = {&nanoseconds};
  return cu().cuLaunchKernel(kernel("gpurota_spin"), 1, 1, 1, 1, 1, 1, 0, stream, arguments, nullptr);
}

Barrier::Barrier(CUstream stream) {
  const auto hold = [](void* self) {
    static_cast<Barrier*>(self)->open_.wait(false);
    static_cast<Barrier*>(self)->passed_ = true;
  };
  EXPECT_OK(cu().cuLaunchHostFunc(stream, hold, this));
}

void Barrier::open() {
  open_ = true;
  open_.notify_all();
  EXPECT_TRUE(wait_until([&] { return passed_.load(); }, kPatience));
}

Filter::Filter(const std::string& node) {
  if (const auto made = create(node); !made) obstacle = "a device filter needs root: " + made.error().message;
}

Filter::~Filter() {
  if (!cgroup_.empty()) rmdir(cgroup_.c_str());
}

Result<> Filter::create(const std::string& node) {
  struct stat status {};
  if (stat(node.c_str(), &status) != 0) return fail_errno("no {}", node);
  std::string path = TRY(own_cgroup()) + "/gpurota-test-XXXXXX";
  if (mkdtemp(path.data()) == nullptr) return fail_errno("cannot create {}", path);
  cgroup_ = path;
  const bpf_insn code[] = {
      {BPF_ALU64 | BPF_MOV | BPF_K, 0, 0, 0, 1},
      {BPF_LDX | BPF_MEM | BPF_W, 2, 1, offsetof(bpf_cgroup_dev_ctx, major), 0},
      {BPF_LDX | BPF_MEM | BPF_W, 3, 1, offsetof(bpf_cgroup_dev_ctx, minor), 0},
      {BPF_JMP | BPF_JNE | BPF_K, 2, 0, 2, static_cast<int>(major(status.st_rdev))},
      {BPF_JMP | BPF_JNE | BPF_K, 3, 0, 1, static_cast<int>(minor(status.st_rdev))},
      {BPF_ALU64 | BPF_MOV | BPF_K, 0, 0, 0, 0},
      {BPF_JMP | BPF_EXIT, 0, 0, 0, 0},
  };
  bpf_attr request;
  std::memset(&request, 0, sizeof request);
  request.prog_type = BPF_PROG_TYPE_CGROUP_DEVICE;
  request.insn_cnt = std::size(code);
  request.insns = reinterpret_cast<uintptr_t>(code);
  request.license = reinterpret_cast<uintptr_t>("Apache-2.0");
  const Fd program(static_cast<int>(syscall(SYS_bpf, BPF_PROG_LOAD, &request, sizeof request)));
  if (!program) return fail_errno("cannot load a BPF program");
  const Fd directory = TRY(open_file(cgroup_, O_RDONLY | O_DIRECTORY));
  std::memset(&request, 0, sizeof request);
  request.target_fd = directory.get();
  request.attach_bpf_fd = program.get();
  request.attach_type = BPF_CGROUP_DEVICE;
  request.attach_flags = BPF_F_ALLOW_MULTI;
  if (syscall(SYS_bpf, BPF_PROG_ATTACH, &request, sizeof request) != 0) return fail_errno("cannot attach it");
  return {};
}

void Filter::add(pid_t pid) const { must(write_existing(cgroup_ + "/cgroup.procs", std::to_string(pid))); }

}  // namespace gpurota::test
