#include "tools/sim/driver/driver.h"

#include <algorithm>
#include <ranges>

namespace tecc::sim {
namespace {

enum class OnFailure : uint8_t { kSkip, kStillRun };

std::string_view setting(const char* name, std::string_view otherwise) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : otherwise;
}

uint64_t numeric_setting(const char* name, uint64_t otherwise) {
  const char* value = std::getenv(name);
  return value != nullptr ? std::strtoull(value, nullptr, 10) : otherwise;
}

void count_leak(const char* kind, uint64_t count) {
  if (count != 0) driver().leaks[kind] += count;
}

void finish_process() {
  Driver& state = driver();
  const std::scoped_lock lock(state.mutex);
  for (Context& context : state.contexts) {
    count_leak("contexts", context.retains);
    if (context.retains > 0) destroy_context(context);
  }
  count_leak("cublas_objects", state.cublas_objects);
  journal::record_counts("calls", state.calls);
  journal::record_counts("leaks", state.leaks);
  state.has_exited = true;
}

// cuMemAlloc_v2 is known as cuMemAlloc.
std::string_view public_name(std::string_view symbol) {
  return symbol.substr(0, symbol.find('_'));
}

bool is_due_to_fail(std::string_view name) {
  Driver& state = driver();
  if (state.calls_until_failure == 0) return false;
  if (!state.failing_call.empty() && state.failing_call != name) return false;
  return --state.calls_until_failure == 0;
}

CUresult run_checked(std::string_view name, Needs needs, const std::function<void()>& body,
                     OnFailure on_failure) {
  try {
    require(needs == Needs::kNothing || driver().is_initialised, CUDA_ERROR_NOT_INITIALIZED,
            "cuInit has not succeeded");
    if (needs == Needs::kContext) {
      const CUresult sticky_error = current_context().sticky_error;
      if (sticky_error != CUDA_SUCCESS && on_failure == OnFailure::kSkip) return sticky_error;
    }
    body();
    return CUDA_SUCCESS;
  } catch (const Error& error) {
    if (*error.what() != '\0') {
      journal::record_warning("refused_call",
                              text(name, " returned ", name_of(error.code()), ": ", error.what()));
    }
    return error.code();
  } catch (const std::bad_alloc&) {
    return CUDA_ERROR_OUT_OF_MEMORY;
  } catch (const std::exception& error) {
    journal::record_fault("internal", text(name, ": a bug in tecc-sim: ", error.what()));
    return CUDA_ERROR_UNKNOWN;
  }
}

CUresult dispatch(std::string_view name, Needs needs, const std::function<void()>& body,
                  OnFailure on_failure) {
  Driver& state = driver();
  const std::scoped_lock lock(state.mutex);
  if (state.has_exited) return CUDA_ERROR_DEINITIALIZED;
  name = public_name(name);
  ++state.calls[std::string(name)];
  if (!is_due_to_fail(name)) return run_checked(name, needs, body, on_failure);

  journal::record_warning("injected_failure", text(name, " fails on request"));
  if (on_failure == OnFailure::kStillRun) run_checked(name, needs, body, on_failure);
  return name.find("Alloc") != std::string_view::npos ? CUDA_ERROR_OUT_OF_MEMORY
                                                      : CUDA_ERROR_UNKNOWN;
}

}  // namespace

Driver::Driver()
    : version(static_cast<int>(numeric_setting(kDriverVariable, kDefaultDriverVersion))),
      recycles_memory(numeric_setting(kRecycleVariable, 0) != 0),
      failing_call(setting(kFailCallVariable, "")),
      calls_until_failure(numeric_setting(kFailCountVariable, 0)) {
  machine.random_state = numeric_setting(kSeedVariable, 0);
  for (const auto name : std::views::split(setting(kDevicesVariable, kDefaultDevice), ',')) {
    const auto* profile =
        std::ranges::find(kProfiles, std::string_view(name.begin(), name.end()), &Profile::name);
    if (profile == kProfiles.end()) continue;
    contexts.push_back({static_cast<int>(contexts.size()), profile,
                        numeric_setting(kMemoryVariable, profile->memory_gib << 30)});
  }
}

Driver& driver() {
  // Never destroyed: a call from a late destructor must find it, and be told "deinitialised".
  static Driver* const state = [] {
    std::atexit(finish_process);
    return new Driver;
  }();
  return *state;
}

std::vector<Context*>& context_stack() {
  // Never destroyed either, since static destructors run after thread-local ones.
  thread_local auto* const stack = new std::vector<Context*>;
  return *stack;
}

Context& current_context() {
  require(!context_stack().empty(), CUDA_ERROR_INVALID_CONTEXT,
          "no context is current on this thread");
  Context& context = *context_stack().back();
  require(context.retains > 0, CUDA_ERROR_CONTEXT_IS_DESTROYED, "the current context was released");
  return context;
}

void destroy_context(Context& context) {
  Driver& state = driver();
  uint64_t unfinished = 0;
  for (const auto& stream : context.streams) {
    unfinished += std::ranges::count_if(stream->pending,
                                        [](const auto& operation) { return bool{operation.work}; });
    stream->completed = stream->issued();
    stream->pending.clear();
  }
  if (unfinished > 0 && context.sticky_error == CUDA_SUCCESS) {
    journal::record_warning("unsynchronised", text("nothing waited for ", unfinished,
                                                   " queued operations, so they never ran"));
  }

  std::vector<uint64_t> addresses;
  for (const auto& [address, allocation] : state.machine.memory.allocations()) {
    if (allocation.device != context.device) continue;
    addresses.push_back(address);
    count_leak("device_allocations", allocation.kind == Allocation::Kind::kDevice ? 1 : 0);
    count_leak("pinned_allocations", allocation.is_on_host() ? 1 : 0);
  }
  // At exit, other threads and later destructors may still read pinned memory.
  if (context.retains == 0) {
    for (const uint64_t address : addresses) state.machine.memory.release(address);
  }
  const auto drop = [&](const char* kind, auto& registry) {
    count_leak(kind, registry.count_in(context));
    registry.remove_all_of(context);
  };
  drop("streams", state.streams);
  drop("events", state.events);
  drop("graphs", state.graphs);
  drop("graphs", state.graph_execs);
  drop("modules", state.modules);
  state.functions.remove_all_of(context);
  state.graph_nodes.remove_all_of(context);
  context = {context.device, context.profile, context.memory_bytes};
}

CUresult call(std::string_view name, Needs needs, const std::function<void()>& body) {
  return dispatch(name, needs, body, OnFailure::kSkip);
}

CUresult release_call(std::string_view name, Needs needs, const std::function<void()>& body) {
  return dispatch(name, needs, body, OnFailure::kStillRun);
}

}  // namespace tecc::sim
