// Finds where a library parts from the reference evaluator.
#pragma once

#include "tools/compile/verify/verify.h"

namespace tecc {

/// One evaluation of the imported graph.
struct Reference {
  std::vector<Tensor> inputs;      // as a Runner takes them
  std::vector<Tensor> parameters;  // the same, as the graph does
  std::vector<Tensor> outputs;
  std::map<Value, Tensor> values;
};

/// Fills in `outputs` and `values`.
void evaluate_reference(const Graph& graph, Reference& reference);

/// In such a model, one value that rounds the other way changes many after it, so right answers
/// lie far apart.
bool quantizes_activations(const Graph& graph);

/// Judges each kernel of such a model on the inputs that it got, and lets codes differ by one step.
/// `outputs` are the library's. Gives a few lines about the first fault, if there is one.
std::optional<std::string> find_fault_between_roundings(const Suspect& suspect,
                                                        const Reference& reference,
                                                        const std::vector<Tensor>& outputs,
                                                        double tolerance);

/// A few lines that name the first ONNX node whose result differs, and say why it may.
std::string find_first_difference(const Suspect& suspect, const Reference& reference,
                                  double tolerance);

}  // namespace tecc
