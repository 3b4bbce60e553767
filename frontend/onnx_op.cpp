#include "frontend/onnx_op.h"

#include <algorithm>

#include "frontend/importers.h"
#include "frontend/proto/schema.h"

namespace tecc {

bool OnnxOp::has_input(int number) const {
  return number < input_count() && static_cast<bool>(parts_.inputs[number]);
}

bool OnnxOp::wants_output(int number) const {
  return number < output_count() && !parts_.node.outputs[number].empty();
}

const Datum& OnnxOp::datum(int number) const {
  static const Datum nothing;
  read_inputs_.insert(number);
  return has_input(number) ? parts_.inputs[number] : nothing;
}

std::string OnnxOp::describe_input(int number) const {
  const bool has_name = parts_.schema != nullptr && number < parts_.schema->inputs.size();
  return has_name ? cat("the input '", parts_.schema->inputs[number].name, "'")
                  : cat("input ", number);
}

Value OnnxOp::input(int number) const {
  if (!has_input(number)) refuse(describe_input(number), " is missing");
  return datum(number).as_tensor();
}

Value OnnxOp::input_of_rank(int number, int least, int most) const {
  const Value value = input(number);
  if (value.rank() < least || value.rank() > most) {
    const std::string bound = least == most ? "" : value.rank() < least ? "at least " : "at most ";
    refuse(describe_input(number), " must have ", bound, std::clamp(value.rank(), least, most),
           " axes, and not ", value.rank());
  }
  return value;
}

Value OnnxOp::optional_input(int number) const {
  return has_input(number) ? input(number) : Value();
}

Values OnnxOp::inputs() const {
  Values values{input(0)};
  for (int number = 1; number < input_count(); ++number) values.push_back(input(number));
  return values;
}

const OnnxAttribute* OnnxOp::find(const std::string& name) const {
  read_attributes_.insert(name);
  if (parts_.attributes.contains(name)) return &parts_.attributes.at(name);
  const bool has_default = parts_.schema != nullptr && parts_.schema->defaults.contains(name);
  return has_default ? &parts_.schema->defaults.at(name) : nullptr;
}

template <typename T>
T OnnxOp::get(const std::string& name, std::optional<T> fallback) const {
  const OnnxAttribute* attribute = find(name);
  if (attribute == nullptr) {
    if (!fallback) refuse("the attribute '", name, "' is missing");
    return *std::move(fallback);
  }
  if (!std::holds_alternative<T>(*attribute)) refuse("the attribute '", name, "' has a wrong type");
  return std::get<T>(*attribute);
}

int64_t OnnxOp::integer(const std::string& name, std::optional<int64_t> fallback) const {
  return get(name, fallback);
}

double OnnxOp::number(const std::string& name, std::optional<double> fallback) const {
  return get(name, fallback);
}

std::string OnnxOp::text(const std::string& name) const {
  return get<std::string>(name);
}

std::string OnnxOp::choice(const std::string& name, const std::vector<std::string>& choices) const {
  auto chosen = get<std::string>(name, choices.front());
  if (std::ranges::count(choices, chosen) == 0) {
    refuse("the attribute '", name, "' is '", chosen, "', and must be one of ", join(choices));
  }
  return chosen;
}

Integers OnnxOp::integers(const std::string& name) const {
  return get<Integers>(name, Integers());
}

std::vector<double> OnnxOp::numbers(const std::string& name) const {
  return get<std::vector<double>>(name, std::vector<double>());
}

std::vector<std::string> OnnxOp::texts(const std::string& name) const {
  return get<std::vector<std::string>>(name, std::vector<std::string>());
}

OnnxTensor OnnxOp::tensor(const std::string& name) const {
  OnnxTensor given = get<OnnxTensor>(name);
  if (given.type_code == kStringCode) refuse("strings are not supported in '", name, "'");
  return given;
}

const OnnxGraph& OnnxOp::graph(const std::string& name) const {
  return *get<std::shared_ptr<const OnnxGraph>>(name);
}

Data OnnxOp::as(const std::string& type, int opset, const Data& inputs,
                std::optional<OnnxAttributes> attributes) const {
  const Schema* schema = find_schema("", type, opset);
  TECC_ASSERT(schema != nullptr);
  if (!attributes) {
    attributes.emplace();
    for (const std::string& name : schema->attributes) {
      if (parts_.attributes.contains(name)) attributes->emplace(name, *find(name));
    }
  }
  return run_importer(built_in_importer(type), builder_,
                      {parts_.node, *attributes, inputs, schema, opset, parts_.surroundings});
}

void OnnxOp::refuse_unread() const {
  for (const auto& [name, value] : parts_.attributes) {
    if (!read_attributes_.contains(name)) refuse("the attribute '", name, "' is not supported");
  }
  for (int number = 0; number < input_count(); ++number) {
    if (has_input(number) && !read_inputs_.contains(number)) {
      refuse(describe_input(number), " is not supported");
    }
  }
}

Outputs::Outputs(const Values& values) {
  for (const Value value : values) data.push_back(Datum::tensor(value));
}

}  // namespace tecc
