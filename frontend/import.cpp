// The model's boundary: its inputs with their symbolic sizes, and its outputs.
#include "frontend/import.h"

#include <algorithm>
#include <charconv>
#include <cmath>

#include "frontend/coding.h"
#include "frontend/proto/reader.h"
#include "frontend/shape_limits.h"
#include "frontend/translate.h"
#include "ir/graph/tensor_ops.h"
#include "ir/ops/quantized.h"
#include "ir/support/names.h"

namespace tecc {
namespace {

/// Converters write these for sizes that they know nothing about, so they tie nothing together.
bool is_anonymous(const std::string& name) {
  return name.empty() || name == "?" || name == "None" || name == "-1";
}

using Branches = std::set<const OnnxGraph*>;

/// The values that only some runs read, each with the branches of If nodes that do.
std::map<std::string_view, Branches> find_conditional_reads(const OnnxGraph& graph) {
  std::map<std::string_view, Branches> readers;
  std::set<std::string_view> always_read;
  for (const Declaration& output : graph.outputs) always_read.insert(output.name);
  for (const OnnxNode& node : graph.nodes) {
    always_read.insert(node.inputs.begin(), node.inputs.end());
    const std::vector<const OnnxGraph*> subgraphs = subgraphs_of(node);
    for (const OnnxGraph* subgraph : subgraphs) {
      for (const std::string& name : subgraph->captures) {
        const auto reads_it = [&](const OnnxGraph* other) {
          return other->captures.contains(name);
        };
        if (node.op != "If" || std::ranges::all_of(subgraphs, reads_it)) always_read.insert(name);
        readers[name].insert(subgraph);
      }
    }
  }
  std::erase_if(readers, [&](const auto& entry) { return always_read.contains(entry.first); });
  return readers;
}

/// Gives each input its shape, from its declaration and the options.
class InputShapes {
 public:
  InputShapes(const OnnxGraph& graph, const ImportOptions& options)
      : options_(options), conditional_reads_(find_conditional_reads(graph)) {
    const std::vector<Declaration>& inputs = graph.inputs;
    std::set<std::string> input_names;
    std::set<std::string> dim_names;
    for (const Declaration& input : inputs) {
      input_names.insert(input.name);
      for (const OnnxDim& dim : input.dims.value_or(std::vector<OnnxDim>())) {
        if (!is_anonymous(dim.name)) dim_names.insert(dim.name);
        if (!conditional_reads_.contains(input.name)) always_read_names_.insert(dim.name);
      }
    }
    for (const auto& [name, bounds] : options.dims) {
      if (!dim_names.contains(name)) {
        refuse("no input has a dimension named '", name, "'; the names are ", dim_names);
      }
      if (bounds.min < 0 || bounds.min > bounds.max) refuse("'", name, "' has no possible size");
      named_[name] =
          bounds.min == bounds.max ? bounds.min : Index::symbol(name, bounds.min, bounds.max);
    }
    for (const auto& [name, sizes] : options.input_shapes) {
      const auto input = std::ranges::find(inputs, name, &Declaration::name);
      if (input == inputs.end()) {
        refuse("there is no input '", name, "'; the inputs are ", input_names);
      }
      if (std::ranges::any_of(sizes, [](int64_t size) { return size < 0; })) {
        refuse("the input '", name, "' cannot have the shape ", sizes);
      }
      if (input->dims) fix_named_dims(name, *input->dims, sizes);
    }
  }

  /// A name ties sizes together only in the runs that read them: a merged decoder's first call
  /// gets an empty cache, whose sizes are named like the encoder's. So an input that only some
  /// branches read has symbols of its own, until it `is_read`.
  Shape shape_of(const Declaration& input, bool is_read) {
    if (options_.input_shapes.contains(input.name)) {
      const Integers& sizes = options_.input_shapes.at(input.name);
      return {sizes.begin(), sizes.end()};
    }
    if (!input.dims) refuse("it declares no shape: give it one with --input-shape");
    Shape shape;
    for (const OnnxDim& dim : *input.dims) {
      if (dim.size >= 0) {
        shape.emplace_back(dim.size);
      } else if (is_anonymous(dim.name)) {
        const std::string name = cat(input.name, "_dim", shape.size());
        shape.push_back(anonymous_.try_emplace(name, Index::symbol(name)).first->second);
      } else {
        const auto readers = conditional_reads_.find(input.name);
        const bool is_tied = readers == conditional_reads_.end() ||
                             (is_read && always_read_names_.contains(dim.name));
        shape.push_back(named_size(dim.name, is_tied ? Branches() : readers->second));
      }
    }
    return shape;
  }

