#include "frontend/datum.h"
#include "ir/graph/tensor_ops.h"
#include "ir/ops/quantized.h"

namespace tecc {

Datum Datum::tensor(Value value, Coding coding) {
  return {value ? Kind::kTensor : Kind::kNothing, value, coding};
}

Datum Datum::labelled(Value value, const ClassLabels& labels) {
  return {.kind = Kind::kTensor, .value = value, .labels = std::make_shared<ClassLabels>(labels)};
}

Value Datum::as_tensor() const {
  if (!is_tensor()) refuse("expected a tensor, and got ", *this);
  return value;
}

std::string to_string(const Datum& datum) {
  if (datum.is_tensor()) return cat(datum.type(), datum.value.shape());
  return datum ? "a sequence" : "nothing";
}

Datum constant_datum(Builder& builder, const OnnxTensor& tensor) {
  const ElementType type = element_type(tensor.type_code);
  const Value data = builder.constant(tensor.data);
  if (!tensor.packed_dims) return Datum::tensor(data, type.coding);
  const Shape shape(tensor.packed_dims->begin(), tensor.packed_dims->end());
  const Value codes = unpack_codes(builder, data, bits_of(type));
  return Datum::tensor(reshape(builder, slice(builder, codes, 0, 0, product(shape)), shape),
                       type.coding);
}

}  // namespace tecc
