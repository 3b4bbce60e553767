#include "ir/text/expr_parser.h"

#include <cctype>
#include <utility>

namespace tecc {

DType ExprParser::dtype() {
  const std::string name = in_.word("a type");
  const auto type = dtype_named(name);
  if (!type) refuse("'", name, "' is no type");
  return *type;
}

Scalar ExprParser::scalar(DType type) {
  if (!is_float(type)) return {.integer = in_.number<int64_t>()};
  return {.real = type == DType::kF64 ? in_.number<double>() : in_.number<float>()};
}

Index ExprParser::index() {
  Index sum = term(in_.accept('-'));
  while (true) {
    const bool is_negative = in_.accept('-');
    if (!is_negative && !in_.accept('+')) return sum;
    sum = sum + term(is_negative);
  }
}

Indices ExprParser::indices() {
  Indices list;
  in_.list('[', ']', [&] { list.push_back(index()); });
  return list;
}

Expr ExprParser::outermost() {
  labels_.clear();
  return expr();
}

Expr ExprParser::braced() {
  in_.expect('{');
  const Expr value = outermost();
  in_.expect('}');
  return value;
}

Index ExprParser::term(bool is_negative) {
  Index value = is_negative ? -1 : 1;
  do {
    value = value * in_.nested([&] { return factor(); });
  } while (in_.accept('*'));
  return value;
}

Index ExprParser::factor() {
  if (std::isdigit(static_cast<unsigned char>(in_.next())) != 0) return in_.number<int64_t>();
  if (in_.accept('@')) return labelled_index();
  const std::string name = in_.word("a size or an index");
  if (in_.next() != '(') return leaf(name);
  Indices operands;
  in_.list('(', ')', [&] { operands.push_back(index()); });
  for (const AtomKind kind : {AtomKind::kFloorDiv, AtomKind::kMod, AtomKind::kMin, AtomKind::kMax,
                              AtomKind::kBroadcast, AtomKind::kXor}) {
    if (name == atom_function_name(kind) && operands.size() == 2) {
      return tecc::apply(kind, operands);
    }
  }
  refuse("'", name, "' is no function of ", operands.size(), " indices");
}

Index ExprParser::labelled_index() {
  const auto label = in_.number<int>();
  if (in_.accept('=')) return index_labels_[label] = in_.nested([&] { return factor(); });
  if (!index_labels_.contains(label)) refuse("@", label, " is not defined");
  return index_labels_[label];
}

Index ExprParser::leaf(const std::string& name) {
  if (!in_.accept('<')) {
    if (!leaves_.contains(name)) leaves_[name] = Index::symbol(name);
    return leaves_[name];
  }
  auto outer_labels = std::exchange(index_labels_, {});  // an extent has labels of its own
  const Index first = index();
  index_labels_ = std::move(outer_labels);
  const Index made = in_.accept(':') ? Index::symbol(name, first.value(), in_.number<int64_t>())
                                     : Index::variable(name, first);
  in_.expect('>');
  if (is_symbol(made) && leaves_.contains(name)) {
    refuse("the bounds of '", name, "' belong at its first use");
  }
  return leaves_[name] = made;
}

Exprs ExprParser::operands() {
  Exprs list;
  in_.list('(', ')', [&] { list.push_back(expr()); });
  return list;
}

Exprs ExprParser::operands(size_t count) {
  Exprs list = operands();
  if (list.size() != count) refuse("expected ", count, " operands, and found ", list.size());
  return list;
}

Index ExprParser::variable() {
  const Index read = factor();
  const Atom* atom = as_atom(read);
  if (atom == nullptr || atom->kind != AtomKind::kVariable) {
    refuse(read, " is no variable; write one as name<extent>");
  }
  return read;
}

Indices ExprParser::variables() {
  Indices list;
  in_.list('[', ']', [&] { list.push_back(in_.nested([&] { return variable(); })); });
  return list;
}

Fn ExprParser::function(const std::string& name) {
  const auto found = function_named(name);
  if (!found) refuse("'", name, "' is no function");
  return *found;
}

Expr ExprParser::labelled() {
  const auto label = in_.number<int>();
  if (in_.accept('=')) return labels_[label] = expr();
  if (!labels_.contains(label)) refuse("$", label, " is not defined");
  return labels_[label];
}

Expr ExprParser::of_type(DType type) {
  if (in_.next() == '[') {
    const Indices list = indices();
    if (list.size() != 1 || !is_signed_integer(type)) {
      refuse("expected one index of a signed type");
    }
    return make_expr({.kind = ExprKind::kIndex, .type = type, .indices = list});
  }
  in_.expect('(');
  const Scalar value = scalar(type);
  in_.expect(')');
  return constant_expr(type, value);
}

/// What has a colon after its name.
Expr ExprParser::qualified(const std::string& name) {
  if (name == "reduce") {
    const Fn combiner = function(in_.word("a combiner"));
    const Indices bound = variables();
    return reduce(combiner, bound, operands(1)[0]);
  }
  const DType type = dtype();
  if (name == "cast") return cast(type, operands(1)[0]);
  if (name == "bitcast") return bitcast(type, operands(1)[0]);
  if (name == "fault") {
    in_.expect('(');
    const std::string message = in_.quoted();
    in_.expect(')');
    return fault(type, message);
  }
  if (!name.starts_with("in")) refuse("'", name, "' takes no type");
  const auto number = Scanner(std::string_view(name).substr(2)).number<int>();
  return operand_expr(number, type, in_.next() == '[' ? indices() : Indices());
}

Expr ExprParser::let() {
  const Indices bound = variables();
  if (bound.size() != 1) refuse("let sets one variable");
  const Exprs parts = operands(2);
  return make_expr({.kind = ExprKind::kLet,
                    .type = parts[1].type(),
                    .lanes = parts[1]->lanes,
                    .indices = bound,
                    .operands = parts});
}

Expr ExprParser::expr() {
  return in_.nested([&] { return expr_by_kind(); });
}

Expr ExprParser::expr_by_kind() {
  if (in_.accept('$')) return labelled();
  if (const Expr special = kernel_expr(); special.exists()) return special;
  const std::string name = in_.word("an expression");
  if (const auto type = dtype_named(name)) return of_type(*type);
  if (in_.accept(':')) return qualified(name);
  if (name == "let") return let();
  if (name == "if") {
    const Exprs parts = operands(3);
    return if_then_else(parts[0], parts[1], parts[2]);
  }
  const Fn called = function(name);
  return call(called, operands(info_of(called).arity));
}

}  // namespace tecc
