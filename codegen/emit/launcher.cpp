#include "codegen/emit/launcher.h"

#include "ir/loop/library_call.h"
#include "ir/ops/ops.h"

namespace tecc {
namespace {

using Texts = std::vector<std::string>;

std::string field_text(ExprWriter& writer, Expr value) {
  if (value->kind == ExprKind::kNamed) return value->text;
  if (value->kind != ExprKind::kAddress) return writer.expr(value);
  const std::string start = writer.name_of(value->buffer);
  const Index offset = value->indices[0] * byte_size(value->buffer->type);
  return offset == 0 ? start : cat("(char*)", start, " + (", writer.index(offset), ")");
}

void write_library_call(Code& code, ExprWriter& writer, const LibraryCall& library_call) {
  Texts fields;
  for (const auto& [name, value] : library_call.fields) {
    fields.push_back(cat(".", name, " = ", field_text(writer, value)));
  }
  code.list(cat("const tecc_", library_call.library, "_call library_call = {"), fields, "};");
}

}  // namespace

void write_helper(Code& code, const std::string& name, const Texts& parameters,
                  const std::function<void()>& body) {
  code.list(cat("static __attribute__((noinline)) int32_t ", name, "("),
            concatenated(Texts{"tecc_call* call"}, parameters), ")");
  code.block("", body);
  code.line();
}

Indices symbols_of_launcher(const Kernel& kernel, const KernelCall& call) {
  Indices symbols;
  const Indices uses = concatenated(call.geometry, indices_in(kernel.condition));
  for (const Index size : concatenated(kernel.parameters.symbols, uses)) {
    for (const Atom* leaf : size.polynomial().leaves) {
      if (!mentions_any(index_of(leaf), symbols)) symbols.push_back(index_of(leaf));
    }
  }
  return symbols;
}

Substitution write_ceilings(Code& code, ExprWriter& writer, const Indices& running_symbols) {
  Substitution ceilings;
  for (const Index symbol : running_symbols) {
    const Index ceiling =
        Index::symbol(symbol.name() + "_ceiling", symbol.lower_bound(), symbol.upper_bound());
    if (!ceilings.emplace(symbol, ceiling).second) continue;
    code.line("const int64_t ", writer.name_of(ceiling), " = size_ceiling(", writer.name_of(symbol),
              ", ", symbol.upper_bound(), ");");
  }
  return ceilings;
}

void write_launcher(Code& code, const Kernel& kernel, const KernelCall& call, Device device) {
  FaultTable no_faults;
  ExprWriter writer(code, no_faults);
  const Indices running = device == Device::kCuda ? kernel.running_symbols : Indices();
  Texts parameters{"size_t launch"};
  Texts values;
  for (const Buffer* buffer : kernel.parameters.buffers) {
    parameters.push_back("void* " + writer.name_of(buffer));
    values.push_back(cat("{", writer.name_of(buffer), "}"));
  }
  for (const Index symbol : symbols_of_launcher(kernel, call)) {
    parameters.push_back("int64_t " + writer.name_of(symbol));
  }
  for (const Index symbol : kernel.parameters.symbols) {
    const std::string name = writer.name_of(symbol);
    values.push_back(mentions_any(symbol, running) ? cat("{(void*)", name, "address}")
                                                   : cat("{.size = ", name, "}"));
  }
  for (const Index symbol : running) {
    parameters.push_back(cat("const int64_t* ", writer.name_of(symbol), "address"));
  }
  const Stmt* loop = launch_loop_of(kernel.body);
  if (loop != nullptr) values.emplace_back("{.size = counter}");
  if (kernel.parameters.raises_faults) values.emplace_back("{call->fault}");

  Texts arguments{"call", "launch", kernel.name, "arguments"};
  if (device == Device::kCuda) arguments = {"call", "launch", "arguments", cat(values.size())};
  const std::optional<LibraryCall> library_call = library_call_of(kernel.body);
  if (library_call) arguments.insert(arguments.begin() + 2, "&library_call");
  const std::string service = library_call ? library_call->library : to_string(device);
  const auto write_launch = [&](const std::string& before, const std::string& after) {
    code.list("const tecc_argument arguments[] = {", values, "};");
    const Substitution ceilings = write_ceilings(code, writer, running);
    Indices geometry;
    for (const Index size : call.geometry)
      geometry.push_back(max(size, substitute(size, ceilings)));
    for (const Index symbol : symbols_of_launcher(kernel, call)) writer.define(symbol, geometry);
    for (const Index size : geometry) arguments.push_back(writer.index(size));
    code.list(cat(before, "tecc_launch_", service, "("), arguments, after);
  };
  write_helper(code, "launch_" + kernel.name, parameters, [&] {
    if (kernel.condition != boolean(true)) {
      code.line("if (", writer.expr(!kernel.condition), ") return 0;");
    }
    if (library_call) write_library_call(code, writer, *library_call);
    if (loop == nullptr) return write_launch("return ", ");");
    const std::string count = writer.index(loop->index.extent());
    code.block(cat("for (int64_t counter = 0; counter < ", count, "; ++counter)"),
               [&] { write_launch("TECC_TRY(", "));"); });
    code.line("return 0;");
  });
}

}  // namespace tecc
