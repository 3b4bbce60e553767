#pragma once

#include "tools/sim/driver/driver.h"

// Streams are lazy: work runs only once a synchronisation needs it, so a missing one shows.
namespace tecc::sim {

std::shared_ptr<Stream> create_stream(Context& context, bool is_blocking);
// Resolves the default stream too. The stream must belong to the current context.
std::shared_ptr<Stream> find_stream(CUstream handle);

// Queues work, which may be empty, or adds it to the stream's capture. Returns the mark after it.
Mark enqueue(const std::shared_ptr<Stream>& stream, Work work, std::vector<Mark> after = {});

// These run queued work, and throw the context's error if a kernel has faulted.
void wait_for(const Mark& mark);
void wait_for_stream(const std::shared_ptr<Stream>& stream);
void wait_for_context(Context& context);
// Throws CUDA_ERROR_NOT_READY the first time that it finds the work unfinished, and waits after.
void poll(const Mark& mark);

// Runs all queued work before something is freed, and leaves any error for a later call.
void drain(Context& context);

// Invalidates the stream's capture, and throws.
[[noreturn]] void break_capture(Stream& stream, CUresult code, std::string_view reason);
// The calling thread's, which says whose captures restrict it.
CUstreamCaptureMode& thread_capture_mode();
// For calls that may synchronise or allocate.
void require_no_capture(Context& context);

}  // namespace tecc::sim
