#pragma once

#include <map>

#include "ir/expr/expr_node.h"
#include "ir/text/scanner.h"

namespace tecc {

/// Reads indices and expressions, keeping one symbol or variable for each name.
class ExprParser {
 public:
  explicit ExprParser(Scanner& in) : in_(in) {}
  virtual ~ExprParser() = default;

  DType dtype();
  Scalar scalar(DType type);
  Index index();
  Indices indices();
  /// An expression whose labels hold only inside it.
  Expr outermost();
  Expr braced();

 protected:
  Scanner& in() { return in_; }
  static Fn function(const std::string& name);
  Index variable();
  Exprs operands();
  Exprs operands(size_t count);
  /// One of the expressions that only kernels have, if that is next.
  virtual Expr kernel_expr() { return {}; }

 private:
  Index term(bool is_negative);
  Index factor();
  Index labelled_index();
  Index leaf(const std::string& name);
  Indices variables();
  Expr labelled();
  Expr of_type(DType type);
  Expr qualified(const std::string& name);
  Expr let();
  Expr expr();
  Expr expr_by_kind();

  Scanner& in_;
  std::map<std::string, Index> leaves_;
  std::map<int, Expr> labels_;
  std::map<int, Index> index_labels_;
};

}  // namespace tecc
