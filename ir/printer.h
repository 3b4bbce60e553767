// The graph's text form, which `parse_graph` reads back. docs/architecture.md shows it.
#pragma once

#include <unordered_map>

#include "ir/model.h"
#include "ir/names.h"

namespace tecc {

/// The data of large constants is left out.
std::string print_graph(const Graph& graph);

/// A text that is equal for two nodes exactly when they are known to give the same results.
std::string identity_text(const Node& node);

/// Prints indices and expressions, keeping one name for each symbol, variable and buffer.
/// A variable shows its extent, and a symbol any unusual bounds, when it first appears.
class ExprPrinter {
 public:
  /// With `symbols_by_id`, symbols of one name cannot be taken for one another between texts.
  explicit ExprPrinter(bool symbols_by_id = false) : symbols_by_id_(symbols_by_id) {}

  std::string print(Index index);
  std::string print(const Indices& indices);
  std::string print(Expr expr);
  const std::string& name_of(const Buffer* buffer) { return names_.name_of(buffer, buffer->name); }

 private:
  std::string print_leaf(const Atom* leaf);
  std::string print_shared(Expr expr);
  std::string print_node(Expr expr);

  bool symbols_by_id_;
  NameTable names_;
  std::unordered_map<const ExprNode*, int> uses_;
  std::unordered_map<const ExprNode*, size_t> labels_;
};

}  // namespace tecc
