// A model after fusion: kernels, and the steps that the host function takes to run them.
#pragma once

#include "ir/graph/model.h"
#include "ir/loop/kernel.h"

namespace tecc {

struct KernelParameters {
  std::vector<const Buffer*> buffers;
  Indices symbols;
  bool raises_faults = false;  // then the fault flag is the last parameter
};

/// The global buffers and the symbols of `body`, each in order of first use.
KernelParameters parameters_of(const Block& body);

/// cuda: 256 counters of a context, by which the blocks of a launch find out which comes last. They
/// are zero when a launch starts, and it leaves them so.
const Buffer* arrival_counters();

/// cuda: symbols of the run, for the GPU that it is on. The first is as in 86.
Index gpu_architecture();
/// No more than there are arrival counters.
Index gpu_multiprocessors();

struct Kernel {
  std::string name;
  std::string comment;
  KernelParameters parameters;  // fixed before loop passes, which may reorder or drop uses
  Block body;
  Expr condition = boolean(true);  // on symbols: the host launches it only where this holds
  /// cuda: those of its symbols that it reads from memory, so that a graph outlasts their values.
  Indices running_symbols;
};

/// In elements.
using BufferOffsets = std::map<const Buffer*, Index>;

struct Launch {
  size_t kernel;  // launches that differ only in their buffers, offsets and symbols share one
  std::vector<const Buffer*> buffers;
  std::string implementation;
  std::vector<std::string> nodes;  // the ONNX nodes that it covers
  Index flops;                     // a multiply-add counts as two; 0 in a mere copy
  const Node* root = nullptr;
  Substitution symbols;   // its own sizes, for the symbols of the kernel
  BufferOffsets offsets;  // where the kernel's tensors start in `buffers`, if not at 0
  /// For a profile: at most how many elements it reads, of buffers that it may not read whole.
  std::map<const Buffer*, Index> partial_reads;
};

/// A launch, or a node that the host runs itself.
struct Step {
  std::optional<Launch> launch;
  const Node* node = nullptr;
  std::vector<std::vector<Step>> regions;
};

using Steps = std::vector<Step>;

/// A buffer's constant contents. Packed ones are worked out only as they are written to a file.
struct Weight {
  std::vector<Tensor> sources;
  Indices axes;  // as from make_variables
  Expr element;  // reads `sources` as operands; if there is none, the only source is the contents
};

/// Valid while its graph is.
struct Program {
  const Graph* graph = nullptr;
  std::vector<Kernel> kernels;
  /// The checks of the inputs' sizes, which need no kernel to have run.
  std::vector<const Node*> input_checks;
  Steps steps;
  std::map<Value, const Buffer*> buffers;  // of the values that are stored
  std::vector<std::pair<const Buffer*, Weight>> weights;
  /// Whether each buffer gets an allocation of exactly its size, so that an overrun shows.
  bool isolates_tensors = false;
};

/// In program order.
void for_each_launch(const Steps& steps, const std::function<void(const Launch&)>& visitor);

}  // namespace tecc
