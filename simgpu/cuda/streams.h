// Streams as the API sees them: which one a handle means, and what a capture does to calls.
#pragma once

#include "simgpu/cuda/engine.h"

namespace gpurota::simgpu {

/// Captured work, in an order that respects every dependency.
using Graph = std::vector<Work>;
using Graphs = Handles<CUgraph, Graph>;

/// For each stream of a capture, how much of its work comes before some point.
using Progress = std::map<const Stream*, size_t>;

struct Capture {
  std::shared_ptr<Stream> origin;
  CUstreamCaptureMode mode{};
  uintptr_t thread = 0;
  bool invalidated = false;
  Graph graph;
  std::map<std::shared_ptr<Stream>, Progress> members;

  CUresult invalidate(CUresult reason) {
    invalidated = true;
    return reason;
  }
};

/// The stream that `handle` means in this call, if it may be used.
CUresult find_stream(const Call& call, CUstream handle, std::shared_ptr<Stream>& stream);

enum class Wait { kNo, kUntilDone };

/// Queues the work, or adds it to the stream's capture. A full queue blocks the caller.
CUresult submit(Call& call, const std::shared_ptr<Stream>& stream, Work work, Wait wait = Wait::kNo);
CUresult submit(Call& call, CUstream handle, Work work, Wait wait = Wait::kNo);

/// If `stream` is being captured, that capture is lost and this is the call's error.
CUresult refuse_if_capturing(const Stream& stream);

/// For a call that NVIDIA terms potentially unsafe: the same for each capture whose mode forbids it.
CUresult refuse_if_unsafe();

/// The context's fault, or else whether the tasks are done.
CUresult await(Call& call, const std::vector<std::shared_ptr<Task>>& tasks, const Context& context,
               Wait wait);

/// Waits for all of the context's work; any capture in it is lost instead.
CUresult synchronise(Call& call, const Context& context);

/// Ends the streams and captures of a context that is being destroyed.
void forget_streams(const Context& context);

}  // namespace gpurota::simgpu
