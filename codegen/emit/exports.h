// The names under which a library exports the C ABI.
#pragma once

#include "codegen/backend.h"
#include "codegen/package/process.h"

namespace tecc {

struct Exports {
  std::string declarations;  // the ABI's header, with these names
  SourceFile version_script;
  Command link_flags;
};

/// Refuses a prefix that cannot start the name of an exported function.
void check_symbol_prefix(const std::string& prefix);

/// The runtime is built once, with the prefix "model", so the linker gives it any other names.
Exports name_exports(const std::string& prefix, bool has_state);

}  // namespace tecc
