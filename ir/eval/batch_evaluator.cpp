// Interprets an expression at many points at a time, which spreads the cost of interpreting.
#include "ir/eval/batch_evaluator.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <unordered_map>
#include <utility>

#include "ir/support/interruption.h"

namespace tecc {
namespace {

constexpr int64_t kBatch = 1024;

using Column = std::vector<Scalar>;
using Mask = std::vector<char>;

int64_t apply_atom(AtomKind kind, int64_t a, int64_t b) {
  switch (kind) {
    case AtomKind::kFloorDiv: return floor_divide(a, b);
    case AtomKind::kMod: return floor_modulo(a, b);
    case AtomKind::kMin: return std::min(a, b);
    case AtomKind::kMax: return std::max(a, b);
    case AtomKind::kXor: return a ^ b;
    default: return a == 1 ? b : a;
  }
}

/// A factor of a dot product: for each point, where its numbers start and how far apart they are.
struct Rows {
  std::vector<const char*> starts;
  std::vector<int64_t> strides;  // in bytes

  float at(size_t point, int64_t step) const {
    float value = 0;  // data that is mapped from a file need not be aligned
    std::memcpy(&value, starts[point] + step * strides[point], sizeof value);
    return value;
  }
};

void add_products(const Rows& a, const Rows& b, int64_t length, Column& total) {
  constexpr int64_t kStepsAtOnce = 8;  // so few that neighbouring points find their lines in cache
  for (int64_t first = 0; first < length; first += kStepsAtOnce) {
    const int64_t end = std::min(first + kStepsAtOnce, length);
    for (size_t k = 0; k < total.size(); ++k) {
      double sum = total[k].real;
      for (int64_t step = first; step < end; ++step) sum += a.at(k, step) * b.at(k, step);
      total[k].real = sum;
    }
  }
}

/// Both sides of a branch are evaluated at all points; a mask says where the outcome counts.
class BatchEvaluator {
 public:
  BatchEvaluator(const std::vector<Tensor>& operands, size_t width)
      : operands_(operands), width_(width) {}

  /// The column that holds a variable's values. Changing it calls for `forget`.
  Column& values_of(Index variable) {
    Column& column = variables_[as_atom(variable)];
    column.resize(width_);
    return column;
  }

  void forget() { ++epoch_; }

  const Column& evaluate(Expr expr, const Mask& active) {
    Entry& entry = entries_[expr.get()];
    if (entry.epoch == epoch_ && expr->kind != ExprKind::kFault) return entry.column;
    entry.column.resize(width_);
    compute(expr, active, entry.column);
    entry.epoch = epoch_;
    return entry.column;
  }

 private:
  struct Entry {
    Column column;
    int64_t epoch = -1;
  };

  bool narrows_mask(Expr expr) {
    const auto [entry, is_new] = narrows_mask_.emplace(expr.get(), false);
    if (is_new) entry->second = contains(expr, ExprKind::kIf) || contains(expr, ExprKind::kReduce);
    return entry->second;
  }

  const Column& evaluate_atom(const Atom* atom) {
    if (atom->is_leaf()) {
      if (!variables_.contains(atom)) internal_error(atom->name, " has no value");
      return variables_[atom];
    }
    Entry& entry = entries_[atom];
    if (entry.epoch == epoch_) return entry.column;
    const Column& a = evaluate_index(atom->operands[0]);
    const Column& b = evaluate_index(atom->operands[1]);
    entry.column.resize(width_);
    for (size_t k = 0; k < width_; ++k) {
      entry.column[k].integer = apply_atom(atom->kind, a[k].integer, b[k].integer);
    }
    entry.epoch = epoch_;
    return entry.column;
  }

  const Column& evaluate_index(Index index) {
    if (const Atom* atom = as_atom(index)) return evaluate_atom(atom);
    Entry& entry = entries_[&index.polynomial()];
    if (entry.epoch == epoch_) return entry.column;
    entry.column.assign(width_, Scalar{});
    for (const Term& term : index.polynomial().terms) add_term(term, entry.column);
    entry.epoch = epoch_;
    return entry.column;
  }

  void add_term(const Term& term, Column& total) {
    std::vector<const Scalar*> factors;
    for (const Atom* factor : term.factors) factors.push_back(evaluate_atom(factor).data());
    // Points that are masked off may hold anything, so the arithmetic wraps.
    const auto coefficient = static_cast<uint64_t>(term.coefficient);
    const auto add = [&](auto product) {
      for (size_t k = 0; k < total.size(); ++k) {
        total[k].integer = static_cast<int64_t>(total[k].integer + coefficient * product(k));
      }
    };
    if (factors.empty()) return add([](size_t) { return 1; });
    if (factors.size() == 1) return add([only = factors[0]](size_t k) { return only[k].integer; });
    add([&](size_t k) {
      uint64_t product = 1;
      for (const Scalar* factor : factors) product *= factor[k].integer;
      return product;
    });
  }

  Index address_read_by(Expr read) {
    const auto [address, is_new] = addresses_.try_emplace(read.get());
    if (is_new) address->second = linearize(read->indices, operands_.at(read->number).type().shape);
    return address->second;
  }

