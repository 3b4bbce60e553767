// What a name in an ONNX graph stands for.
#pragma once

#include "frontend/proto/onnx_model.h"
#include "ir/graph/builder.h"

namespace tecc {

/// By axis, the size that all tensors of a sequence have, if they are known to.
using CommonSizes = std::vector<std::optional<Index>>;

/// A tensor, a sequence or nothing. An optional is its content, or nothing.
struct Datum {
  enum class Kind : uint8_t {
    kNothing,
    kTensor,
    kList,   ///< a sequence whose length is known: `items`
    kStack,  ///< any other sequence, of tensors of one shape: `value`, along its first axis
    /// The same for tensors that differ in shape. `value` has their elements, one tensor after
    /// another, and the only item has a row for each shape.
    kRagged,
  };

  Kind kind = Kind::kNothing;
  Value value;
  Coding coding = Coding::kNone;
  Values items;
  CommonSizes common_sizes;  ///< of a ragged sequence
  /// Of scores that stand for maps, or of integers that stand for strings. Nothing may compute with
  /// those.
  std::shared_ptr<const ClassLabels> labels;

  /// A null value gives nothing.
  static Datum tensor(Value value, Coding coding = Coding::kNone);
  static Datum labelled(Value value, const ClassLabels& labels);
  static Datum list(Values items) { return {.kind = Kind::kList, .items = std::move(items)}; }
  static Datum stack(Value value) { return {Kind::kStack, value}; }
  static Datum ragged(Value elements, Value shapes, CommonSizes sizes) {
    return {Kind::kRagged, elements, Coding::kNone, {shapes}, std::move(sizes)};
  }

  explicit operator bool() const { return kind != Kind::kNothing; }
  bool is_tensor() const { return kind == Kind::kTensor; }
  bool has_labels() const { return labels != nullptr; }
  bool is_strings() const { return has_labels() && !is_float(value.dtype()); }
  bool is_sequence() const { return kind != Kind::kNothing && !is_tensor(); }
  /// These two refuse what is no tensor.
  Value as_tensor() const;
  ElementType type() const { return {as_tensor().dtype(), coding}; }
};

using Data = std::vector<Datum>;

std::string to_string(const Datum& datum);
Datum constant_datum(Builder& builder, const OnnxTensor& tensor);

}  // namespace tecc
