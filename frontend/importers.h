// The table of importers. Each file in ops/ defines a family of them.
#pragma once

#include "frontend/onnx_op.h"

namespace tecc {

struct Importer {
  std::string op;
  std::function<Outputs(const OnnxOp&)> import;
  std::string domain;  ///< empty for the default one
};

using Importers = std::vector<Importer>;

/// Refuses an op that has an importer already.
void register_importer(Importer importer);
/// Null if there is none.
const Importer* find_importer(const std::string& domain, const std::string& op);
/// Ordered by domain and op.
Importers all_importers();

/// Whether tecc can import the op: by an importer, or by the function that ONNX defines it as.
bool is_supported(const std::string& domain, const std::string& op, int opset);

}  // namespace tecc
