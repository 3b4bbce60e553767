#include "frontend/ops/contrib/contrib.h"

#include "ir/ops/quantized.h"

namespace tecc {

Importers in_microsoft_domain(Importers rows) {
  for (Importer& row : rows) row.domain = kMicrosoft;
  return rows;
}

void accept_only(const OnnxOp& op, const std::string& name, int64_t value) {
  if (op.integer(name, value) != value) refuse("the attribute '", name, "' is not supported");
}

Value standard_op(const OnnxOp& op, const std::string& type, int opset, const Values& inputs,
                  std::optional<OnnxAttributes> attributes) {
  return op.as(type, opset, Outputs(inputs).data, std::move(attributes)).at(0).value;
}

int bits_attribute(const OnnxOp& op, const std::string& name, int fallback) {
  const int64_t bits = op.integer(name, fallback);
  if (bits != 2 && bits != 4 && bits != 8) refuse("weights of ", bits, " bits are not supported");
  return static_cast<int>(bits);
}

Attributes rounding_by_accuracy_level(const OnnxOp& op) {
  // The levels below this one allow half floats, and none asks for a lower precision.
  constexpr int64_t kLevelOfInt8 = 4;
  if (op.integer("accuracy_level", 0) != kLevelOfInt8) return {};
  return {{kRoundsActivations, Index(1)}};
}

Value unpack_row(Builder& builder, Value bytes, int bits, Index count) {
  const Shape shape = replaced(bytes.shape(), bytes.rank() - 1, ceildiv(count * bits, 8));
  const Value codes = unpack_codes(builder, require_shape(builder, bytes, shape), bits);
  return slice(builder, codes, bytes.rank() - 1, 0, count);
}

Value channels_first(Builder& builder, Value x) {
  if (x.rank() < 2) refuse("expected a batch with channels, and got ", x.shape());
  return move_axis(builder, x, x.rank() - 1, 1);
}

Value channels_last(Builder& builder, Value x) {
  return move_axis(builder, x, 1, x.rank() - 1);
}

}  // namespace tecc
