// How deeply a file nests, found without recursion.
#pragma once

#include <string_view>

namespace tecc {

/// The depth of the subgraphs in a serialized model, as far as it can be read.
int subgraph_depth(std::string_view model);

/// The depth of the brackets in a model in ONNX's text syntax.
int bracket_depth(std::string_view text);

}  // namespace tecc
