// The ops of ai.onnx.ml that prepare features, and ZipMap.
#include <algorithm>
#include <cmath>

#include "frontend/ops/ml/common.h"

namespace tecc::ml {
namespace {

/// One value for all features, or one for each.
Value per_feature(const OnnxOp& op, const std::string& name, Value values) {
  const Value x = op.input_of_rank(0, 1, INT32_MAX);
  const Index count = values.dim(0);
  if (count == 0 || (count != 1 && x.dim(-1).constant().value_or(count.value()) != count)) {
    refuse("'", name, "' has ", count, " entries for ", x.dim(-1), " features");
  }
  return values;
}

/// In f64 if it is so, and else in f32.
Value real_input(const OnnxOp& op) {
  const Value x = op.input(0);
  return x.dtype() == DType::kF64 ? x : convert(op, x, DType::kF32);
}

Value import_scaler(const OnnxOp& op) {
  const Value x = real_input(op);
  const auto attribute = [&](const std::string& name, double fallback) {
    const Numbers numbers = op.has(name) ? op.numbers(name) : Numbers{fallback};
    return per_feature(op, name, constant_vector(op, x.dtype(), numbers));
  };
  return map(op, DType::kF32, {x, attribute("offset", 0), attribute("scale", 1)},
             [](const Exprs& in) { return (in[0] - in[1]) * in[2]; });
}

Value import_normalizer(const OnnxOp& op) {
  op.input_of_rank(0, 1, 2);
  const Value x = real_input(op);
  const std::string norm = op.choice("norm", {"MAX", "L1", "L2"});
  const Value terms = unary(op, x, [&](Expr value) {
    return norm == "MAX" ? value : norm == "L1" ? abs(value) : value * value;
  });
  const Value total = reduce(op, norm == "MAX" ? Fn::kMax : Fn::kAdd, terms, {x.rank() - 1});
  return map(op, DType::kF32, {x, total}, [&](const Exprs& in) {
    return select(is_zero(in[1]), in[0], in[0] / (norm == "L2" ? sqrt(in[1]) : in[1]));
  });
}

Value import_binarizer(const OnnxOp& op) {
  return map(op, op.input(0).dtype(), {real_input(op)},
             [&](const Exprs& in) { return less(like(in[0], op.number("threshold")), in[0]); });
}

Value import_imputer(const OnnxOp& op) {
  const Value x = op.input(0);
  const bool is_real = is_float(x.dtype());
  const std::string name = is_real ? "imputed_value_floats" : "imputed_value_int64s";
  const Value values = is_real ? constant_vector(op, x.dtype(), op.numbers(name))
                               : integer_constant(op, op.integers(name));
  const auto is_missing = [&](Expr value) {
    if (!is_real) {
      return equal(cast(DType::kI64, value),
                   integer_literal(DType::kI64, op.integer("replaced_value_int64")));
    }
    const double marker = op.number("replaced_value_float");
    return std::isnan(marker) ? is_nan(value) : equal(value, like(value, marker));
  };
  return map(op, x.dtype(), {x, convert(op, per_feature(op, name, values), x.dtype())},
             [&](const Exprs& in) { return select(is_missing(in[0]), in[1], in[0]); });
}

Value import_array_feature_extractor(const OnnxOp& op) {
  const Value given = op.input_of_rank(0, 1, INT32_MAX);
  const Value x = given.rank() == 1 ? with_rank(op, given, 2) : given;
  return gather(op, x, flatten(op, op.input(1)), x.rank() - 1);
}

Value import_feature_vectorizer(const OnnxOp& op) {
  const Integers widths = op.integers("inputdimensions");
  if (std::ssize(widths) != op.input_count() || std::ranges::min(widths) < 0) {
    refuse("'inputdimensions' must give a width for each input");
  }
  Values parts;
  for (int k = 0; k < op.input_count(); ++k) {
    const Value given = op.input_of_rank(k, 1, INT32_MAX);
    const Value x = given.rank() == 1 ? with_rank(op, given, 2) : given;
    const Value rows = reshape(op, x, {x.dim(0), product(trimmed(x.shape(), 1))});
    parts.push_back(pad(op, convert(op, rows, DType::kF32), {0, 0}, {0, widths[k] - rows.dim(1)}));
  }
  return concat(op, parts, 1);
}

Value import_one_hot_encoder(const OnnxOp& op) {
  if (op.has("cats_strings")) refuse("strings are not supported");
  const Value categories = integer_constant(op, op.integers("cats_int64s"));
  if (categories.dim(0) == 0) refuse("it has no categories");
  const Value x = convert(op, op.input(0), DType::kI64);
  const Value hot = map(op, DType::kF32, {unsqueeze(op, x, x.rank()), categories},
                        [](const Exprs& in) { return equal(in[0], in[1]); });
  if (op.flag("zeros")) return hot;
  return map(op, DType::kF32, {hot, reduce(op, Fn::kMax, hot, {x.rank()})}, [&](const Exprs& in) {
    const std::string message = cat("the node '", op.name(), "' met an unknown category");
    return if_then_else(is_zero(in[1]), fault(DType::kF32, message), in[0]);
  });
}

/// An i64 that is the same for two keys if they are equal, or are both NaN.
Expr comparable(Expr key) {
  if (!is_float(key.type())) return cast(DType::kI64, key);
  const Expr bits = bitcast(DType::kI64, cast(DType::kF64, key));
  return select(is_nan(key), Index(-1), select(is_zero(key), Index(0), bits));
}

/// What `found` gives for the last of the `sorted` keys that is at most `key`, or for the first.
/// It is one of the `count` from `first` on.
Expr bisect(const Reader& read, Value sorted, Expr key, Index first, int64_t count,
            const std::function<Expr(Index)>& found) {
  if (count == 1) return found(first);
  const int64_t half = count / 2;
  const Expr next = select(less(key, read(sorted, {first + half})), first, first + half);
  return with_index(next, sorted.dim(0) - (count - half) + 1, [&](Index position) {
    return bisect(read, sorted, key, position, count - half, found);
  });
}

/// The attribute STEM_tensor, STEM_int64s or STEM_floats.
Tensor encoder_list(const OnnxOp& op, const std::string& stem) {
  if (op.has(stem + "_tensor")) {
    const OnnxTensor given = op.tensor(stem + "_tensor");
    element_type(given.type_code);  // refuses a type that tecc lacks
    return given.data;
  }
  if (op.has(stem + "_int64s")) {
    return constant_data(integer_constant(op, op.integers(stem + "_int64s")));
  }
  if (!op.has(stem + "_floats")) refuse("strings are not supported");
  return constant_data(constant_vector(op, DType::kF32, op.numbers(stem + "_floats")));
}

Expr default_label(const OnnxOp& op, DType type) {
  if (!op.has("default_tensor")) {
    return is_float(type) ? literal(type, op.number("default_float"))
                          : integer_literal(type, op.integer("default_int64"));
  }
  const Tensor given = op.tensor("default_tensor").data;
  if (given.size() != 1) refuse("'default_tensor' must have one number");
  return cast(type, constant_expr(compute_type(given.dtype()), given.at(0)));
}

/// The one of `values` for each key in the input.
Value look_up(const OnnxOp& op, const Tensor& values, Expr fallback) {
  const Value x = op.input(0);
  const Tensor keys = encoder_list(op, "keys");
  if (keys.size() != values.size())
    refuse("it has ", keys.size(), " keys and ", values.size(), " values");
  if (is_float(keys.dtype()) != is_float(x.dtype())) refuse("its keys are ", keys.dtype());
  if (keys.size() == 0) return filled(op, fallback, x.shape());

  std::map<int64_t, Scalar> by_key;
  for (int64_t k = 0; k < keys.size(); ++k) {
    const Expr key = comparable(constant_expr(compute_type(keys.dtype()), keys.at(k)));
    by_key[key->constant.integer] = values.at(k);
  }
  Integers order;
  Tensor ordered(values.dtype(), {std::ssize(by_key)});
  for (const auto& [key, value] : by_key) {
    ordered.set(std::ssize(order), value);
    order.push_back(key);
  }
  const Value sorted = integer_constant(op, order);
  const Value table = op.builder().constant(ordered);
  return compute(op, {values.dtype(), x.shape()}, [&](const Indices& at, const Reader& read) {
    const Expr key = comparable(read(x, at));
    return bisect(read, sorted, key, 0, std::ssize(order), [&](Index position) {
      return select(equal(read(sorted, {position}), key), read(table, {position}), fallback);
    });
  });
}

Datum import_label_encoder(const OnnxOp& op) {
  if (!op.has("values_strings")) {
    const Tensor values = encoder_list(op, "values");
    return Datum::tensor(look_up(op, values, default_label(op, compute_type(values.dtype()))));
  }
  if (op.has("default_tensor")) refuse("strings need 'default_string', not 'default_tensor'");
  std::vector<std::string> names = op.texts("values_strings");
  Tensor numbers(DType::kI64, {std::ssize(names)});
  for (int64_t k = 0; k < numbers.size(); ++k) numbers.set(k, {.integer = k});
  names.push_back(op.text("default_string"));
  return Datum::labelled(look_up(op, numbers, Index(numbers.size())), names);
}

Datum import_zip_map(const OnnxOp& op) {
  const ClassLabels labels = class_labels(op, "classlabels_int64s");
  return Datum::labelled(feature_table(op, count_of(labels)), labels);
}

}  // namespace
}  // namespace tecc::ml

namespace tecc {

Importers feature_importers() {
  return {{"ArrayFeatureExtractor", ml::import_array_feature_extractor, ml::kDomain},
          {"Binarizer", ml::import_binarizer, ml::kDomain},
          {"FeatureVectorizer", ml::import_feature_vectorizer, ml::kDomain},
          {"Imputer", ml::import_imputer, ml::kDomain},
          {"LabelEncoder", ml::import_label_encoder, ml::kDomain},
          {"Normalizer", ml::import_normalizer, ml::kDomain},
          {"OneHotEncoder", ml::import_one_hot_encoder, ml::kDomain},
          {"Scaler", ml::import_scaler, ml::kDomain},
          {"ZipMap", ml::import_zip_map, ml::kDomain}};
}

}  // namespace tecc
