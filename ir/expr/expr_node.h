// The inside of Expr, and its traversal and rewriting.
#pragma once

#include "ir/algebra/algebra.h"
#include "ir/expr/scalar.h"

namespace tecc {

class Intrinsic;

enum class Scope : uint8_t {
  kGlobal,    // a tensor that the kernel is given
  kShared,    // cuda: one per block
  kScratch,   // cpu: one per thread, of any size
  kRegister,  // one per thread, small and of constant size
};

/// Flat memory in a kernel. Like expressions, buffers live as long as the process.
struct Buffer {
  std::string name;
  DType type;
  Scope scope;
  Index size;
};

const Buffer* make_buffer(std::string name, DType type, Scope scope, Index size);

enum class ExprKind : uint8_t {
  kConstant,
  kIndex,    // indices[0]
  kOperand,  // the element at `indices` of a node's operand `number`
  kCall,     // function(operands)
  kIf,       // operands: the condition and two values, of which only one is evaluated
  kLet,      // operands[1], with the variable indices[0] set to operands[0]
  kReduce,   // operands[0] combined by `function` over the variables `indices`
  kFault,    // text
  // The rest occur only in kernels.
  kLoad,       // buffer[indices[0]]; as a vector, indices[1] consecutive elements from there
  kAddress,    // &buffer[indices[0]]
  kIntrinsic,  // intrinsic(operands)
  kNamed,      // text(operands): in a library call, the library, a field or a constant
  kSplat,      // operands[0] in every lane
  kPerLane,    // operands[0] for each value of the variable indices[0] below indices[1]
};

struct ExprNode {
  ExprKind kind;
  DType type;
  int lanes = 1;
  Fn function = Fn::kAdd;
  Scalar constant{};
  int number = 0;
  const Buffer* buffer = nullptr;
  const Intrinsic* intrinsic = nullptr;
  Indices indices;
  Exprs operands;
  std::string text;
};

/// The interned expression for `node`, simplified.
Expr make_expr(ExprNode node);
Expr constant_expr(DType type, Scalar value);
/// An element of operand `number`. The operands of a map are read with no indices.
Expr operand_expr(int number, DType type, Indices indices = {});
Expr load(const Buffer* buffer, Index index = 0);
Expr address_of(const Buffer* buffer, Index index = 0);
Expr boolean(bool value);

inline bool is_call(Expr expr, Fn function) {
  return expr->kind == ExprKind::kCall && expr->function == function;
}

inline Expr without_cast(Expr expr) {
  return is_call(expr, Fn::kCast) ? expr->operands[0] : expr;
}

/// An integer expression as an index, if it depends on no data.
std::optional<Index> as_index(Expr expr);
/// The value of a constant of any type.
std::optional<double> as_number(Expr expr);

/// The variables that `expr` itself introduces for its operands.
Indices bound_variables(Expr expr);

/// Visits each distinct node once, operands first.
void visit(Expr expr, const std::function<void(Expr)>& visitor);
bool contains(Expr expr, const std::function<bool(Expr)>& predicate);
bool contains(Expr expr, ExprKind kind);
/// Every index in `expr`, with the extents of the variables that it binds.
Indices indices_in(Expr expr);
bool mentions(Expr expr, Index leaf);
/// About how many instructions one evaluation takes.
int64_t cost_of(Expr expr);

/// Rebuilds `expr` from the leaves up, passing each node through `rule`.
Expr rewrite(Expr expr, const std::function<Expr(Expr)>& rule);
/// Replaces the outermost parts for which `replacement` gives an expression.
Expr replace(Expr expr, const std::function<Expr(Expr)>& replacement);
/// Replaces symbols and variables. Bound variables are renewed, so none is captured.
Expr substitute(Expr expr, const Substitution& substitution);
/// Replaces each read of an operand, casting what `read` gives to the type that was read.
Expr replace_operands(Expr expr, const std::function<Expr(int, const Indices&)>& read);

}  // namespace tecc
