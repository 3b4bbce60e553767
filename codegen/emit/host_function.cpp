#include "codegen/emit/host_function.h"

#include <algorithm>
#include <span>

#include "codegen/emit/host_writer.h"
#include "codegen/emit/launcher.h"
#include "ir/ops/ops.h"
#include "ir/ops/state.h"

namespace tecc {
namespace {

using Texts = std::vector<std::string>;

// A C compiler's time grows faster than a function's length, so longer runs are split up.
constexpr size_t kMostLaunchesInFunction = 64;

class RunWriter : public HostWriter {
 public:
  /// `functions` gets those that the run function calls.
  RunWriter(Code& code, Code& functions, const Program& program, const DeviceCode& device_code,
            Device device, const WeightOffsets& weights)
      : HostWriter(code, *program.graph, "call->symbols"),
        functions_(functions),
        program_(program),
        device_code_(device_code),
        device_(device),
        arenas_(device_code.arenas) {
    for (const auto& [value, buffer] : program.buffers) shapes_[buffer] = value.shape();
    const Region& main = program.graph->main;
    const size_t inputs = program.graph->inputs.size();
    for (size_t k = 0; k < main.parameters.size(); ++k) {
      code.line("char* const ", pointer(Value(*main.parameters[k])), " = call->",
                k < inputs ? cat("inputs[", k, "];") : cat("states[", k - inputs, "];"));
    }
    for (const auto& [buffer, data] : program.weights) {
      addresses_[buffer] = {cat("(char*)call->weights + ", weights.at(buffer))};
      if (program.isolates_tensors) isolate_weight(buffer);
    }
    addresses_[arrival_counters()] = {"(char*)call->arrivals"};
    if (!program.graph->states.empty()) {
      code.line("const int64_t ", name_of(state_capacity()), " = call->capacity;");
    }
    if (device == Device::kCuda) {
      ceilings_ = write_ceilings(code, *this, running_symbols(*program.graph));
      for (const Index symbol : {gpu_architecture(), gpu_multiprocessors()}) {
        code.line("const int64_t ", name_of(symbol), " = call->", symbol.name(), ";");
      }
    }
    for (size_t k = 0; k < main.results.size(); ++k) {
      pending_outputs_[program.buffers.at(main.results[k])] = k;
    }
    for (size_t k = 0; k < program.kernels.size(); ++k) {
      write_launcher(functions, program.kernels[k], device_code.calls[k], device);
    }
    write_steps(program.steps);
    // An empty output may have no kernel.
    for (const Value output : main.results) write_output(program.buffers.at(output));
    code.line("return 0;");
  }

  size_t workspace_count() const { return workspace_count_; }

 private:
  /// The C types of variables, by name.
  using Variables = std::map<std::string, std::string>;

  /// Of a buffer that has no variable, as a model may have many thousands of them.
  struct Address {
    std::string text;
    Variables uses;
  };

  std::string pointer(Value value) {
    const Buffer* buffer = program_.buffers.at(value);
    return addresses_.contains(buffer) ? addresses_.at(buffer).text : name_of(buffer);
  }

  std::string bytes(DType type, const Shape& shape) {
    Index fixed = byte_size(type);
    for (const Index dim : shape) fixed = dim.constant() ? fixed * dim : fixed;
    std::string text = index(fixed);
    for (const Index dim : shape) {
      if (!dim.constant()) text = cat("size_product(", text, ", ", index(dim), ")");
    }
    return text;
  }

  std::string bytes(Value value) { return bytes(value.dtype(), value.shape()); }

  void write_try(const std::string& function, const Texts& arguments) {
    write_try(code(), function, arguments);
  }

  static void write_try(Code& code, const std::string& function, const Texts& arguments) {
    code.list(cat("TECC_TRY(", function, "("), concatenated(Texts{"call"}, arguments), "));");
  }

  std::string shape_text(const Shape& shape) {
    Texts dims;
    for (const Index dim : shape) dims.push_back(index(dim));
    return dims.empty() ? "NULL" : cat("(const int64_t[]){", join(dims), "}");
  }

