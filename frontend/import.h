// ONNX files to graphs. This header is all that the rest of tecc sees of the frontend.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "ir/graph/model.h"

namespace tecc {

struct ImportOptions {
  /// Sizes that replace the declared ones, by input name.
  std::map<std::string, std::vector<int64_t>> input_shapes;
  /// Bounds by dimension name. Equal bounds make the dimension a constant.
  std::map<std::string, Interval> dims;
  /// By input name: a number, "true" or "false", which takes the place of that scalar.
  std::map<std::string, std::string> input_values;
};

/// Throws a UserError that names the cause, and all unsupported nodes at once.
Graph import_onnx(const std::string& path, const ImportOptions& options = {});
/// The same for a model in ONNX's text syntax, which keeps tests readable.
Graph import_onnx_text(const std::string& text, const ImportOptions& options = {});

}  // namespace tecc