  void read_operand(Expr expr, const Mask& active, Column& result) {
    const Tensor& tensor = operands_.at(expr->number);
    result = evaluate_index(address_read_by(expr));
    for (size_t k = 0; k < width_; ++k) {
      if (result[k].integer >= 0 && result[k].integer < tensor.size()) continue;
      if (active[k] != 0) refuse(expr, " reads outside its operand of type ", tensor.type());
      result[k].integer = 0;
    }
    if (tensor.size() != 0) load_scalars(tensor.dtype(), tensor.data(), result.data(), result);
  }

  void choose(Expr expr, const Mask& active, Column& result) {
    const Column condition = evaluate(expr->operands[0], active);
    for (const bool branch : {true, false}) {
      Mask taken(width_);
      for (size_t k = 0; k < width_; ++k) {
        taken[k] = static_cast<char>(active[k] != 0 && (condition[k].integer != 0) == branch);
      }
      if (std::ranges::find(taken, 1) == taken.end()) continue;
      const Column& values = evaluate(expr->operands[branch ? 1 : 2], taken);
      for (size_t k = 0; k < width_; ++k) result[k] = taken[k] != 0 ? values[k] : result[k];
      forget();  // what the branch evaluated holds only where it was taken
    }
  }

  const Tensor& operand_in_f32(int number) {
    const Tensor& operand = operands_.at(number);
    if (operand.dtype() == DType::kF32) return operand;
    if (!widened_.contains(number)) {
      const Indices axes = make_variables({operand.size()});
      widened_[number] = evaluate_elements(DType::kF32, axes, operand_expr(0, DType::kF32, axes),
                                           {operand.reshaped({operand.size()})});
    }
    return widened_[number];
  }

  /// If `factor` reads an operand at even steps of `variable`, which is 0 now. It may be padded.
  std::optional<Rows> find_rows(Expr factor, Index variable, Mask active) {
    if (factor->kind == ExprKind::kIf) {
      const Expr condition = factor->operands[0];
      if (factor->operands[2] != literal(DType::kF32, 0) || mentions(condition, variable)) {
        return std::nullopt;
      }
      const Column& holds = evaluate(condition, active);
      for (size_t k = 0; k < width_; ++k) active[k] = holds[k].integer != 0 ? active[k] : char{0};
      factor = factor->operands[1];
    }
    if (factor->kind != ExprKind::kOperand) return std::nullopt;
    const auto stride = stride_of(address_read_by(factor), variable).value_or(variable).constant();
    if (!stride) return std::nullopt;

    static const float kZero = 0;
    constexpr int64_t kBytes = sizeof kZero;
    Rows rows{std::vector(width_, reinterpret_cast<const char*>(&kZero)),
              std::vector<int64_t>(width_)};
    const Tensor& tensor = operand_in_f32(factor->number);
    const Column& firsts = evaluate_index(address_read_by(factor));
    const int64_t span = *stride * (variable.extent().value() - 1);
    for (size_t k = 0; k < width_; ++k) {
      if (active[k] == 0) continue;
      const int64_t first = firsts[k].integer;
      const bool is_inside =
          first >= 0 && first < tensor.size() && first + span >= 0 && first + span < tensor.size();
      if (!is_inside) return std::nullopt;
      rows.starts[k] = tensor.data() + first * kBytes;
      rows.strides[k] = *stride * kBytes;
    }
    return rows;
  }

  /// Nearly all of a model's arithmetic is such sums. They get a loop with no interpreting inside,
  /// which gives the same bits.
  bool add_dot_products(Expr reduction, const Mask& active, Column& total) {
    const Expr term = reduction->operands[0];
    const Index variable = reduction->indices.back();
    const int64_t length = variable.extent().constant().value_or(0);
    if (reduction->function != Fn::kAdd || term.type() != DType::kF32 || !is_call(term, Fn::kMul) ||
        length == 0) {
      return false;
    }
    std::ranges::fill(values_of(variable), Scalar{.integer = 0});
    forget();
    const std::optional<Rows> a = find_rows(term->operands[0], variable, active);
    const std::optional<Rows> b = a ? find_rows(term->operands[1], variable, active) : a;
    if (a && b) add_products(*a, *b, length, total);
    return a && b;
  }

  /// Floats accumulate in f64, so that the reference is nearer the truth than any kernel.
  void accumulate(Expr expr, size_t depth, const Mask& active, Column& total) {
    if (depth == expr->indices.size()) {
      const DType type = is_float(expr.type()) ? DType::kF64 : expr.type();
      const std::array operands{std::as_const(total).data(),
                                evaluate(expr->operands[0], active).data()};
      Column next(width_);
      apply_function(expr->function, type, type, operands, next);
      for (size_t k = 0; k < width_; ++k) total[k] = active[k] != 0 ? next[k] : total[k];
      return;
    }
    if (depth + 1 == expr->indices.size() && add_dot_products(expr, active, total)) return;
    const Index variable = expr->indices[depth];
    const Column extents = evaluate_index(variable.extent());
    for (int64_t step = 0;; ++step) {
      stop_if_interrupted();
      Mask running(width_);
      for (size_t k = 0; k < width_; ++k) {
        running[k] = static_cast<char>(active[k] != 0 && step < extents[k].integer);
      }
      if (std::ranges::find(running, 1) == running.end()) break;
      std::ranges::fill(values_of(variable), Scalar{.integer = step});
      forget();
      accumulate(expr, depth + 1, running, total);
    }
  }