  void write_output(const Buffer* buffer) {
    const auto pending = pending_outputs_.extract(buffer);
    if (pending.empty()) return;
    const std::string shape = shape_text(program_.graph->outputs[pending.mapped()].shape);
    code().line("void* ", name_of(buffer), ";");
    write_try("tecc_output", {cat(pending.mapped()), shape, "&" + name_of(buffer)});
  }

  std::string bytes(const Buffer* buffer) {
    return bytes(buffer->type, shapes_.contains(buffer) ? shapes_[buffer] : Shape{buffer->size});
  }

  /// It stays the same from token to token, and so do the addresses of the buffers above it.
  std::string room_for(const Buffer* buffer) {
    const Shape shape = shapes_.contains(buffer) ? shapes_[buffer] : Shape{buffer->size};
    const Shape roomy = substitute(shape, ceilings_);
    return roomy == shape ? bytes(buffer)
                          : cat("size_max(", bytes(buffer), ", ", bytes(buffer->type, roomy), ")");
  }

  void isolate(const Buffer* buffer) {
    code().line("char* ", name_of(buffer), ";");
    write_try("tecc_workspace",
              {cat(workspace_count_++), bytes(buffer), "0", "&" + name_of(buffer)});
  }

  void isolate_weight(const Buffer* buffer) {
    isolate(buffer);
    const Address embedded = addresses_.extract(buffer).mapped();
    write_try("tecc_copy", {name_of(buffer), embedded.text, bytes(buffer)});
  }

  /// Buffers that end at the same place share an entry of `ends`, so repeated layers add none.
  void write_arena(const Arena& arena) {
    if (program_.isolates_tensors) {
      for (const Placement& placement : arena) isolate(placement.buffer);
      return;
    }
    const std::string base = new_name("workspace");
    const std::string ends = new_name("ends");
    const auto highest = [&](const std::set<size_t>& entries) {
      std::string text;
      for (const size_t entry : entries) {
        const std::string end = cat(ends, "[", entry, "]");
        text = text.empty() ? end : cat("size_max(", text, ", ", end, ")");
      }
      return text.empty() ? "0" : text;
    };
    std::map<Texts, size_t> known_ends;  // by start and size
    std::vector<Texts> extents;
    std::vector<size_t> end_entries;  // by placement
    std::set<size_t> tops;
    for (const auto& [buffer, lower_placements] : arena) {
      std::set<size_t> below;
      for (const size_t lower : lower_placements) below.insert(end_entries[lower]);
      const Texts extent{highest(below), room_for(buffer)};
      addresses_[buffer] = {cat(base, " + ", extent[0]),
                            {{base, "char*"}, {ends, "const int64_t*"}}};
      const auto [known, is_new] = known_ends.emplace(extent, extents.size());
      end_entries.push_back(known->second);
      if (!is_new) continue;
      extents.push_back(extent);
      for (const size_t lower : below) tops.erase(lower);
      tops.insert(known->second);
    }
    code().line("int64_t ", ends, "[", extents.size(), "];");
    for (size_t k = 0; k < extents.size(); ++k) {
      code().list(cat(ends, "[", k, "] = end_of("), extents[k], ");");
    }
    code().line("char* ", base, ";");
    write_try("tecc_workspace", {cat(workspace_count_++), highest(tops), "0", "&" + base});
  }

  Indices launcher_sizes(const Launch& launch) const {
    Indices sizes =
        symbols_of_launcher(program_.kernels[launch.kernel], device_code_.calls[launch.kernel]);
    for (Index& size : sizes) size = launch.symbols.at(size);
    return sizes;
  }

