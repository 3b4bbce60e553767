#include "codegen/emit/shape_functions.h"

#include "codegen/emit/host_writer.h"

namespace tecc {
namespace {

void write_output_shapes(Code& code, const Program& program) {
  HostWriter writer(code, *program.graph, "symbols");
  for (const Node* check : program.input_checks) writer.write_requirement(*check);
  for (size_t output = 0; output < program.graph->outputs.size(); ++output) {
    const Shape& shape = program.graph->outputs[output].shape;
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      const Index size = writer.depends_only_on_inputs(shape[axis]) ? shape[axis] : -1;
      code.line("shapes[", output, "][", axis, "] = ", writer.index(size), ";");
    }
  }
  code.line("return 0;");
}

void write_launch_costs(Code& code, const Program& program) {
  HostWriter writer(code, *program.graph, "symbols");
  std::map<std::string, size_t> known;
  std::vector<std::string> distinct_costs;
  std::vector<std::string> choices;
  for_each_launch(program.steps, [&](const Launch& launch) {
    const std::string cost =
        writer.has_sizes_from_data(launch) ? "{0, 0}" : writer.cost_text(launch);
    const auto [choice, is_new] = known.emplace(cost, distinct_costs.size());
    if (is_new) distinct_costs.push_back(cost);
    choices.push_back(cat(choice->second));
  });
  if (choices.empty()) return;
  code.list("const tecc_cost distinct[] = {", distinct_costs, "};");
  code.list("static const int32_t choices[] = {", choices, "};");
  code.line("for (size_t k = 0; k < ", choices.size(), "; ++k) costs[k] = distinct[choices[k]];");
}

}  // namespace

void write_shape_functions(Code& code, const Program& program) {
  code.block("static int32_t output_shapes(const int64_t* symbols, int64_t* const* shapes)",
             [&] { write_output_shapes(code, program); });
  code.line();
  code.block("static void launch_costs(const int64_t* symbols, tecc_cost* costs)",
             [&] { write_launch_costs(code, program); });
  if (program.graph->states.empty()) return;
  code.line();
  code.block("static int64_t state_room(const int64_t* symbols)", [&] {
    HostWriter writer(code, *program.graph, "symbols");
    code.line("return ", writer.index(writer.state_room()), ";");
  });
}

}  // namespace tecc
