#include "codegen/emit/host_file.h"

#include <algorithm>

#include "codegen/emit/host_writer.h"
#include "codegen/emit/shape_functions.h"
#include "runtime/program.h"

namespace tecc {
namespace {

using Texts = std::vector<std::string>;

std::string dims_text(const Shape& shape, const Indices& symbols) {
  Texts dims;
  for (const Index dim : shape) {
    const auto symbol = std::ranges::find(symbols, dim);
    const std::string source = dim.constant()            ? "TECC_DIM_FIXED"
                               : symbol == symbols.end() ? "TECC_DIM_DERIVED"
                                                         : cat(symbol - symbols.begin());
    dims.push_back(
        cat("{", source, ", ", dim.constant().value_or(0), ", ", c_string(to_string(dim)), "}"));
  }
  return dims.empty() ? "NULL" : cat("(const tecc_dim[]){", join(dims), "}");
}

std::string tensor_row(const TensorSpec& tensor, const Indices& symbols) {
  return cat("{", c_string(tensor.name), ", ", int{tensor.type_code}, ", ", int{tensor.type_bits},
             ", ", tensor.shape.size(), ", ", dims_text(tensor.shape, symbols), "}");
}

Texts write_states(Code& code, const Program& program) {
  const Graph& graph = *program.graph;
  if (graph.states.empty()) return {};
  const Indices symbols = input_symbols(graph);
  Texts rows;
  for (const StateSpec& state : graph.states) {
    const Value parameter(*graph.main.parameters[graph.inputs.size() + rows.size()]);
    const DType type = program.buffers.at(parameter)->type;
    const TensorSpec stored =
        type == parameter.dtype() ? state.tensor : TensorSpec::of("", {type, {}});
    rows.push_back(cat("{", tensor_row(state.tensor, symbols), ", ",
                       dims_text(state.fresh, symbols), ", ", state.growing_axis.value_or(-1), ", ",
                       state.batch_axis.value_or(-1), ", ", state.may_stay ? 1 : 0, ", ",
                       int{stored.type_code}, ", ", int{stored.type_bits}, "}"));
  }
  return {write_table(code, "tecc_state_spec", "state", rows), ".state_room = state_room"};
}

Texts write_signature(Code& code, const Graph& graph) {
  const Indices symbols = input_symbols(graph);
  Texts symbol_rows;
  for (const Index symbol : symbols) {
    const std::string most =
        symbol.upper_bound() == kUnbounded ? "INT64_MAX" : cat(symbol.upper_bound());
    symbol_rows.push_back(
        cat("{", c_string(symbol.name()), ", ", symbol.lower_bound(), ", ", most, "}"));
  }
  const auto rows_of = [&](const std::vector<TensorSpec>& tensors) {
    Texts rows;
    for (const TensorSpec& tensor : tensors) rows.push_back(tensor_row(tensor, symbols));
    return rows;
  };
  return {write_table(code, "tecc_symbol", "symbol", symbol_rows),
          write_table(code, "tecc_tensor_spec", "input", rows_of(graph.inputs)),
          write_table(code, "tecc_tensor_spec", "output", rows_of(graph.outputs))};
}

Texts label_literals(const ClassLabels& labels) {
  Texts literals;
  if (const auto* names = std::get_if<Texts>(&labels)) {
    for (const std::string& name : *names) literals.push_back(c_string(name));
  } else {
    for (const int64_t number : std::get<std::vector<int64_t>>(labels)) {
      literals.push_back(number == INT64_MIN ? "INT64_MIN" : cat(number));
    }
  }
  return literals;
}

std::string labels_row(const TensorSpec& output) {
  if (!output.labels) return "{0}";
  const Texts literals = label_literals(*output.labels);
  const bool are_names = std::holds_alternative<Texts>(*output.labels);
  return cat("{", literals.size(),
             are_names ? ", .names = (const char* const[]){" : ", .numbers = (const int64_t[]){",
             join(literals), "}}");
}

/// Gives the program's field, if any output has labels.
Texts write_labels(Code& code, const std::vector<TensorSpec>& outputs) {
  const auto has_labels = [](const TensorSpec& output) { return output.labels.has_value(); };
  if (std::ranges::none_of(outputs, has_labels)) return {};
  Texts rows;
  for (const TensorSpec& output : outputs) rows.push_back(labels_row(output));
  write_table(code, "model_labels", "output_label", rows);
  return {".output_labels = model_output_labels"};
}

std::string type_name(const TensorSpec& tensor) {
  // By DLPack's type code.
  static const std::map<int, std::string> kFamilies{
      {0, "int"}, {1, "uint"}, {2, "float"}, {4, "bfloat"}};
  static const std::map<int, std::string> kTypes{
      {6, "bool"},          {10, "float8_e4m3fn"},   {11, "float8_e4m3fnuz"},
      {12, "float8_e5m2"},  {13, "float8_e5m2fnuz"}, {14, "float8_e8m0fnu"},
      {17, "float4_e2m1fn"}};
  if (kTypes.contains(tensor.type_code)) return kTypes.at(tensor.type_code);
  return cat(kFamilies.at(tensor.type_code), int{tensor.type_bits});
}

}  // namespace

std::string write_table(Code& code, const std::string& type, const std::string& item,
                        const Texts& rows) {
  if (rows.empty()) return cat(".", item, "_count = 0");
  const std::string name = item + (item.ends_with("ch") ? "es" : "s");
  code.block(
      cat("static ", type, " const model_", name, "[] ="),
      [&] {
        for (const std::string& row : rows) code.line(row, ",");
      },
      "};");
  code.line();
  return cat(".", item, "_count = ", rows.size(), ", .", name, " = model_", name);
}

std::string describe_type(const TensorSpec& tensor) {
  return cat(type_name(tensor), tensor.shape);
}

std::string write_host_file(const Program& program, const Backend& backend,
                            const DeviceCode& device_code, const HostWeights& weights,
                            const std::map<std::string, std::string>& metadata,
                            ProgramPlace place) {
  const Target& target = backend.target();
  Code code;
  code.comment(
      "Generated by tecc: the model's signature, and the host function that runs its kernels.");
  code.line("#include \"runtime/kernel/host.h\"\n#include \"runtime/model_abi.h\"\n");
  code.line(weights.declarations);
  code.line(device_code.declarations);

  Texts fields = write_signature(code, *program.graph);
  for (const std::string& field : write_labels(code, program.graph->outputs))
    fields.push_back(field);
  for (const std::string& field : write_states(code, program)) fields.push_back(field);
  Texts properties;
  for (const auto& [key, value] : metadata) {
    properties.push_back(cat("{", c_string(key), ", ", c_string(value), ", ", value.size(), "}"));
  }
  fields.push_back(write_table(code, "model_metadata_item", "metadata_item", properties));
  Texts launches;
  for_each_launch(program.steps, [&](const Launch& launch) {
    launches.push_back(
        cat("{", c_string(program.kernels[launch.kernel].name), ", ", launch.kernel, "}"));
  });
  fields.push_back(write_table(code, "tecc_launch", "launch", launches));
  Texts faults;
  for (const std::string& message : device_code.faults) faults.push_back(c_string(message));
  fields.push_back(write_table(code, "const char*", "fault", faults));

  write_shape_functions(code, program);
  code.line();
  const size_t workspaces =
      write_run_function(code, program, device_code, target.device, weights.offsets);
  code.line();
  if (place.position + 1 < place.count) {
    code.line("extern const tecc_program tecc_program_", place.position + 1, ";");
    fields.push_back(cat(".fallback = &tecc_program_", place.position + 1));
  }
  code.block(
      place.position == 0 ? "tecc_program tecc_this_program ="
                          : cat("const tecc_program tecc_program_", place.position, " ="),
      [&] {
        code.line(".backend = &tecc_", target.device, "_backend,");
        code.line(".precision = ", c_string(to_string(target.precision)), ",");
        code.line(".arch = ", c_string(backend.hardware()), ",");
        for (const std::string& field : fields) code.line(field, ",");
        for (const std::string& field : device_code.program_fields) code.line(field, ",");
        code.line(".workspace_count = ", workspaces, ",");
        if (program.isolates_tensors) code.line(".isolates_tensors = 1,");
        code.line(weights.fields, ",");
        code.line(".output_shapes = output_shapes, .run = run, .launch_costs = launch_costs,");
      },
      "};");
  return code.text();
}

std::string write_header(const Graph& graph, const Backend& backend, const std::string& abi) {
  Code code;
  code.line("/* A model compiled by tecc for ", backend.hardware(), ", in ",
            backend.target().precision, ".");
  for (const auto* tensors : {&graph.inputs, &graph.outputs}) {
    code.line(" *\n * ", tensors == &graph.inputs ? "Inputs:" : "Outputs:");
    for (size_t k = 0; k < tensors->size(); ++k) {
      const std::string type = c_string(describe_type((*tensors)[k]));
      code.line(" *   ", k, "  ", c_string((*tensors)[k].name), "  ",
                type.substr(1, type.size() - 2));
      if (const auto& labels = (*tensors)[k].labels)
        code.line(" *      Labels: ", join(label_literals(*labels)));
    }
  }
  if (!graph.states.empty()) code.line(" *\n * State:");
  for (size_t k = 0; k < graph.states.size(); ++k) {
    const TensorSpec& tensor = graph.states[k].tensor;
    const std::string type = c_string(describe_type(tensor));
    code.line(" *   ", k, "  ", c_string(tensor.name), "  ", type.substr(1, type.size() - 2));
  }
  code.line(" */\n");
  return code.text() + abi;
}

std::string write_embedding(const std::string& symbol, const std::string& path,
                            std::optional<FilePart> part) {
  Code code;
  code.line(
      "/* On x86-64 this section lies beyond the code and data, so it may be of any size. */");
  code.line(
      "#ifdef __x86_64__\n.section .lrodata, \"a\", %progbits\n#else\n.section .rodata\n#endif");
  code.line(".balign ", TECC_ALIGNMENT);
  const auto label = [&](const std::string& name) {
    code.line(".globl ", name, "\n.hidden ", name, "\n", name, ":");
  };
  if (!part || part->begin == 0) label(symbol + "_begin");
  code.line(".incbin ", c_string(path),
            part ? cat(", ", part->begin, ", ", part->end - part->begin) : "");
  if (!part || part->end == part->file_size) {
    label(symbol + "_end");
    code.line(".byte 0 /* ends the file, if it is text */");
  }
  code.line(".section .note.GNU-stack, \"\", %progbits");
  return code.text();
}

}  // namespace tecc
