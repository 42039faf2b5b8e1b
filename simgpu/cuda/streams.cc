#include "simgpu/cuda/streams.h"

#include <algorithm>

#include "simgpu/cuda/memory.h"

namespace gpurota::simgpu {
namespace {

constexpr size_t kQueueDepth = 1024;

struct Streams {
  Handles<CUstream, Stream> created;
  /// By context and thread; thread 0 is the legacy stream.
  std::map<std::pair<const Context*, uintptr_t>, std::shared_ptr<Stream>> defaults;
  std::vector<std::shared_ptr<Capture>> captures;
};

Streams& streams() { return the<Streams>(); }

/// Invalidates the captures that `affected` picks, and returns `reason` if there were any.
template <class Predicate>
CUresult invalidate_captures(CUresult reason, Predicate affected) {
  CUresult result = CUDA_SUCCESS;
  for (const auto& capture : streams().captures) {
    if (affected(*capture)) result = capture->invalidate(reason);
  }
  return result;
}

bool implicitly_joins(const Stream& stream, const Capture& capture) {
  return stream.legacy &&
         std::any_of(capture.members.begin(), capture.members.end(), [&](const auto& member) {
           return member.first->blocking && member.first->context == stream.context;
         });
}

CUresult resolve(const Call& call, CUstream handle, std::shared_ptr<Stream>& stream) {
  const auto number = reinterpret_cast<uintptr_t>(handle);
  if (number > kStreamPerThread) return streams().created.find(handle, stream);
  std::shared_ptr<Context> context;
  CU_TRY(call.context(context));
  const bool legacy =
      number == kStreamLegacy || (number == 0 && call.default_stream == DefaultStream::kLegacy);
  auto& slot = streams().defaults[{context.get(), legacy ? 0 : this_thread().id}];
  if (!slot) slot = std::make_shared<Stream>(Stream{.context = context, .legacy = legacy});
  stream = slot;
  return CUDA_SUCCESS;
}

void close_capture(const std::shared_ptr<Capture>& capture) {
  for (const auto& [member, progress] : capture->members) member->capture.reset();
  std::erase(streams().captures, capture);
}

CUresult begin_capture(const Call& call, CUstream handle, CUstreamCaptureMode mode) {
  std::shared_ptr<Stream> stream;
  CU_TRY(resolve(call, handle, stream));
  if (mode < CU_STREAM_CAPTURE_MODE_GLOBAL || mode > CU_STREAM_CAPTURE_MODE_RELAXED)
    return CUDA_ERROR_INVALID_VALUE;
  if (stream->legacy) return CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
  if (stream->capture) return CUDA_ERROR_ILLEGAL_STATE;
  stream->capture =
      std::make_shared<Capture>(Capture{.origin = stream, .mode = mode, .thread = this_thread().id});
  stream->capture->members[stream];
  streams().captures.push_back(stream->capture);
  return CUDA_SUCCESS;
}

CUresult end_capture(const Call& call, CUstream handle, CUgraph* graph) {
  std::shared_ptr<Stream> stream;
  CU_TRY(resolve(call, handle, stream));
  CU_TRY(give(graph, nullptr));
  const std::shared_ptr<Capture> capture = stream->capture;
  if (!capture) return CUDA_ERROR_ILLEGAL_STATE;
  if (capture->origin != stream) return capture->invalidate(CUDA_ERROR_STREAM_CAPTURE_UNMATCHED);
  if (capture->mode != CU_STREAM_CAPTURE_MODE_RELAXED && capture->thread != this_thread().id) {
    return capture->invalidate(CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD);
  }
  close_capture(capture);
  if (capture->invalidated) return CUDA_ERROR_STREAM_CAPTURE_INVALIDATED;
  size_t joined = 0;
  for (const auto& [member, count] : capture->members[stream]) joined += count;
  if (joined != capture->graph.size()) return CUDA_ERROR_STREAM_CAPTURE_UNJOINED;
  return give(graph, the<Graphs>().add(std::make_shared<Graph>(std::move(capture->graph))));
}

CUresult is_capturing(const Call& call, CUstream handle, CUstreamCaptureStatus* status) {
  std::shared_ptr<Stream> stream;
  CU_TRY(resolve(call, handle, stream));
  for (const auto& capture : streams().captures) {
    if (implicitly_joins(*stream, *capture)) return CUDA_ERROR_STREAM_CAPTURE_IMPLICIT;
  }
  if (!stream->capture) return give(status, CU_STREAM_CAPTURE_STATUS_NONE);
  return give(status, stream->capture->invalidated ? CU_STREAM_CAPTURE_STATUS_INVALIDATED
                                                   : CU_STREAM_CAPTURE_STATUS_ACTIVE);
}

CUresult await_stream(Call& call, CUstream handle, Wait wait) {
  std::shared_ptr<Stream> stream;
  CU_TRY(find_stream(call, handle, stream));
  CU_TRY(refuse_if_capturing(*stream));
  CU_TRY(refuse_if_unsafe());
  std::vector<std::shared_ptr<Task>> tasks;
  if (stream->legacy) tasks = implicit_predecessors(*stream);
  if (!stream->queue.empty()) tasks.push_back(stream->queue.back());
  return await(call, tasks, *stream->context, wait);
}

CUresult stream_flags(const Call& call, CUstream handle, unsigned* flags) {
  std::shared_ptr<Stream> stream;
  CU_TRY(resolve(call, handle, stream));
  return give(flags, stream->blocking ? CU_STREAM_DEFAULT : CU_STREAM_NON_BLOCKING);
}

CUresult stream_context(const Call& call, CUstream handle, CUcontext* context) {
  std::shared_ptr<Stream> stream;
  CU_TRY(resolve(call, handle, stream));
  return give(context, stream->context->handle);
}

}  // namespace

CUresult find_stream(const Call& call, CUstream handle, std::shared_ptr<Stream>& stream) {
  CU_TRY(resolve(call, handle, stream));
  CU_TRY(stream->context->fault);
  if (stream->capture && stream->capture->invalidated) return CUDA_ERROR_STREAM_CAPTURE_INVALIDATED;
  return invalidate_captures(CUDA_ERROR_STREAM_CAPTURE_IMPLICIT,
                             [&](const Capture& capture) { return implicitly_joins(*stream, capture); });
}

CUresult submit(Call& call, const std::shared_ptr<Stream>& stream, Work work, Wait wait) {
  if (stream->capture) {
    stream->capture->graph.push_back(std::move(work));
    ++stream->capture->members[stream][stream.get()];
    return CUDA_SUCCESS;
  }
  const auto task = enqueue(stream, std::move(work));
  driver().changed.wait(call.lock,
                        [&] { return wait == Wait::kNo ? stream->queue.size() <= kQueueDepth : task->done; });
  return wait == Wait::kNo ? CUDA_SUCCESS : stream->context->fault;
}

CUresult submit(Call& call, CUstream handle, Work work, Wait wait) {
  std::shared_ptr<Stream> stream;
  CU_TRY(find_stream(call, handle, stream));
  return submit(call, stream, std::move(work), wait);
}

CUresult refuse_if_capturing(const Stream& stream) {
  return stream.capture ? stream.capture->invalidate(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED) : CUDA_SUCCESS;
}

CUresult refuse_if_unsafe() {
  const ThreadState& thread = this_thread();
  if (thread.capture_mode == CU_STREAM_CAPTURE_MODE_RELAXED) return CUDA_SUCCESS;
  return invalidate_captures(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, [&](const Capture& capture) {
    if (capture.thread == thread.id) return capture.mode != CU_STREAM_CAPTURE_MODE_RELAXED;
    return capture.mode == CU_STREAM_CAPTURE_MODE_GLOBAL &&
           thread.capture_mode == CU_STREAM_CAPTURE_MODE_GLOBAL;
  });
}

CUresult await(Call& call, const std::vector<std::shared_ptr<Task>>& tasks, const Context& context,
               Wait wait) {
  if (wait == Wait::kUntilDone) {
    wait_for(call, tasks);
    memory().trim_pools();
  }
  CU_TRY(context.fault);
  const bool done = std::all_of(tasks.begin(), tasks.end(), [](const auto& task) { return task->done; });
  return done ? CUDA_SUCCESS : CUDA_ERROR_NOT_READY;
}

CUresult synchronise(Call& call, const Context& context) {
  CU_TRY(invalidate_captures(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, [&](const Capture& capture) {
    return capture.origin->context.get() == &context;
  }));
  return await(call, last_tasks(context), context, Wait::kUntilDone);
}

void forget_streams(const Context& context) {
  for (const auto& capture : std::vector(streams().captures)) {
    if (capture->origin->context.get() == &context) close_capture(capture);
  }
  const auto belongs = [&](const auto& entry) { return entry.second->context.get() == &context; };
  std::erase_if(streams().created.objects, belongs);
  std::erase_if(streams().defaults, belongs);
}

CUresult cuStreamCreate(CUstream* stream, unsigned flags) {
  ENTER_CONTEXT();
  if (stream == nullptr || flags > CU_STREAM_NON_BLOCKING) return CUDA_ERROR_INVALID_VALUE;
  return give(stream, streams().created.add(std::make_shared<Stream>(
                          Stream{.context = context, .blocking = flags == CU_STREAM_DEFAULT})));
}

CUresult cuStreamCreateWithPriority(CUstream* stream, unsigned flags, int /*priority*/) {
  return cuStreamCreate(stream, flags);
}

CUresult cuStreamDestroy_v2(CUstream handle) {
  ENTER();
  std::shared_ptr<Stream> stream;
  CU_TRY(streams().created.find(handle, stream));
  if (const auto capture = stream->capture; capture && capture->origin == stream) close_capture(capture);
  return streams().created.remove(handle);
}

CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode* mode) {
  ENTER();
  if (mode == nullptr || *mode < CU_STREAM_CAPTURE_MODE_GLOBAL || *mode > CU_STREAM_CAPTURE_MODE_RELAXED)
    return CUDA_ERROR_INVALID_VALUE;
  std::swap(*mode, this_thread().capture_mode);
  return CUDA_SUCCESS;
}

