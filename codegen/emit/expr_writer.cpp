#include "codegen/emit/expr_writer.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <set>

#include "ir/loop/intrinsic.h"

namespace tecc {
namespace {

// A longer subexpression gets a line of its own.
constexpr size_t kLongestOperand = 72;

std::string suffix_of(Expr value) {
  return cat(value->lanes > 1 ? "v" : "", value.type());
}

std::string value_type(Expr value) {
  return value.type() == DType::kBool && value->lanes == 1 ? "bool"
                                                           : c_type(value.type(), value->lanes);
}

std::string float_literal(DType type, double value) {
  const auto narrow = static_cast<float>(value);
  if (!std::isfinite(value)) {
    return cat(type == DType::kF64 ? "(double)" : "", value < 0 ? "-" : "",
               std::isnan(value) ? "NAN" : "INFINITY");
  }
  std::string text = type == DType::kF64 ? format_number(value) : format_number(narrow);
  if (text.find_first_of(".e") == std::string::npos) text += ".0";
  return type == DType::kF64 ? text : text + "f";
}

std::string constant_text(DType type, Scalar value) {
  if (type == DType::kBool) return value.integer != 0 ? "true" : "false";
  if (type != compute_type(type)) {
    return cat(type, "_from_f32(", float_literal(DType::kF32, value.real), ")");
  }
  if (is_float(type)) return float_literal(type, value.real);
  if (type == DType::kU64) return cat(static_cast<uint64_t>(value.integer), "ULL");
  if (value.integer == INT64_MIN) return "(-0x7fffffffffffffffLL - 1)";
  return cat(value.integer, type == DType::kU32 ? "U" : "");
}

const char* infix_operator(Fn function, DType type) {
  switch (function) {
    case Fn::kAdd: return is_float(type) ? "+" : nullptr;
    case Fn::kSub: return is_float(type) ? "-" : nullptr;
    case Fn::kMul: return is_float(type) ? "*" : nullptr;
    case Fn::kDiv: return is_float(type) ? "/" : nullptr;
    case Fn::kAnd: return "&";
    case Fn::kOr: return "|";
    case Fn::kXor: return "^";
    case Fn::kEqual: return "==";
    case Fn::kLess: return "<";
    case Fn::kLessEqual: return "<=";
    default: return nullptr;
  }
}

bool is_number(Expr value) {
  const auto number = as_number(value->kind == ExprKind::kSplat ? value->operands[0] : value);
  return number && !std::isnan(*number);
}

/// Whether `text` can stand next to any operator without parentheses.
bool is_primary(const std::string& text) {
  int depth = 0;
  for (const char c : text) {
    if (c == '(' || c == '[') ++depth;
    if (c == ')' || c == ']') --depth;
    if (depth == 0 && (c == ' ' || c == '-')) return false;
  }
  return true;
}

std::string parenthesized(const std::string& text) {
  return is_primary(text) ? text : cat("(", text, ")");
}

}  // namespace

std::string c_type(DType type, int lanes) {
  constexpr std::array kNames{"uint8_t",  "int8_t",   "int16_t",  "int32_t",  "int64_t",
                              "uint8_t",  "uint16_t", "uint32_t", "uint64_t", "uint16_t",
                              "uint16_t", "float",    "double"};
  return lanes > 1 ? cat("v", type) : kNames.at(static_cast<size_t>(type));
}

ExprWriter::ExprWriter(Code& code, FaultTable& faults, bool narrow_indices)
    : code_(code), faults_(faults), narrow_indices_(narrow_indices) {
  for (const char* name : {"share", "arguments", "fault", "call", "symbols",  "shapes", "do",
                           "if",    "for",       "int",   "new",  "register", "shared", "prefetch",
                           "vf32",  "vbool",     "vi8",   "vu8",  "vi16",     "vu16",   "vi32"}) {
    names_.reserve(name);
  }
}

std::string ExprWriter::name_of(const Buffer* buffer) {
  return names_.name_of(buffer, buffer->name) + (buffer->scope == Scope::kGlobal ? "_" : "");
}

std::string ExprWriter::name_of(Index leaf) {
  return names_.name_of(as_atom(leaf), leaf.name()) + (is_symbol(leaf) ? "_" : "");
}

void ExprWriter::scope(const std::function<void()>& body) {
  auto defined = defined_;
  auto temporaries = temporaries_;
  body();
  defined_ = std::move(defined);
  temporaries_ = std::move(temporaries);
}

void ExprWriter::define(Index leaf, const Indices& uses) {
  const Atom* newcomer = as_atom(leaf);
  defined_[newcomer] = name_of(leaf);
  const auto is_defined = [&](const Atom* other) { return defined_.contains(other); };
  for (const Index use : uses) {
    if (!mentions(use, leaf)) continue;
    for_each_atom(use, [&](const Atom* part) {
      if (part->is_leaf() || is_defined(part) ||
          !std::ranges::all_of(index_of(part).polynomial().leaves, is_defined)) {
        return;
      }
      define_as(cat(leaf.name(), "_", atom_function_name(part->kind)), part);
    });
  }
}

std::string ExprWriter::define_as(const std::string& wanted_name, const Atom* atom) {
  const std::string text = operation(atom);
  const std::string name = new_name(wanted_name);
  code_.line("const ", index_type(index_of(atom)), " ", name, " = ", text, ";");
  return defined_[atom] = name;
}

std::vector<std::string> ExprWriter::defined_names(const Indices& uses) {
  std::vector<std::string> names;
  std::set<const Atom*> seen;
  const std::function<void(Index)> search = [&](Index use) {
    for (const Term& term : use.polynomial().terms) {
      for (const Atom* part : term.factors) {
        if (!seen.insert(part).second) continue;
        if (defined_.contains(part) || part->kind == AtomKind::kSymbol) {
          names.push_back(atom(part));
        } else if (!part->is_leaf()) {
          std::ranges::for_each(part->operands, search);
        }
      }
    }
  };
  std::ranges::for_each(uses, search);
  return names;
}

std::string ExprWriter::atom(const Atom* atom) {
  if (const auto found = defined_.find(atom); found != defined_.end()) return found->second;
  if (atom->is_leaf()) return name_of(index_of(atom));
  return atom->is_long() ? define_as("size", atom) : operation(atom);
}

std::string ExprWriter::operation(const Atom* atom) {
  std::string function = atom_function_name(atom->kind);
  if (atom->kind == AtomKind::kFloorDiv && always_at_most(0, atom->operands[0])) function = "div";
  if (atom->kind == AtomKind::kMod && always_at_most(0, atom->operands[0])) function = "rem";
  const bool narrow = is_narrow(atom->operands[0]) && is_narrow(atom->operands[1]);
  return cat(!narrow && is_narrow(index_of(atom)) ? "(int32_t)" : "", function,
             narrow ? "_index32(" : "_index(", index(atom->operands[0]), ", ",
             index(atom->operands[1]), ")");
}

/// Whether every product and partial sum fits in 32 bits, with room for a loop's last increment.
bool ExprWriter::is_narrow(Index value) const {
  if (!narrow_indices_) return false;
  const auto magnitude = [](int64_t number) { return std::abs(static_cast<double>(number)); };
  double total = 0;
  for (const Term& term : value.polynomial().terms) {
    double largest = magnitude(term.coefficient);
    for (const Atom* factor : term.factors) {
      largest *= std::max({1.0, magnitude(factor->range.min), magnitude(factor->range.max)});
    }
    total += largest;
  }
  return total < INT32_MAX;
}

std::string ExprWriter::sum(Index value, bool narrow) {
  return print_sum(value, [&](const Atom* part) {
    // Symbols are parameters, which always have 64 bits.
    const bool has_32_bits = part->kind != AtomKind::kSymbol && is_narrow(index_of(part));
    return cat(has_32_bits == narrow ? "" : narrow ? "(int32_t)" : "(int64_t)", atom(part));
  });
}

std::string ExprWriter::index(Index value) {
  if (!narrow_indices_ || is_narrow(value)) return sum(value, narrow_indices_);
  std::vector<Term> small;
  std::vector<Term> large;
  for (const Term& term : value.polynomial().terms) {
    (is_narrow(sum_of({term})) ? small : large).push_back(term);
  }
  const Index offset = sum_of(small);
  if (offset.constant() || !is_narrow(offset)) return sum(value, false);
  return cat(sum(sum_of(large), false), " + ", parenthesized(sum(offset, true)));
}

std::string ExprWriter::loop_header(Index variable, const std::string& first,
                                    const std::string& end) {
  const std::string name = name_of(variable);
  return cat("for (", index_type(variable), " ", name, " = ", first, "; ", name, " < ", end, "; ++",
             name, ")");
}

std::string ExprWriter::element(const Buffer* buffer, Index address) {
  const auto vectors = vector_registers_.find(buffer);
  const int lanes = vectors == vector_registers_.end() ? 1 : vectors->second;
  if (buffer->scope == Scope::kRegister && buffer->size == lanes) return name_of(buffer);
  return cat(name_of(buffer), "[", index(floordiv(address, lanes)), "]");
}

std::string ExprWriter::pointer_to(const Buffer* buffer, Index address) {
  return "&" + element(buffer, address);
}

std::string ExprWriter::address_operand(const Buffer* buffer, Index address) {
  return pointer_to(buffer, address);
}

std::string ExprWriter::vector_access(const std::string& verb, const Buffer* buffer,
                                      Index /*address*/, Index count, int lanes) {
  const DType type = compute_type(buffer->type);
  const std::string stored = buffer->type == type ? "" : cat("_", buffer->type);
  return cat(verb, count == lanes ? "" : "_first", stored, "_v", type);
}

std::string ExprWriter::expr(Expr value) {
  uses_.clear();
  temporaries_.clear();  // memory may have changed since the last statement
  visit(value, [&](Expr part) {
    for (const Expr inner : part->operands) ++uses_[inner.get()];
  });
  return node(value);
}

std::string ExprWriter::temporary(Expr value, const std::string& text) {
  const std::string name = new_name("t");
  code_.line("const ", value_type(value), " ", name, " = ", text, ";");
  return temporaries_[value.get()] = name;
}

std::string ExprWriter::shared(Expr value) {
  if (const auto found = temporaries_.find(value.get()); found != temporaries_.end()) {
    return found->second;
  }
  std::string text = node(value);
  const bool is_simple = value->kind == ExprKind::kConstant ||
                         text.find_first_of("([ ") == std::string::npos ||
                         value->kind == ExprKind::kAddress;
  const bool is_reused = uses_[value.get()] > 1;
  if (is_simple && is_reused && value->kind != ExprKind::kFault) temporaries_[value.get()] = text;
  return !is_simple && (is_reused || text.size() > kLongestOperand) ? temporary(value, text) : text;
}

std::string ExprWriter::operand(Expr value) {
  return parenthesized(shared(value));
}

std::string ExprWriter::node(Expr value) {
  switch (value->kind) {
    case ExprKind::kConstant: return constant_text(value.type(), value->constant);
    case ExprKind::kIndex: return index(value->indices[0]);
    case ExprKind::kLoad: return load_text(value);
    case ExprKind::kAddress: return address_operand(value->buffer, value->indices[0]);
    case ExprKind::kCall:
      return is_call(value, Fn::kCast) || is_call(value, Fn::kBitcast) ? conversion(value)
                                                                       : function_call(value);
    case ExprKind::kIf: return choice(value);
    case ExprKind::kLet: return let(value);
    case ExprKind::kReduce: return reduction(value);
    case ExprKind::kPerLane: return per_lane(value);
    case ExprKind::kFault: return raise(value);
    case ExprKind::kSplat:
      return cat("splat_", suffix_of(value), "(", shared(value->operands[0]), ")");
    case ExprKind::kIntrinsic: return intrinsic_call(value);
    case ExprKind::kNamed:
    case ExprKind::kOperand: break;
  }
  internal_error(value, " has no place in a kernel");
}

std::string ExprWriter::load_text(Expr value) {
  const Buffer* buffer = value->buffer;
  const Index address = value->indices[0];
  if (value->lanes == 1 || vector_registers_.contains(buffer)) {
    return element(buffer, address) + (value.type() == DType::kBool ? " != 0" : "");
  }
  const Index count = value->indices[1];
  return cat(vector_access("load", buffer, address, count, value->lanes), "(",
             pointer_to(buffer, address), count == value->lanes ? "" : ", " + index(count), ")");
}

std::string ExprWriter::function_call(Expr value) {
  const Fn function = value->function;
  Exprs operands = value->operands;
  const DType type = operands.back().type();
  std::string name(info_of(function).name);
  if (is_float(type) && (function == Fn::kMin || function == Fn::kMax)) {
    if (is_number(operands[0])) std::swap(operands[0], operands[1]);
    if (is_number(operands[1])) name = function == Fn::kMax ? "at_least" : "at_most";
  }
  std::vector<std::string> texts;
  for (const Expr inner : operands) texts.push_back(shared(inner));
  const auto at = [&](size_t k) { return parenthesized(texts[k]); };

  if (const char* infix = infix_operator(function, type)) return cat(at(0), " ", infix, " ", at(1));
  if (function == Fn::kNot && type == DType::kBool) return cat(value->lanes > 1 ? "~" : "!", at(0));
  if (function == Fn::kNeg && is_float(type)) return "-" + at(0);
  if (function == Fn::kSelect && value->lanes == 1) return cat(at(0), " ? ", at(1), " : ", at(2));
  return cat(name, "_", suffix_of(operands.back()), "(", join(texts), ")");
}

std::string ExprWriter::intrinsic_call(Expr value) {
  const Signature& signature = value->intrinsic->signature();
  std::vector<std::string> immediates;
  std::vector<std::string> arguments;
  for (size_t k = 0; k < value->operands.size(); ++k) {
    const bool is_immediate = signature.parameters[k].use == Parameter::Use::kImmediate;
    (is_immediate ? immediates : arguments).push_back(shared(value->operands[k]));
  }
  std::string function = value->intrinsic->name();
  if (signature.form == Signature::Form::kElementwise) function += "_" + suffix_of(value);
  if (!immediates.empty()) function += cat("<", join(immediates), ">");
  return cat(function, "(", join(arguments), ")");
}

std::string ExprWriter::conversion(Expr value) {
  const DType to = value.type();
  DType from = value->operands[0].type();
  std::string text = shared(value->operands[0]);
  const auto apply = [&](const std::string& function, DType result) {
    text = cat(function, "(", text, ")");
    from = result;
  };
  const auto c_cast = [&](DType type) { return cat("(", c_type(type), ")", parenthesized(text)); };
  if (value->lanes > 1) {
    return cat(suffix_of(value), is_float(from) ? "_from_vf32(" : "_from_vi32(", text, ")");
  }
  if (value->function == Fn::kBitcast) {
    if (from == DType::kF32 || from == DType::kF64) apply(cat("bits_of_", from), from);
    return to == DType::kF32 || to == DType::kF64 ? cat(to, "_from_bits(", text, ")") : c_cast(to);
  }
  if (from != compute_type(from)) apply(cat("f32_from_", from), DType::kF32);
  if (to == DType::kBool) return parenthesized(text) + " != 0";
  if (to != compute_type(to)) {
    if (from != DType::kF32) apply("odd_f32_from_f64", DType::kF32);
    return cat(to, "_from_f32(", text, ")");
  }
  if (is_float(from) && !is_float(to)) return cat(to, "_from_", from, "(", text, ")");
  return from == to ? text : c_cast(to);
}

std::string ExprWriter::choice(Expr value) {
  const std::string condition = shared(value->operands[0]);
  std::array<std::string, 2> texts;
  std::array<std::string, 2> statements;
  for (size_t side = 0; side < 2; ++side) {
    statements.at(side) =
        code_.capture([&] { scope([&] { texts.at(side) = shared(value->operands[side + 1]); }); });
  }
  if (statements[0].empty() && statements[1].empty()) {
    return cat(parenthesized(condition), " ? ", parenthesized(texts[0]), " : ",
               parenthesized(texts[1]));
  }
  std::string result = new_name("chosen");
  code_.line(value_type(value), " ", result, ";");
  for (size_t side = 0; side < 2; ++side) {
    code_.line(side == 0 ? cat("if (", condition, ") {") : "} else {");
    code_.paste(statements.at(side));
    code_.line("  ", result, " = ", texts.at(side), ";");
  }
  code_.line("}");
  return result;
}

std::string ExprWriter::let(Expr value) {
  const Index variable = value->indices[0];
  const std::string position = shared(value->operands[0]);
  std::string result = new_name("picked");
  code_.line(value_type(value), " ", result, ";");
  code_.block("", [&] {
    scope([&] {
      code_.line("const ", index_type(variable), " ", name_of(variable), " = ", position, ";");
      define(variable, indices_in(value->operands[1]));
      code_.line(result, " = ", shared(value->operands[1]), ";");
    });
  });
  return result;
}

void ExprWriter::reduction_loops(Expr value, size_t depth, const std::string& total) {
  if (depth == value->indices.size()) {
    const std::string term = shared(value->operands[0]);
    if (const char* infix = infix_operator(value->function, value.type())) {
      return code_.line(total, " = ", total, " ", infix, " ", parenthesized(term), ";");
    }
    return code_.line(total, " = ", info_of(value->function).name, "_", suffix_of(value), "(",
                      total, ", ", term, ");");
  }
  const Index variable = value->indices[depth];
  code_.block(loop_header(variable, "0", index(variable.extent())), [&] {
    scope([&] {
      define(variable, indices_in(value));
      reduction_loops(value, depth + 1, total);
    });
  });
}

std::string ExprWriter::reduction(Expr value) {
  std::string total = new_name("total");
  const std::string start = constant_text(value.type(), identity_of(value->function, value.type()));
  code_.line(value_type(value), " ", total, " = ",
             value->lanes > 1 ? cat("splat_", suffix_of(value), "(", start, ")") : start, ";");
  reduction_loops(value, 0, total);
  return total;
}

std::string ExprWriter::begin_lane_loop(Expr per_lane) {
  return loop_header(per_lane->indices[0], "0", index(per_lane->indices[1]));
}

std::string ExprWriter::per_lane(Expr value) {
  const Index lane = value->indices[0];
  std::string vector = new_name("gathered");
  code_.line(value_type(value), " ", vector, " = {0};");
  code_.block(begin_lane_loop(value), [&] {
    scope([&] {
      define(lane, indices_in(value->operands[0]));
      const bool is_mask = value.type() == DType::kBool;
      const std::string text =
          is_mask ? operand(value->operands[0]) + " ? -1 : 0" : shared(value->operands[0]);
      code_.line(vector, "[", name_of(lane), "] = ", text, ";");
    });
  });
  return vector;
}

std::string ExprWriter::raise(Expr value) {
  const auto position = std::ranges::find(faults_, value->text) - faults_.begin();
  if (position == std::ssize(faults_)) faults_.push_back(value->text);
  code_.line("raise_fault(fault, ", position + 1, ");");
  return "0";
}

}  // namespace tecc
