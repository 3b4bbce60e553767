#include "tools/sim/driver/queue.h"

#include <ranges>

namespace tecc::sim {
namespace {

CUresult error_for(FaultKind kind) {
  if (kind == FaultKind::kOutOfBounds) return CUDA_ERROR_ILLEGAL_ADDRESS;
  return kind == FaultKind::kMisaligned ? CUDA_ERROR_MISALIGNED_ADDRESS : CUDA_ERROR_LAUNCH_FAILED;
}

// An operation only waits for earlier ones, so the recursion is no deeper than there are streams.
void run_up_to(Stream& stream, uint64_t position) {
  while (stream.completed < position) {
    for (const Mark& mark : stream.pending.front().after) run_up_to(*mark.stream, mark.position);
    const Work work = std::move(stream.pending.front().work);
    stream.pending.pop_front();
    ++stream.completed;
    if (!work || stream.context->sticky_error != CUDA_SUCCESS) continue;
    try {
      work(false);
    } catch (const Fault& fault) {
      journal::record_fault(name_of(fault.kind()), fault.what());
      stream.context->sticky_error = error_for(fault.kind());
    }
  }
}

void throw_if_faulted(const Context& context) {
  if (context.sticky_error != CUDA_SUCCESS) throw Error(context.sticky_error);
}

// The legacy stream waits for every blocking stream, and they wait for it.
void add_implicit_order(const Stream& stream, std::vector<Mark>& after) {
  const Context& context = *stream.context;
  const auto add = [&](const std::shared_ptr<Stream>& other) {
    if (!other->pending.empty()) after.push_back({other, other->issued()});
  };
  if (&stream != context.legacy_stream.get()) {
    if (stream.is_blocking) add(context.legacy_stream);
    return;
  }
  for (const auto& other : context.streams) {
    if (!other->is_blocking || other.get() == &stream) continue;
    if (other->capture) {
      break_capture(*other, CUDA_ERROR_STREAM_CAPTURE_IMPLICIT,
                    "the legacy stream would wait for a capturing stream");
    }
    add(other);
  }
}

}  // namespace

std::shared_ptr<Stream> create_stream(Context& context, bool is_blocking) {
  std::erase_if(context.streams,
                [](const auto& old) { return old->is_destroyed && old->pending.empty(); });
  auto stream = std::make_shared<Stream>();
  stream->context = &context;
  stream->is_blocking = is_blocking;
  context.streams.push_back(stream);
  return stream;
}

std::shared_ptr<Stream> find_stream(CUstream handle) {
  Context& context = current_context();
  if (handle == nullptr || handle == CU_STREAM_LEGACY) return context.legacy_stream;
  if (handle == CU_STREAM_PER_THREAD) {
    std::shared_ptr<Stream>& own = context.per_thread_streams[std::this_thread::get_id()];
    if (!own) own = create_stream(context, true);
    return own;
  }
  std::shared_ptr<Stream> stream = driver().streams.at(handle);
  require(stream->context == &context, CUDA_ERROR_INVALID_HANDLE,
          "the stream belongs to another device's context");
  return stream;
}

Mark enqueue(const std::shared_ptr<Stream>& stream, Work work, std::vector<Mark> after) {
  stream->last_kernel = 0;
  if (stream->capture) {
    require(stream->capture->is_valid, CUDA_ERROR_STREAM_CAPTURE_INVALIDATED,
            "an earlier call broke the capture");
    if (work) {
      stream->capture->work.push_back(std::move(work));
      ++stream->captured[stream.get()];
    }
    return {};
  }
  add_implicit_order(*stream, after);
  stream->pending.push_back({std::move(after), std::move(work)});
  return {stream, stream->issued()};
}

void wait_for(const Mark& mark) {
  if (!mark.stream) return;
  run_up_to(*mark.stream, mark.position);
  throw_if_faulted(*mark.stream->context);
}

void wait_for_stream(const std::shared_ptr<Stream>& stream) {
  if (stream->capture) {
    break_capture(*stream, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED,
                  "a capturing stream cannot be waited for");
  }
  const bool is_legacy = stream == stream->context->legacy_stream;
  wait_for(is_legacy ? enqueue(stream, {}) : Mark{stream, stream->issued()});
}

void wait_for_context(Context& context) {
  for (const auto& stream : context.streams) {
    if (!stream->capture) continue;
    break_capture(*stream, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED,
                  "a stream of the context is capturing");
  }
  drain(context);
  throw_if_faulted(context);
}

void poll(const Mark& mark) {
  if (mark.stream && mark.position > std::max(mark.stream->completed, mark.stream->polled)) {
    mark.stream->polled = mark.position;
    throw Error(CUDA_ERROR_NOT_READY);
  }
  wait_for(mark);
}

// The newest stream goes first, which is the order that a missing dependency least expects.
void drain(Context& context) {
  for (const auto& stream : std::views::reverse(context.streams)) {
    run_up_to(*stream, stream->issued());
  }
}

void break_capture(Stream& stream, CUresult code, std::string_view reason) {
  stream.capture->is_valid = false;
  throw Error(code, std::string(reason));
}

CUstreamCaptureMode& thread_capture_mode() {
  thread_local CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_GLOBAL;
  return mode;
}

void require_no_capture(Context& context) {
  const CUstreamCaptureMode own = thread_capture_mode();
  if (own == CU_STREAM_CAPTURE_MODE_RELAXED) return;
  for (const auto& stream : context.streams) {
    const Capture* capture = stream->capture.get();
    if (capture == nullptr || capture->mode == CU_STREAM_CAPTURE_MODE_RELAXED) continue;
    if ((capture->mode == CU_STREAM_CAPTURE_MODE_GLOBAL && own == CU_STREAM_CAPTURE_MODE_GLOBAL) ||
        capture->thread == std::this_thread::get_id()) {
      break_capture(*stream, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED,
                    "this call is not allowed during a capture");
    }
  }
}

}  // namespace tecc::sim
