// What a file's nesting shows, found without parsing it and without recursion.
#pragma once

#include <map>
#include <set>
#include <string>

namespace tecc {

/// The `location` of each tensor with external data in a serialized model.
std::set<std::string> find_external_locations(std::string_view model);

/// The `metadata_props` of a serialized model. Of two equal keys, the later wins.
std::map<std::string, std::string> find_metadata(std::string_view model);

/// The depth of the subgraphs in a serialized model, as far as it can be read.
int subgraph_depth(std::string_view model);

/// The depth of the brackets in a model in ONNX's text syntax.
int bracket_depth(std::string_view text);

}  // namespace tecc
