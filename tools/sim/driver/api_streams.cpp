// Streams, events and capture.

#include <algorithm>
#include <chrono>
#include <utility>

#include "tools/sim/driver/queue.h"

using namespace tecc::sim;

namespace {

CUstream add_stream(unsigned int flags) {
  require(flags <= CU_STREAM_NON_BLOCKING, CUDA_ERROR_INVALID_VALUE, "unknown flags");
  return driver().streams.add(create_stream(current_context(), flags != CU_STREAM_NON_BLOCKING));
}

double milliseconds_now() {
  const auto now = std::chrono::steady_clock::now().time_since_epoch();
  return std::chrono::duration<double, std::milli>(now).count();
}

const Event& uncaptured_event(CUevent handle) {
  const Event& event = *driver().events.at(handle);
  if (event.capture) event.capture->is_valid = false;
  require(!event.capture, CUDA_ERROR_CAPTURED_EVENT, "the event was last recorded in a capture");
  return event;
}

void join_capture(Stream& stream, const Event& event) {
  require(!event.capture->has_ended, CUDA_ERROR_CAPTURED_EVENT, "the event's capture has ended");
  require(&stream != stream.context->legacy_stream.get(), CUDA_ERROR_STREAM_CAPTURE_IMPLICIT,
          "the legacy stream cannot join a capture");
  if (stream.capture && stream.capture != event.capture) {
    break_capture(stream, CUDA_ERROR_STREAM_CAPTURE_MERGE, "the event is from another capture");
  }
  stream.capture = event.capture;
  for (const auto& [source, count] : event.captured) {
    stream.captured[source] = std::max(stream.captured[source], count);
  }
}

// Takes every stream out of the origin's capture, and returns the work as a chain.
std::vector<GraphNode> end_capture(Stream& origin) {
  require(origin.capture != nullptr, CUDA_ERROR_ILLEGAL_STATE, "the stream is not capturing");
  const std::shared_ptr<Capture> capture = origin.capture;
  require(capture->origin == &origin, CUDA_ERROR_STREAM_CAPTURE_UNMATCHED,
          "the capture began on another stream");
  require(capture->mode == CU_STREAM_CAPTURE_MODE_RELAXED ||
              capture->thread == std::this_thread::get_id(),
          CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD, "the capture began on another thread");
  capture->has_ended = true;
  Progress joined = origin.captured;
  bool are_all_joined = true;
  for (const auto& stream : origin.context->streams) {
    if (stream->capture != capture) continue;
    are_all_joined &= stream->captured[stream.get()] == joined[stream.get()];
    stream->capture.reset();
    stream->captured.clear();
  }
  require(capture->is_valid, CUDA_ERROR_STREAM_CAPTURE_INVALIDATED,
          "an earlier call broke the capture");
  require(are_all_joined, CUDA_ERROR_STREAM_CAPTURE_UNJOINED, "a forked stream has not rejoined");
  std::vector<GraphNode> nodes;
  for (const Work& work : capture->work) {
    GraphNode node = {.work = [work](Serials, bool from_graph) { work(from_graph); }};
    if (!nodes.empty()) node.dependencies = {nodes.size() - 1};
    nodes.push_back(std::move(node));
  }
  return nodes;
}

}  // namespace

CUresult cuStreamCreate(CUstream* stream, unsigned int flags) {
  return call(__func__, Needs::kContext, [&] { result(stream) = add_stream(flags); });
}

CUresult cuStreamCreateWithPriority(CUstream* stream, unsigned int flags, int /*priority*/) {
  return call(__func__, Needs::kContext, [&] { result(stream) = add_stream(flags); });
}

CUresult cuStreamDestroy(CUstream handle) {
  return release_call(__func__, Needs::kInit, [&] {
    Stream& stream = *driver().streams.at(handle);
    stream.is_destroyed = true;
    if (stream.capture) stream.capture->is_valid = false;
    stream.capture.reset();
    driver().streams.remove(handle);
  });
}

CUresult cuStreamSynchronize(CUstream stream) {
  return call(__func__, Needs::kContext, [&] { wait_for_stream(find_stream(stream)); });
}

CUresult cuStreamQuery(CUstream handle) {
  return call(__func__, Needs::kContext, [&] {
    const std::shared_ptr<Stream> stream = find_stream(handle);
    if (!stream->capture) poll({stream, stream->issued()});
    wait_for_stream(stream);
  });
}

CUresult cuStreamWaitEvent(CUstream handle, CUevent event_handle, unsigned int flags) {
  return call(__func__, Needs::kContext, [&] {
    require(flags == 0, CUDA_ERROR_INVALID_VALUE, "flags are not simulated");
    const std::shared_ptr<Stream> stream = find_stream(handle);
    const Event& event = *driver().events.at(event_handle);
    if (event.capture) {
      join_capture(*stream, event);
    } else if (event.mark.stream && stream->capture) {
      break_capture(*stream, CUDA_ERROR_STREAM_CAPTURE_ISOLATION,
                    "the event was recorded outside the capture");
    } else if (event.mark.stream) {
      enqueue(stream, {}, {event.mark});
    }
  });
}