  void write_launch(Code& code, const Launch& launch) {
    const std::string& kernel = program_.kernels[launch.kernel].name;
    const size_t number = launch_count_++;
    const std::string cost = has_sizes_from_data(launch) ? cost_text(launch) : "";
    Texts arguments{cat(number)};
    for (const Buffer* buffer : launch.buffers) {
      arguments.push_back(name_of(buffer));
      if (!launch.offsets.contains(buffer)) continue;
      const Index skipped = launch.offsets.at(buffer) * byte_size(buffer->type);
      arguments.back() = cat("(char*)", arguments.back(), " + (", index(skipped), ")");
    }
    for (const Index size : launcher_sizes(launch)) arguments.push_back(index(size));
    const Indices symbols =
        device_ == Device::kCuda ? program_.kernels[launch.kernel].running_symbols : Indices();
    for (const Index symbol : symbols) {
      const Indices all = input_symbols(*program_.graph);
      arguments.push_back(cat("call->device_symbols + ",
                              std::ranges::find(all, launch.symbols.at(symbol)) - all.begin()));
    }
    Texts nodes;
    for (const std::string& node : launch.nodes) nodes.push_back(c_string(node));
    code.comment(cat(kernel, nodes.empty() ? "" : ": ", join(nodes)));
    code.block("", [&] {
      for (const Buffer* buffer : launch.buffers) {
        if (addresses_.contains(buffer)) {
          code.line("char* const ", name_of(buffer), " = ", addresses_.at(buffer).text, ";");
        }
      }
      if (!cost.empty()) {
        code.line("if (call->costs) call->costs[", number, "] = (tecc_cost)", cost, ";");
      }
      write_try(code, "launch_" + kernel, arguments);
    });
  }

  Variables variables_used_by(const Launch& launch) {
    Variables used;
    for (const Buffer* buffer : launch.buffers) {
      if (const auto address = addresses_.find(buffer); address != addresses_.end()) {
        used.insert(address->second.uses.begin(), address->second.uses.end());
      } else {
        used[name_of(buffer)] = "char*";
      }
    }
    Indices sizes = launcher_sizes(launch);
    for (const Buffer* buffer : launch.buffers) {
      if (launch.offsets.contains(buffer)) sizes.push_back(launch.offsets.at(buffer));
    }
    if (has_sizes_from_data(launch)) sizes = concatenated(sizes, cost(launch));
    for (const Index size : sizes) index(size);  // which defines its long atoms here
    for (const std::string& name : defined_names(sizes)) used[name] = "int64_t";
    return used;
  }

  void write_part(std::span<const Step> steps) {
    Variables used;
    for (const Step& step : steps) used.merge(variables_used_by(*step.launch));
    Texts parameters;
    Texts arguments;
    for (const auto& [name, type] : used) {
      parameters.push_back(cat(type, " ", name));
      arguments.push_back(name);
    }
    const std::string function = cat("run_from_launch_", launch_count_);
    write_helper(functions_, function, parameters, [&] {
      for (const Step& step : steps) write_launch(functions_, *step.launch);
      functions_.line("return 0;");
    });
    write_try(function, arguments);
  }

  void write_launches(std::span<const Step> steps) {
    for (const Step& step : steps) {
      if (arenas_.contains(&step)) write_arena(arenas_.at(&step));
      for (const Buffer* buffer : step.launch->buffers) write_output(buffer);
    }
    if (launch_count_ + steps.size() <= kMostLaunchesInFunction) {
      for (const Step& step : steps) write_launch(code(), *step.launch);
      return;
    }
    for (size_t first = 0; first < steps.size(); first += kMostLaunchesInFunction) {
      write_part(steps.subspan(first, std::min(kMostLaunchesInFunction, steps.size() - first)));
    }
  }

  void declare_symbols(const Node& node) {
    for (const Index symbol : symbols_bound_by(node)) {
      code().line("int64_t ", name_of(symbol), " = 0;");
    }
  }