 private:
  Index named_size(const std::string& name, const Branches& readers) {
    const Index shared = named_.try_emplace(name, Index::symbol(name)).first->second;
    if (readers.empty() || shared.constant()) return shared;
    const Index own = Index::symbol(name, shared.lower_bound(), shared.upper_bound());
    return conditional_.try_emplace({name, readers}, own).first->second;
  }

  /// A size given for a named dimension also holds in the other inputs that have it.
  void fix_named_dims(const std::string& input, const std::vector<OnnxDim>& dims,
                      const Integers& sizes) {
    if (dims.size() != sizes.size()) {
      refuse("the input '", input, "' has ", dims.size(), " axes, so it cannot have the shape ",
             sizes);
    }
    for (size_t axis = 0; axis < dims.size(); ++axis) {
      const std::string& name = dims[axis].name;
      if (is_anonymous(name)) continue;
      const Interval bounds = options_.dims.contains(name) ? options_.dims.at(name) : Interval();
      if (sizes[axis] < bounds.min || sizes[axis] > bounds.max) {
        refuse("the shape ", sizes, " of the input '", input, "' breaks the bounds of '", name,
               "'");
      }
      named_[name] = sizes[axis];
    }
  }

  const ImportOptions& options_;
  std::map<std::string_view, Branches> conditional_reads_;
  std::set<std::string> always_read_names_;
  std::map<std::string, Index> named_;
  std::map<std::string, Index> anonymous_;
  std::map<std::pair<std::string, Branches>, Index> conditional_;
};

Datum add_input(Builder& builder, const std::string& name, ElementType type, const Shape& shape) {
  check_rank(shape.size());
  const int bits = bits_of(type);
  if (bits >= 8) {
    return Datum::tensor(builder.add_parameter({type.dtype, shape}, name), type.coding);
  }
  const Index count = product(shape);
  builder.set_origin({name}, name);
  const Value bytes = builder.add_parameter({DType::kU8, {ceildiv(count, 8 / bits)}}, name);
  const Value codes = slice(builder, unpack_codes(builder, bytes, bits), 0, 0, count);
  return Datum::tensor(reshape(builder, codes, shape), type.coding);
}

template <typename Number>
std::optional<Number> parse_number(std::string_view text) {
  if (text.starts_with('+')) text.remove_prefix(1);
  Number number{};
  const auto [end, error] = std::from_chars(text.begin(), text.end(), number);
  return error == std::errc() && end == text.end() ? std::optional(number) : std::nullopt;
}

/// As a Scalar holds it. Users also write 16000 as 16000.0 or 1.6e4.
std::optional<int64_t> parse_integer(const std::string& text, DType type) {
  if (type == DType::kBool && (text == "true" || text == "false")) return text == "true" ? 1 : 0;
  if (const auto large = parse_number<uint64_t>(text); large && type == DType::kU64) return *large;
  std::optional<int64_t> integer = parse_number<int64_t>(text);
  const double real = parse_number<double>(text).value_or(0.5);
  if (!integer && real == std::trunc(real) && std::abs(real) < 0x1p53) {
    integer = static_cast<int64_t>(real);
  }
  const bool wraps_around = type == DType::kU64 && integer < 0;
  return wraps_around || (type == DType::kBool && integer != 0 && integer != 1) ? std::nullopt
                                                                                : integer;
}

Tensor fixed_value(const Declaration& input, ElementType type, const std::string& text) {
  const std::vector<OnnxDim> dims = input.dims.value_or(std::vector<OnnxDim>());
  if (std::ranges::any_of(dims, [](const OnnxDim& dim) { return dim.size != 1; })) {
    refuse("--input-value is for an input that has exactly one element");
  }
  if (type.coding != Coding::kNone) refuse("--input-value cannot give a ", type);
  Tensor tensor(type.dtype, Integers(dims.size(), 1));
  bool fits = false;
  if (const auto real = parse_number<double>(text); real && is_float(type.dtype)) {
    tensor.set(0, {.real = *real});
    fits = std::isinf(tensor.number_at(0)) == std::isinf(*real);
  } else if (const auto integer = parse_integer(text, type.dtype)) {
    tensor.set(0, {.integer = *integer});
    fits = tensor.at(0).integer == *integer;
  }
  if (!fits) refuse("'", text, "' is no value of its type, ", type);
  return tensor;
}

void check_fixed_inputs(const std::vector<Declaration>& inputs, const ImportOptions& options) {
  std::set<std::string> names;
  for (const Declaration& input : inputs) names.insert(input.name);
  for (const auto& [name, text] : options.input_values) {
    if (!names.contains(name)) refuse("there is no input '", name, "'; the inputs are ", names);
  }
}

Value as_output(Builder& builder, const Declaration& declared, const Datum& output) {
  if (!output.is_tensor()) {
    refuse("the output '", declared.name, "' is ", output, ": only tensors are supported");
  }
  const ElementType type = output.type();
  if (!output.labels && declared.type_code != 0 && declared.type_code != onnx_code_of(type)) {
    refuse("the output '", declared.name, "' is declared as ", element_type(declared.type_code),
           ", but the graph gives ", type);
  }
  builder.set_origin({declared.name}, declared.name);
  return bits_of(type) < 8 ? pack_codes(builder, output.value, bits_of(type)) : output.value;
}

/// The C API gives these names as C strings.
void check_names(const std::vector<Declaration>& declarations) {
  for (const Declaration& declared : declarations) {
    if (declared.name.find('\0') == std::string::npos) continue;
    refuse("the name ", c_string(declared.name), " of an input or output has a zero byte");
  }
}

Graph import_model(const OnnxModel& model, const ImportOptions& options) {
  if (model.graph.outputs.empty()) refuse("the model has no outputs");
  check_names(model.graph.inputs);
  check_names(model.graph.outputs);
  check_fixed_inputs(model.graph.inputs, options);
  refuse_unsupported_ops(model);
  Builder builder;
  Graph graph;
  InputShapes shapes(model.graph, options);
  Data inputs;
  ShapesWhenRead shapes_when_read;
  for (const Declaration& input : model.graph.inputs) {
    try {
      if (!input.is_tensor) refuse("only tensors are supported, not sequences, maps or optionals");
      const ElementType type = element_type(input.type_code);
      if (const auto fixed = options.input_values.find(input.name);
          fixed != options.input_values.end()) {
        builder.set_origin({}, input.name);
        inputs.push_back(Datum::tensor(builder.constant(fixed_value(input, type, fixed->second))));
        continue;
      }
      graph.inputs.push_back(spec_of(input.name, type, shapes.shape_of(input, false)));
      inputs.push_back(add_input(builder, input.name, type, graph.inputs.back().shape));
      const Shape tied = shapes.shape_of(input, true);
      if (tied != graph.inputs.back().shape) shapes_when_read[inputs.back().value] = tied;
    } catch (const UserError& error) {
      refuse("the input '", input.name, "': ", error.what());
    }
  }
  const Data outputs = translate(builder, model, inputs, shapes_when_read);
  Values results;
  for (size_t k = 0; k < outputs.size(); ++k) {
    const Declaration& declared = model.graph.outputs[k];
    results.push_back(as_output(builder, declared, outputs[k]));
    graph.outputs.push_back(spec_of(declared.name, outputs[k].type(), outputs[k].value.shape()));
    if (outputs[k].labels) graph.outputs.back().labels = *outputs[k].labels;
  }
  graph.main = builder.end_region(results);
  return graph;
}

}  // namespace

Graph import_onnx(const std::string& path, const ImportOptions& options) {
  return import_model(read_model(path), options);
}

Graph import_onnx_text(const std::string& text, const ImportOptions& options) {
  return import_model(read_model_text(text), options);
}

}  // namespace tecc
