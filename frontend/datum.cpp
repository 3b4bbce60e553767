#include "frontend/datum.h"

#include <algorithm>

#include "ir/graph/tensor_ops.h"
#include "ir/ops/quantized.h"

namespace tecc {

Datum Datum::tensor(Value value, Coding coding) {
  return {value ? Kind::kTensor : Kind::kNothing, value, coding};
}

Datum Datum::labelled(Value value, const ClassLabels& labels) {
  const auto* names = std::get_if<std::vector<std::string>>(&labels);
  const auto has_zero_byte = [](const std::string& name) { return name.find('\0') != name.npos; };
  if (names && std::ranges::any_of(*names, has_zero_byte)) refuse("a label has a zero byte");
  return {.kind = Kind::kTensor, .value = value, .labels = std::make_shared<ClassLabels>(labels)};
}

Value Datum::as_tensor() const {
  if (!is_tensor()) refuse("expected a tensor, and got ", *this);
  return value;
}

std::string to_string(const Datum& datum) {
  if (datum.is_strings()) return cat("string", datum.value.shape());
  if (datum.is_tensor()) return cat(datum.type(), datum.value.shape());
  return datum ? "a sequence" : "nothing";
}

Datum constant_datum(Builder& builder, const OnnxTensor& tensor) {
  if (tensor.type_code == kStringCode) {
    return Datum::labelled(builder.constant(tensor.data), tensor.strings);
  }
  const ElementType type = element_type(tensor.type_code);
  const Value data = builder.constant(tensor.data);
  if (!tensor.packed_dims) return Datum::tensor(data, type.coding);
  const Shape shape(tensor.packed_dims->begin(), tensor.packed_dims->end());
  const Value codes = unpack_codes(builder, data, bits_of(type));
  return Datum::tensor(reshape(builder, slice(builder, codes, 0, 0, product(shape)), shape),
                       type.coding);
}

}  // namespace tecc
