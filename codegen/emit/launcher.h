// The host function through which all launches of one kernel go, as its geometry may be a long
// formula.
#pragma once

#include "codegen/backend.h"
#include "codegen/emit/expr_writer.h"

namespace tecc {

/// Writes a function that takes the run's `call` before `parameters`, and gives a status.
void write_helper(Code& code, const std::string& name, const std::vector<std::string>& parameters,
                  const std::function<void()>& body);

/// The symbols that a kernel, its geometry and its condition depend on.
Indices symbols_of_launcher(const Kernel& kernel, const KernelCall& call);

/// Defines for each running symbol the size up to which a CUDA graph serves, and gives those.
Substitution write_ceilings(Code& code, ExprWriter& writer, const Indices& running_symbols);

/// Writes launch_<kernel>, which takes the launch's number, the buffers and then those symbols. On
/// cuda the addresses of its running symbols follow.
void write_launcher(Code& code, const Kernel& kernel, const KernelCall& call, Device device);

}  // namespace tecc
