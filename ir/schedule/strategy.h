// The registry of implementations: the ways to run an op on a target.
//
// An op with a compute needs none: it then runs as a plain loop over its result.
#pragma once

#include <deque>

#include "ir/graph/model.h"
#include "ir/loop/kernel.h"
#include "tecc/target.h"

namespace tecc {

struct Packing;

/// A kernel's connection to its tensors. Fused neighbours are spliced in here, so a kernel never
/// knows of them.
class Ports {
 public:
  virtual ~Ports() = default;

  /// An element of an operand, in its compute type. A packed operand takes packed indices.
  virtual Expr in(int operand, const Indices& indices) = 0;
  /// Adds the statements that write an element of the result. Each is written once.
  virtual void out(const Indices& indices, Expr value) = 0;
  /// The dense storage of a result, for a plan that takes no epilogue.
  virtual const Buffer* result_buffer(int result) = 0;
  /// A constant operand in another packing, beside the one of its port.
  virtual const Buffer* packed_constant(int operand, const Packing& packing) = 0;
  /// A copy in another type of a buffer that the ports read, or null if that is no constant.
  virtual const Buffer* converted_constant(const Buffer* buffer, DType type) = 0;
};

/// A rearrangement of a constant operand, done while compiling.
struct Packing {
  DType dtype;
  Indices axes;  // as from make_variables
  Expr element;  // reads the constant as operand 0
  /// Optional: where the constant's element at the given indices is, unchanged.
  std::function<Indices(const Indices&)> indices_of;
  /// If not 0, an element holds several codes of so many bits, from its lowest bits up. One more
  /// index from `indices_of` then says which.
  int code_bits = 0;
  /// Contents that were worked out from the constant already. They replace `element`.
  std::optional<Tensor> contents;
};

struct InputPort {
  /// Whether cheap producers may be computed at each read. If not, a read is a load.
  bool takes_expression = false;
  std::optional<Packing> packing;
  /// Whether the kernel works at the target's precision, so that the operand may be stored in it.
  bool is_rounded = false;
};

using KernelBuild = std::function<void(KernelBuilder&, Ports&)>;

/// One configuration of an implementation for one node: what it asks of its tensors, and its loops.
struct KernelPlan {
  std::string config;
  std::map<int, InputPort> inputs;  // by operand; the others are plain
  /// How the kernel would like its result stored, outermost axis first. Empty is row-major.
  std::vector<int> result_order;
  bool takes_epilogue = true;
  /// Writes the loops directly, lowers a schedule, or calls a library (library_call.h).
  KernelBuild build;
  /// If not, `--tune` passes it over, though a tuning file may name it.
  bool is_worth_timing = true;
};

/// One way to build a plan, for the runs whose sizes and GPU meet `condition`.
struct Variant {
  Expr condition;
  KernelBuild build;
};

/// Builds them all. Each run launches the first whose condition holds.
KernelBuild dispatch(std::vector<Variant> variants);

struct Implementation {
  std::string name;
  std::string op;
  Device device = Device::kCpu;
  int priority = 0;  // the highest that does not decline is chosen
  /// Configurations, the most promising first. None declines the node.
  std::function<std::vector<KernelPlan>(const Node&, const Target&)> plan;
  bool is_builtin = true;
};

class Registry {
 public:
  void add(Implementation implementation);
  /// By falling priority; of two equal ones, the later added comes first.
  std::vector<const Implementation*> find(std::string_view op, Device device) const;

 private:
  std::deque<Implementation> implementations_;
};

/// Axis 1 moved to the end: the storage order in which convolutions are GEMMs.
std::vector<int> channels_last(int rank);

}  // namespace tecc
