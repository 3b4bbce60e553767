#pragma once

#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <thread>
#include <vector>

#include "tools/sim/driver/error.h"
#include "tools/sim/machine/program.h"
#include "tools/sim/settings.h"

// What the driver's handles stand for.
namespace tecc::sim {

struct Stream;

// A device and its primary context.
struct Context {
  int device = 0;
  const Profile* profile = nullptr;
  uint64_t memory_bytes = 0;
  uint64_t allocated_bytes = 0;
  int retains = 0;
  CUresult sticky_error = CUDA_SUCCESS;  // a kernel's fault
  std::shared_ptr<Stream> legacy_stream;
  std::map<std::thread::id, std::shared_ptr<Stream>> per_thread_streams;
  std::vector<std::shared_ptr<Stream>> streams;  // in order of creation, until destroyed and idle
};

using Work = std::function<void(bool from_graph)>;

// The first `position` operations of a stream.
struct Mark {
  std::shared_ptr<Stream> stream;
  uint64_t position = 0;
};

// For each stream of a capture, how many of its operations are known to come earlier.
using Progress = std::map<const Stream*, uint64_t>;

struct Capture {
  Stream* origin = nullptr;
  CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_GLOBAL;
  std::thread::id thread;
  bool is_valid = true;
  bool has_ended = false;
  std::vector<Work> work;
};

struct Stream {
  struct Operation {
    std::vector<Mark> after;
    Work work;
  };

  Context* context = nullptr;
  bool is_blocking = true;  // is ordered with the legacy stream
  bool is_destroyed = false;
  std::deque<Operation> pending;
  uint64_t completed = 0;
  uint64_t polled = 0;       // the furthest position that a query has found unfinished
  uint64_t last_kernel = 0;  // the serial of the latest operation, if that is a launch

  std::shared_ptr<Capture> capture;
  Progress captured;

  uint64_t issued() const { return completed + pending.size(); }
};

struct Event {
  Context* context = nullptr;
  bool has_timing = true;
  Mark mark;  // no stream: never recorded
  std::shared_ptr<double> milliseconds;
  std::shared_ptr<Capture> capture;
  Progress captured;
};

// Where a kernel stands among the others. See Launch.
struct Serials {
  uint64_t own = 0;
  uint64_t overlapped = 0;
};

using NodeWork = std::function<void(Serials, bool from_graph)>;

struct GraphNode {
  CUgraphNode handle = nullptr;  // none, if it was captured
  CUgraphNodeType type = CU_GRAPH_NODE_TYPE_EMPTY;
  NodeWork work;
  Serials serials;
  std::vector<size_t> dependencies;
};

struct Graph {
  Context* context = nullptr;
  std::vector<GraphNode> nodes;
};

// What a node's handle stands for.
struct NodePlace {
  Context* context = nullptr;
  Graph* graph = nullptr;
  size_t position = 0;
};

struct GraphExec {
  Context* context = nullptr;
  std::shared_ptr<std::vector<GraphNode>> nodes;  // shared with the launches that are queued
  std::vector<size_t> order;
  Mark last_launch;
};

struct Module;

struct Function {
  Context* context = nullptr;
  Module* module = nullptr;
  Program program;
  int registers = 0;  // per thread; unknown for a module loaded as PTX
  uint32_t dynamic_shared_limit = 0;
};

struct Module {
  Context* context = nullptr;
  std::string ptx;
  int ptx_target = 0;
  int architecture = 0;
  std::map<std::string_view, Extent> variables;
  std::map<std::string_view, CUfunction> functions;
};

// Handles are numbers that are never reused, so a stale one is always noticed.
template <typename Handle, typename Object>
class Registry {
 public:
  explicit Registry(const char* kind) : kind_(kind) {}

  Handle add(std::shared_ptr<Object> object) {
    const auto handle = reinterpret_cast<Handle>(next_ += 16);
    objects_[handle] = std::move(object);
    return handle;
  }

  const std::shared_ptr<Object>& at(Handle handle) const {
    const auto found = objects_.find(handle);
    require(found != objects_.end(), CUDA_ERROR_INVALID_HANDLE, "the ", kind_,
            " does not exist, or no longer");
    return found->second;
  }

  void remove(Handle handle) {
    at(handle);
    objects_.erase(handle);
  }

  void remove_all_of(const Context& context) {
    std::erase_if(objects_, [&](const auto& entry) { return entry.second->context == &context; });
  }

  size_t count_in(const Context& context) const {
    size_t count = 0;
    for (const auto& [handle, object] : objects_) count += object->context == &context ? 1 : 0;
    return count;
  }

 private:
  const char* kind_;
  std::map<Handle, std::shared_ptr<Object>> objects_;
  static inline uintptr_t next_ = 0x1000;
};

}  // namespace tecc::sim