  void write_binding(const Node& node) {
    const Indices symbols = symbols_bound_by(node);
    if (node.operands.empty()) {
      code().line("int64_t ", name_of(symbols[0]), ";");
      write_try("tecc_random_seed", {"&" + name_of(symbols[0])});
      return;
    }
    const Value source = node.operands[0];
    const bool is_computed_here = is_produced_by(source, "symbolic");
    const std::string values = new_name("values");
    if (!is_computed_here) {
      code().line(c_type(source.dtype()), " ", values, "[", symbols.size(), "];");
      write_try("tecc_read", {values, pointer(source), "sizeof " + values});
    }
    for (size_t k = 0; k < symbols.size(); ++k) {
      const Index symbol = symbols[k];
      const std::string value =
          is_computed_here
              ? expr(source.producer()->attribute<Exprs>("elements")[k])
              : cat(values, "[", k, "]", source.dtype() == DType::kBool ? " != 0" : "");
      code().line("const int64_t ", name_of(symbol), " = ", value, ";");
      // The algebra takes the bounds for granted, so they are compared as text.
      Texts outside;
      if (symbol.lower_bound() != -kUnbounded) {
        outside.push_back(cat(name_of(symbol), " < ", symbol.lower_bound()));
      }
      if (symbol.upper_bound() != kUnbounded) {
        outside.push_back(cat(name_of(symbol), " > ", symbol.upper_bound()));
      }
      if (outside.empty()) continue;
      const std::string subject =
          cat(node.origins.empty() ? "" : cat("node '", node.origins[0], "': "), symbol.name());
      code().block(cat("if (", join(outside, " || "), ")"), [&] {
        code().list("return tecc_broken_constraint(",
                    {"\"%s cannot be %lld\"", c_string(subject), "(long long)" + name_of(symbol)},
                    ");");
      });
    }
  }

  /// Gives `value` a workspace of its own.
  void declare_variable(Value value) {
    code().line("char* ", pointer(value), ";");
    slots_[value] = workspace_count_++;
  }

  /// An empty tensor has no kernel, and so no memory.
  void write_copy(const std::string& destination, Value source) {
    if (product(source.shape()) == 0) return;
    write_try("tecc_copy", {destination, pointer(source), bytes(source)});
  }

  void write_assignment(Value variable, Value source) {
    write_try("tecc_workspace",
              {cat(slots_.at(variable)), bytes(source), "0", "&" + pointer(variable)});
    write_copy(pointer(variable), source);
  }

  /// Sets the node's symbols among the `declared` sizes, all at once: one may depend on another.
  void write_size_assignments(const Node& node, const Shape& declared, const Shape& actual) {
    std::vector<std::pair<Index, std::string>> assignments;
    for (size_t k = 0; k < declared.size(); ++k) {
      if (declared[k] == actual[k] || !mentions_any(declared[k], symbols_bound_by(node))) continue;
      assignments.emplace_back(declared[k], new_name("next_size"));
      code().line("const int64_t ", assignments.back().second, " = ", index(actual[k]), ";");
    }
    for (const auto& [symbol, value] : assignments) code().line(name_of(symbol), " = ", value, ";");
  }

  void write_assignments(const Node& node, const Values& variables, const Values& sources) {
    Shape declared;
    Shape actual;
    for (size_t k = 0; k < variables.size(); ++k) {
      write_assignment(variables[k], sources[k]);
      declared = concatenated(declared, variables[k].shape());
      actual = concatenated(actual, sources[k].shape());
    }
    write_size_assignments(node, declared, actual);
  }

  void write_scope(const std::string& head, const std::function<void()>& body) {
    code().block(head, [&] { scope(body); });
  }

  void write_if(const Step& step) {
    const Node& node = *step.node;
    declare_symbols(node);
    Values results;
    for (const ValueInfo& result : node.results) declare_variable(results.emplace_back(result));
    for (size_t side = 0; side < 2; ++side) {
      write_scope(side == 0 ? cat("if (", expr(node.attribute<Expr>("condition")), ")") : "else",
                  [&] {
                    write_steps(step.regions[side]);
                    write_assignments(node, results, node.regions[side].results);
                  });
    }
  }