// clang-format off
STREAM_ENTRY(cuStreamQuery, _ptsz, (CUstream stream), await_stream(call, stream, Wait::kNo))
STREAM_ENTRY(cuStreamSynchronize, _ptsz, (CUstream stream), await_stream(call, stream, Wait::kUntilDone))
STREAM_ENTRY(cuStreamGetFlags, _ptsz, (CUstream stream, unsigned* flags), stream_flags(call, stream, flags))
STREAM_ENTRY(cuStreamGetCtx, _ptsz, (CUstream stream, CUcontext* context),
             stream_context(call, stream, context))
STREAM_ENTRY(cuStreamBeginCapture, _ptsz, (CUstream stream),
             begin_capture(call, stream, CU_STREAM_CAPTURE_MODE_GLOBAL))
STREAM_ENTRY(cuStreamBeginCapture_v2, _ptsz, (CUstream stream, CUstreamCaptureMode mode),
             begin_capture(call, stream, mode))
STREAM_ENTRY(cuStreamEndCapture, _ptsz, (CUstream stream, CUgraph* graph), end_capture(call, stream, graph))
STREAM_ENTRY(cuStreamIsCapturing, _ptsz, (CUstream stream, CUstreamCaptureStatus* status),
             is_capturing(call, stream, status))
// clang-format on

}  // namespace gpurota::simgpu
