#pragma once

#include <map>

#include "tools/sim/machine/program.h"
#include "tools/sim/ptx/syntax.h"

namespace tecc::sim {

// The addresses of a module's .global and .const variables.
using VariableAddresses = std::map<std::string_view, uint64_t>;

// Decodes one kernel, and throws a Fault at anything that is not supported. The program points
// into the module's text.
Program translate(const ptx::Module& module, const ptx::Function& kernel,
                  const VariableAddresses& addresses);

}  // namespace tecc::sim