  void write_stacking(const Node& node, Value stack, Value slice) {
    const Index counter = node.attribute<Index>("counter");
    const Shape declared = trimmed(stack.shape(), 1);
    for (size_t axis = 0; axis < declared.size(); ++axis) {
      write_check(equal(counter, Index(0)) || equal(declared[axis], slice.shape()[axis]),
                  "a loop must give slices of one shape on every trip");
    }
    write_size_assignments(node, declared, slice.shape());
    const auto bytes_of = [&](Index slices) {
      return bytes(slice.dtype(), concatenated({slices}, declared));
    };
    const Index reserved = stack.dim(0) == counter ? counter + 1 : stack.dim(0);
    write_try("tecc_workspace",
              {cat(slots_.at(stack)), bytes_of(reserved), bytes_of(counter), "&" + pointer(stack)});
    write_copy(cat(pointer(stack), " + ", bytes_of(counter)), slice);
  }

  void write_loop(const Step& step) {
    const Node& node = *step.node;
    const Region& body = node.regions[0];
    declare_symbols(node);
    Values carried;
    for (const auto& parameter : body.parameters) {
      declare_variable(carried.emplace_back(*parameter));
    }
    for (size_t k = carried.size(); k < node.results.size(); ++k) {
      declare_variable(node.result(k));
      write_try("tecc_workspace",
                {cat(slots_.at(node.result(k))), "0", "0", "&" + pointer(node.result(k))});
    }
    write_assignments(node, carried, node.operands);
    const std::string counter = name_of(node.attribute<Index>("counter"));
    write_scope(
        cat("for (; ", counter, " < ", index(node.attribute<Index>("limit")), "; ++", counter, ")"),
        [&] {
          if (node.integer("conditional") != 0) {
            const std::string goes_on = new_name("goes_on");
            code().line("uint8_t ", goes_on, ";");
            write_try("tecc_read", {"&" + goes_on, pointer(carried[0]), "1"});
            code().line("if (!", goes_on, ") break;");
          }
          write_steps(step.regions[0]);
          for (size_t k = carried.size(); k < node.results.size(); ++k) {
            write_stacking(node, node.result(k), body.results[k]);
          }
          write_assignments(node, carried, body.results);
        });
    for (size_t k = 0; k < carried.size(); ++k) {
      code().line("char* const ", pointer(node.result(k)), " = ", pointer(carried[k]), ";");
    }
  }

  void write_commit(const Node& node) {
    const Value next = node.operands[0];
    const bool needs_copy = !is_in_place(next) && product(next.shape()) != 0;
    write_try("tecc_commit_state",
              {cat(node.integer("state")), shape_text(node.attribute<Indices>("shape")),
               needs_copy ? pointer(next) : "NULL"});
  }

  void write_host_step(const Step& step) {
    if (step.node->is("require")) {
      write_requirement(*step.node);
    } else if (step.node->is("bind_symbol")) {
      write_binding(*step.node);
    } else if (step.node->is("commit_state")) {
      write_commit(*step.node);
    } else if (step.node->is("if")) {
      write_if(step);
    } else {
      write_loop(step);
    }
  }

  void write_steps(const Steps& steps) {
    auto launches = steps.begin();
    for (auto step = steps.begin(); step != steps.end(); ++step) {
      if (step->launch) continue;
      write_launches({launches, step});
      write_host_step(*step);
      launches = step + 1;
    }
    write_launches({launches, steps.end()});
  }

  Code& functions_;
  const Program& program_;
  const DeviceCode& device_code_;
  Device device_;
  std::map<const Step*, Arena> arenas_;
  Substitution ceilings_;  // of the running symbols
  std::map<const Buffer*, Shape> shapes_;
  std::map<const Buffer*, Address> addresses_;
  std::map<const Buffer*, size_t> pending_outputs_;
  std::map<Value, size_t> slots_;
  size_t workspace_count_ = 0;
  size_t launch_count_ = 0;
};

}  // namespace

size_t write_run_function(Code& code, const Program& program, const DeviceCode& device_code,
                          Device device, const WeightOffsets& weights) {
  size_t workspaces = 0;
  Code run;
  run.block("static int32_t run(tecc_call* call)", [&] {
    workspaces = RunWriter(run, code, program, device_code, device, weights).workspace_count();
  });
  code.paste(run.text());
  return workspaces;
}

}  // namespace tecc
