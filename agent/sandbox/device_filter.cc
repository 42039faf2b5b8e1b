#include "agent/sandbox/device_filter.h"

#include <bpf/bpf.h>
#include <fcntl.h>
#include <linux/bpf.h>
#include <sys/sysmacros.h>

#include <cstddef>
#include <set>

#include "base/files.h"

namespace gpurota::agent {

namespace {

/// From here up, NVIDIA's minor numbers are nvidia-modeset and nvidiactl, which every CUDA program needs.
constexpr unsigned kFirstControlMinor = 254;

constexpr uint8_t kType = BPF_REG_2;
constexpr uint8_t kMajor = BPF_REG_3;
constexpr uint8_t kMinor = BPF_REG_4;

/// The program is a few comparisons with constants, so it is put together here and needs no BPF compiler.
class Program {
 public:
  void load(uint8_t to, size_t offset) { add(BPF_LDX | BPF_MEM | BPF_W, to, BPF_REG_1, offset, 0); }
  void mask(uint8_t reg, unsigned bits) { add(BPF_ALU | BPF_AND | BPF_K, reg, 0, 0, bits); }
  void skip_if(uint8_t comparison, uint8_t reg, unsigned value, size_t instructions) {
    add(BPF_JMP | comparison | BPF_K, reg, 0, instructions, value);
  }
  static constexpr size_t kVerdictLength = 2;
  void verdict(bool allow) {
    add(BPF_ALU64 | BPF_MOV | BPF_K, BPF_REG_0, 0, 0, allow ? 1 : 0);
    add(BPF_JMP | BPF_EXIT, 0, 0, 0, 0);
  }

  [[nodiscard]] Result<Fd> hand_to_kernel() const {
    Fd fd(::bpf_prog_load(BPF_PROG_TYPE_CGROUP_DEVICE, "gpurota_devices", "Apache-2.0", code_.data(),
                          code_.size(), nullptr));
    if (!fd) return fail_errno("cannot load the BPF device filter");
    return fd;
  }

 private:
  void add(uint8_t code, uint8_t to, uint8_t from, size_t offset, unsigned constant) {
    code_.push_back({.code = code,
                     .dst_reg = to,
                     .src_reg = from,
                     .off = static_cast<int16_t>(offset),
                     .imm = static_cast<int32_t>(constant)});
  }

  std::vector<bpf_insn> code_;
};

Program write_program(const std::vector<dev_t>& gpus, const std::vector<dev_t>& allowed) {
  Program program;
  program.load(kType, offsetof(bpf_cgroup_dev_ctx, access_type));
  program.mask(kType, 0xffff);
  program.load(kMajor, offsetof(bpf_cgroup_dev_ctx, major));
  program.load(kMinor, offsetof(bpf_cgroup_dev_ctx, minor));
  program.skip_if(BPF_JEQ, kType, BPF_DEVCG_DEV_CHAR, Program::kVerdictLength);
  program.verdict(true);
  program.skip_if(BPF_JLT, kMinor, kFirstControlMinor, Program::kVerdictLength);
  program.verdict(true);
  for (const dev_t device : allowed) {
    program.skip_if(BPF_JNE, kMajor, major(device), 1 + Program::kVerdictLength);
    program.skip_if(BPF_JNE, kMinor, minor(device), Program::kVerdictLength);
    program.verdict(true);
  }
  std::set<unsigned> majors;
  for (const dev_t device : gpus) majors.insert(major(device));
  for (const unsigned denied : majors) {
    program.skip_if(BPF_JNE, kMajor, denied, Program::kVerdictLength);
    program.verdict(false);
  }
  program.verdict(true);
  return program;
}

}  // namespace

Result<> filter_devices(const Cgroup& cgroup, const std::vector<dev_t>& gpus,
                        const std::vector<dev_t>& allowed) {
  const Fd program = TRY(write_program(gpus, allowed).hand_to_kernel());
  const Fd directory = TRY(open_file(cgroup.path(), O_RDONLY | O_DIRECTORY));
  // With no flags this replaces the old program, and no cgroup below can override it.
  if (::bpf_prog_attach(program.get(), directory.get(), BPF_CGROUP_DEVICE, 0) != 0) {
    return fail_errno("cannot attach the BPF device filter to {}", cgroup.path());
  }
  return {};
}

}  // namespace gpurota::agent
