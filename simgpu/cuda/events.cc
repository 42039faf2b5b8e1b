#include "simgpu/cuda/events.h"

#include <algorithm>

#include "simgpu/cuda/streams.h"

namespace gpurota::simgpu {
namespace {

struct Event {
  std::shared_ptr<Context> context;
  unsigned flags = 0;
  /// Where it was last recorded: at a task, or at a point in a capture.
  std::shared_ptr<Task> task;
  std::weak_ptr<Capture> capture;
  std::optional<Progress> progress;
};

Handles<CUevent, Event>& events() { return the<Handles<CUevent, Event>>(); }

CUresult await_event(CUevent handle, Wait wait) {
  ENTER();
  std::shared_ptr<Event> event;
  CU_TRY(events().find(handle, event));
  if (const auto capture = event->capture.lock()) return capture->invalidate(CUDA_ERROR_CAPTURED_EVENT);
  if (event->progress) return CUDA_ERROR_INVALID_VALUE;
  CU_TRY(refuse_if_unsafe());
  return event->task ? await(call, {event->task}, *event->context, wait) : CUDA_SUCCESS;
}

CUresult record_event(const Call& call, CUevent event_handle, CUstream handle) {
  std::shared_ptr<Event> event;
  std::shared_ptr<Stream> stream;
  CU_TRY(events().find(event_handle, event));
  CU_TRY(find_stream(call, handle, stream));
  if (event->context != stream->context) return CUDA_ERROR_INVALID_HANDLE;
  event->capture = stream->capture;
  event->progress = stream->capture ? std::optional(stream->capture->members[stream]) : std::nullopt;
  event->task = stream->capture ? nullptr : enqueue(stream, {});
  return CUDA_SUCCESS;
}

CUresult wait_event(const Call& call, CUstream handle, CUevent event_handle) {
  std::shared_ptr<Event> event;
  std::shared_ptr<Stream> stream;
  CU_TRY(events().find(event_handle, event));
  CU_TRY(find_stream(call, handle, stream));
  const std::shared_ptr<Capture> capture = event->capture.lock();
  if (!capture) {
    if (event->progress) return CUDA_ERROR_INVALID_VALUE;
    if (!event->task) return CUDA_SUCCESS;
    if (stream->capture) return stream->capture->invalidate(CUDA_ERROR_STREAM_CAPTURE_ISOLATION);
    enqueue(stream, {}, event->task);
    return CUDA_SUCCESS;
  }
  if (stream->legacy) return capture->invalidate(CUDA_ERROR_STREAM_CAPTURE_IMPLICIT);
  if (stream->capture && stream->capture != capture)
    return stream->capture->invalidate(CUDA_ERROR_STREAM_CAPTURE_MERGE);
  stream->capture = capture;
  Progress& progress = capture->members[stream];
  for (const auto& [member, count] : *event->progress) progress[member] = std::max(progress[member], count);
  return CUDA_SUCCESS;
}

}  // namespace

void forget_events(const Context& context) {
  std::erase_if(events().objects, [&](const auto& entry) { return entry.second->context.get() == &context; });
}

CUresult cuEventCreate(CUevent* event, unsigned flags) {
  ENTER_CONTEXT();
  if (event == nullptr) return CUDA_ERROR_INVALID_VALUE;
  return give(event, events().add(std::make_shared<Event>(Event{.context = context, .flags = flags})));
}

CUresult cuEventDestroy_v2(CUevent event) {
  ENTER();
  return events().remove(event);
}

CUresult cuEventQuery(CUevent event) { return await_event(event, Wait::kNo); }
CUresult cuEventSynchronize(CUevent event) { return await_event(event, Wait::kUntilDone); }

CUresult cuEventElapsedTime_v2(float* milliseconds, CUevent start, CUevent end) {
  ENTER();
  std::shared_ptr<Event> first;
  std::shared_ptr<Event> second;
  CU_TRY(events().find(start, first));
  CU_TRY(events().find(end, second));
  if (!first->task || !second->task || ((first->flags | second->flags) & CU_EVENT_DISABLE_TIMING) != 0)
    return CUDA_ERROR_INVALID_HANDLE;
  if (!first->task->done || !second->task->done) return CUDA_ERROR_NOT_READY;
  return give(milliseconds,
              std::chrono::duration<double, std::milli>(second->task->end - first->task->end).count());
}

CUresult cuEventElapsedTime(float* milliseconds, CUevent start, CUevent end) {
  return cuEventElapsedTime_v2(milliseconds, start, end);
}

// clang-format off
STREAM_ENTRY(cuStreamWaitEvent, _ptsz, (CUstream stream, CUevent event, unsigned flags),
             flags != 0 ? CUDA_ERROR_NOT_SUPPORTED : wait_event(call, stream, event))
STREAM_ENTRY(cuEventRecord, _ptsz, (CUevent event, CUstream stream), record_event(call, event, stream))
STREAM_ENTRY(cuEventRecordWithFlags, _ptsz, (CUevent event, CUstream stream, unsigned flags),
             flags != 0 ? CUDA_ERROR_NOT_SUPPORTED : record_event(call, event, stream))
// clang-format on

}  // namespace gpurota::simgpu