CUresult cuEventCreate(CUevent* event, unsigned int flags) {
  return call(__func__, Needs::kContext, [&] {
    const bool has_timing = (flags & CU_EVENT_DISABLE_TIMING) == 0;
    result(event) = driver().events.add(std::make_shared<Event>(&current_context(), has_timing));
  });
}

CUresult cuEventDestroy(CUevent event) {
  return release_call(__func__, Needs::kInit, [&] { driver().events.remove(event); });
}

CUresult cuEventRecord(CUevent handle, CUstream stream_handle) {
  return call(__func__, Needs::kContext, [&] {
    const std::shared_ptr<Stream> stream = find_stream(stream_handle);
    Event& event = *driver().events.at(handle);
    require(event.context == stream->context, CUDA_ERROR_INVALID_HANDLE,
            "the event belongs to another device's context");
    Work note_time;
    if (event.has_timing && !stream->capture) {
      event.milliseconds = std::make_shared<double>();
      note_time = [time = event.milliseconds](bool) { *time = milliseconds_now(); };
    }
    event.mark = enqueue(stream, std::move(note_time));
    event.capture = stream->capture;
    event.captured = stream->captured;
  });
}

CUresult cuEventSynchronize(CUevent event) {
  return call(__func__, Needs::kInit, [&] { wait_for(uncaptured_event(event).mark); });
}

CUresult cuEventQuery(CUevent event) {
  return call(__func__, Needs::kInit, [&] { poll(uncaptured_event(event).mark); });
}

// The time is the interpreter's, and says nothing about a GPU.
CUresult cuEventElapsedTime(float* milliseconds, CUevent start_handle, CUevent end_handle) {
  return call(__func__, Needs::kInit, [&] {
    const Event& start = uncaptured_event(start_handle);
    const Event& end = uncaptured_event(end_handle);
    for (const Event* event : {&start, &end}) {
      require(event->has_timing && event->mark.stream, CUDA_ERROR_INVALID_HANDLE,
              "an event has no timing, or was never recorded");
      require(event->mark.stream->completed >= event->mark.position, CUDA_ERROR_NOT_READY,
              "nothing has waited for an event");
    }
    result(milliseconds) = static_cast<float>(*end.milliseconds - *start.milliseconds);
  });
}

CUresult cuStreamBeginCapture(CUstream handle, CUstreamCaptureMode mode) {
  return call(__func__, Needs::kContext, [&] {
    const std::shared_ptr<Stream> stream = find_stream(handle);
    require(stream != stream->context->legacy_stream, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED,
            "the legacy stream cannot be captured");
    require(!stream->capture, CUDA_ERROR_ILLEGAL_STATE, "the stream is already capturing");
    stream->last_kernel = 0;
    stream->capture = std::make_shared<Capture>(stream.get(), mode, std::this_thread::get_id());
  });
}

CUresult cuStreamEndCapture(CUstream stream, CUgraph* graph) {
  // The capture ends even when the call is made to fail, but then there is no graph.
  if (graph != nullptr) *graph = nullptr;
  const CUresult status = release_call(__func__, Needs::kContext, [&] {
    CUgraph& answer = result(graph);
    answer = driver().graphs.add(
        std::make_shared<Graph>(&current_context(), end_capture(*find_stream(stream))));
  });
  if (status != CUDA_SUCCESS && graph != nullptr && *graph != nullptr) {
    const std::scoped_lock lock(driver().mutex);
    driver().graphs.remove(std::exchange(*graph, nullptr));
  }
  return status;
}

CUresult cuStreamIsCapturing(CUstream handle, CUstreamCaptureStatus* status) {
  return call(__func__, Needs::kContext, [&] {
    const std::shared_ptr<Stream> stream = find_stream(handle);
    for (const auto& other : stream->context->streams) {
      require(stream != stream->context->legacy_stream || !other->is_blocking || !other->capture,
              CUDA_ERROR_STREAM_CAPTURE_IMPLICIT, "a blocking stream is capturing");
    }
    result(status) = CU_STREAM_CAPTURE_STATUS_NONE;
    if (!stream->capture) return;
    *status = stream->capture->is_valid ? CU_STREAM_CAPTURE_STATUS_ACTIVE
                                        : CU_STREAM_CAPTURE_STATUS_INVALIDATED;
  });
}

CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode* mode) {
  const bool restores = mode != nullptr && *mode != CU_STREAM_CAPTURE_MODE_RELAXED;
  return (restores ? release_call : call)(__func__, Needs::kInit,
                                          [&] { std::swap(result(mode), thread_capture_mode()); });
}