  void compute(Expr expr, const Mask& active, Column& result) {
    switch (expr->kind) {
      case ExprKind::kConstant: std::ranges::fill(result, expr->constant); return;
      case ExprKind::kIndex: result = evaluate_index(expr->indices[0]); return;
      case ExprKind::kOperand: return read_operand(expr, active, result);
      case ExprKind::kIf: return choose(expr, active, result);
      case ExprKind::kFault:
        if (std::ranges::find(active, 1) != active.end()) refuse(expr->text);
        return;
      case ExprKind::kCall: {
        std::vector<Column> copies;
        std::vector<const Scalar*> operands;
        for (const Expr operand : expr->operands) {
          const Column& values = evaluate(operand, active);
          // Evaluating a later operand under a narrower mask may overwrite this one.
          operands.push_back(narrows_mask(expr) ? copies.emplace_back(values).data()
                                                : values.data());
        }
        return apply_function(expr->function, expr->operands.back().type(), expr.type(), operands,
                              result);
      }
      case ExprKind::kLet:
        values_of(expr->indices[0]) = evaluate(expr->operands[0], active);
        forget();
        result = evaluate(expr->operands[1], active);
        return;
      case ExprKind::kReduce: {
        std::ranges::fill(result, identity_of(expr->function, expr.type()));
        accumulate(expr, 0, active, result);
        forget();
        const std::array total{std::as_const(result).data()};
        if (is_float(expr.type())) {
          apply_function(Fn::kCast, DType::kF64, expr.type(), total, result);
        }
        return;
      }
      default: internal_error(expr, " belongs in a kernel");
    }
  }

  const std::vector<Tensor>& operands_;
  size_t width_;
  int64_t epoch_ = 0;
  std::unordered_map<const Atom*, Column> variables_;
  std::unordered_map<const void*, Entry> entries_;
  std::unordered_map<const ExprNode*, Index> addresses_;
  std::unordered_map<const ExprNode*, bool> narrows_mask_;
  std::map<int, Tensor> widened_;
};

/// The coordinate on one axis of each address from `first` on.
void fill_coordinates(int64_t first, int64_t stride, int64_t extent, Column& column) {
  int64_t coordinate = first / stride % extent;
  int64_t run_left = stride - first % stride;
  for (Scalar& value : column) {
    value.integer = coordinate;
    if (--run_left > 0) continue;
    run_left = stride;
    coordinate = coordinate + 1 == extent ? 0 : coordinate + 1;
  }
}

/// A tensor with no data.
Tensor layout_of(DType dtype, const Indices& axes, const Substitution& symbols) {
  std::vector<int64_t> dims;
  for (const Index axis : axes) {
    dims.push_back(axis == 0 ? 1 : substitute(axis.extent(), symbols).value());
  }
  return {dtype, dims, nullptr};
}

}  // namespace

void stream_elements(DType dtype, const Indices& axes, Expr body,
                     const std::vector<Tensor>& operands,
                     const std::function<void(std::string_view)>& take,
                     const Substitution& symbols) {
  const Tensor layout = layout_of(dtype, axes, symbols);
  const std::vector<int64_t>& dims = layout.dims();
  const int64_t width = std::min(kBatch, layout.size());
  const Expr closed_body = symbols.empty() ? body : substitute(body, symbols);
  BatchEvaluator evaluator(operands, width);
  const Mask all(width, 1);
  std::string bytes;
  for (int64_t first = 0; first < layout.size(); first += width) {
    stop_if_interrupted();
    // The last batch wraps around to the first elements, and only its start is stored.
    int64_t stride = layout.size();
    for (size_t axis = 0; axis < axes.size(); ++axis) {
      stride /= dims[axis];
      if (axes[axis] != 0) {
        fill_coordinates(first, stride, dims[axis], evaluator.values_of(axes[axis]));
      }
    }
    evaluator.forget();
    const int64_t count = std::min(width, layout.size() - first);
    bytes.resize(count * byte_size(dtype));
    store_scalars(dtype, bytes.data(),
                  std::span(evaluator.evaluate(closed_body, all)).first(count));
    take(bytes);
  }
}

Tensor evaluate_elements(DType dtype, const Indices& axes, Expr body,
                         const std::vector<Tensor>& operands, const Substitution& symbols) {
  Tensor result(dtype, layout_of(dtype, axes, symbols).dims());
  char* next = result.mutable_data();
  const auto append = [&](std::string_view bytes) { next = std::ranges::copy(bytes, next).out; };
  stream_elements(dtype, axes, body, operands, append, symbols);
  return result;
}

}  // namespace tecc
