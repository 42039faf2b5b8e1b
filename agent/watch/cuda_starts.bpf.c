// Runs in the kernel whenever a thread is given a name, and reports those that the CUDA driver gives to its
// own threads as it initialises and as it makes a context.
//
// A uprobe on the driver's entry points would be the obvious hook, and must not be used: it leaves a mapping
// in every process that passes it, jobs included, for which CRIU refuses to dump that process.

// clang-format off
#include <linux/bpf.h>
#include <bpf/bpf_helpers.h>
// clang-format on

// The kernel lets a program read the new name only under one of a few licences.
char licence[] SEC("license") = "Dual BSD/GPL";

struct {
  __uint(type, BPF_MAP_TYPE_RINGBUF);
  // One page of the largest size.
  __uint(max_entries, 65536);
} starts SEC(".maps");

// The tracepoint's arguments are the task and its new name.
SEC("raw_tracepoint/task_rename")
int gpurota_starts(struct bpf_raw_tracepoint_args* context) {
  char name[5] = {};
  bpf_probe_read_kernel_str(name, sizeof name, (const void*)context->args[1]);
  if (name[0] != 'c' || name[1] != 'u' || name[2] != 'd' || name[3] != 'a') return 0;
  __u32 pid = bpf_get_current_pid_tgid() >> 32;
  bpf_ringbuf_output(&starts, &pid, sizeof pid, 0);
  return 0;
}
