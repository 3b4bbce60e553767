#pragma once

#include <mutex>

#include "tools/sim/driver/journal.h"
#include "tools/sim/driver/objects.h"
#include "tools/sim/machine/machine.h"

namespace tecc::sim {

// The limits that all profiles share.
inline constexpr std::array<int, 3> kLargestGrid = {0x7FFFFFFF, 65535, 65535};
inline constexpr std::array<int, 3> kLargestBlock = {1024, 1024, 64};
inline constexpr int kMostThreads = 1024;
inline constexpr int kMostRegisters = 65536;
inline constexpr int kDefaultSharedBytes = 48 * 1024;
inline constexpr int kMostParameterBytes = 4096;

// All the state of the stand-in. One call runs at a time.
struct Driver {
  Driver();

  std::mutex mutex;
  int version = kDefaultDriverVersion;
  bool is_initialised = false;
  bool has_exited = false;
  bool recycles_memory = false;
  std::deque<Context> contexts;  // one per device
  Machine machine;

  Registry<CUstream, Stream> streams{"stream"};
  Registry<CUevent, Event> events{"event"};
  Registry<CUgraph, Graph> graphs{"graph"};
  Registry<CUgraphNode, NodePlace> graph_nodes{"node"};
  Registry<CUgraphExec, GraphExec> graph_execs{"executable graph"};
  Registry<CUmodule, Module> modules{"module"};
  Registry<CUfunction, Function> functions{"function"};
  uint64_t launches = 0;
  int64_t cublas_objects = 0;  // handles and descriptors that are alive

  journal::Counts calls;
  journal::Counts leaks;
  std::string failing_call;          // empty: any
  uint64_t calls_until_failure = 0;  // 0: never
};

Driver& driver();

// The calling thread's stack of contexts.
std::vector<Context*>& context_stack();
// Throws unless a live context is current.
Context& current_context();
// Counts what the context still owns as leaked, and frees it.
void destroy_context(Context& context);

// What a call needs before it can run.
enum class Needs : uint8_t {
  kNothing,
  kInit,
  kContext,  // a current context on which no kernel has faulted
};

// The frame of every entry point: locks, counts, checks, injects failures and maps exceptions.
CUresult call(std::string_view name, Needs needs, const std::function<void()>& body);
// A call that releases something does so after a kernel's fault too, and when it is made to fail,
// as when a real driver reports an earlier error through it.
CUresult release_call(std::string_view name, Needs needs, const std::function<void()>& body);

}  // namespace tecc::sim
