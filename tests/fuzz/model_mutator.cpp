// Mutates a model field by field. Few changes to its bytes would get past protobuf's parser.
#include <onnx/onnx_pb.h>

#include <array>
#include <cstring>
#include <limits>
#include <random>

#include "tests/fuzz/fuzzer.h"

namespace {

using google::protobuf::FieldDescriptor;
using google::protobuf::Message;

constexpr int64_t kLargest = std::numeric_limits<int64_t>::max();
constexpr float kInfinity = std::numeric_limits<float>::infinity();
constexpr auto kEdgeIntegers =
    std::to_array<int64_t>({0, 1, -1, 33, 1 << 16, INT32_MAX, INT32_MIN, int64_t{1} << 32,
                            int64_t{1} << 62, kLargest, -kLargest - 1});
constexpr auto kEdgeFloats = std::to_array<float>(
    {0, 1, -1, 0.5F, 1e-30F, 1e10F, 1e30F, kInfinity, std::numeric_limits<float>::quiet_NaN()});

/// One value of a field.
struct Slot {
  Message* message;
  const FieldDescriptor* field;
  int index;  // if the field is repeated
};

class Mutator {
 public:
  Mutator(Message& model, unsigned seed) : random_(seed) { collect(model); }

  void mutate() {
    if (slots_.empty()) return;
    const Slot slot = pick(slots_);
    if (slot.field->cpp_type() == FieldDescriptor::CPPTYPE_MESSAGE || one_in(5)) {
      change_presence(slot);
    } else {
      change_value(slot);
    }
  }

 private:
  bool one_in(unsigned count) { return random_() % count == 0; }

  template <typename Items>
  Items::value_type pick(const Items& items) {
    return items[random_() % items.size()];
  }

  void collect(Message& message) {
    constexpr int kMostSlotsInField = 8;
    const auto& reflection = *message.GetReflection();
    std::vector<const FieldDescriptor*> fields;
    reflection.ListFields(message, &fields);
    for (const FieldDescriptor* field : fields) {
      const int count = field->is_repeated() ? reflection.FieldSize(message, field) : 1;
      const bool is_message = field->cpp_type() == FieldDescriptor::CPPTYPE_MESSAGE;
      for (int index = 0; index < count && (is_message || index < kMostSlotsInField); ++index) {
        slots_.push_back({&message, field, index});
        if (!is_message) continue;
        collect(field->is_repeated() ? *reflection.MutableRepeatedMessage(&message, field, index)
                                     : *reflection.MutableMessage(&message, field));
      }
    }
  }

  /// Removes the value, or repeats a message.
  void change_presence(const Slot& slot) {
    const auto& [message, field, index] = slot;
    const auto& reflection = *message->GetReflection();
    if (!field->is_repeated()) {
      reflection.ClearField(message, field);
    } else if (field->cpp_type() == FieldDescriptor::CPPTYPE_MESSAGE && one_in(2)) {
      const Message& original = reflection.GetRepeatedMessage(*message, field, index);
      reflection.AddMessage(message, field)->CopyFrom(original);
    } else {
      reflection.SwapElements(message, field, index, reflection.FieldSize(*message, field) - 1);
      reflection.RemoveLast(message, field);
    }
  }

  int64_t integer() {
    return one_in(3) ? pick(kEdgeIntegers) : static_cast<int64_t>(random_() % 32) - 5;
  }

  static std::string text_at(const Slot& slot) {
    const auto& [message, field, index] = slot;
    const auto& reflection = *message->GetReflection();
    return field->is_repeated() ? reflection.GetRepeatedString(*message, field, index)
                                : reflection.GetString(*message, field);
  }

  /// A tensor's data gets another element. Other text becomes one from elsewhere, or is mutated.
  std::string text(const Slot& slot) {
    std::string old = text_at(slot);
    if (slot.field->name() == "raw_data" && old.size() >= sizeof(int64_t)) {
      const int64_t element = integer();
      const size_t place = random_() % (old.size() / sizeof element) * sizeof element;
      std::memcpy(&old[place], &element, sizeof element);
      return old;
    }
    const Slot other = pick(slots_);
    if (other.field->type() == slot.field->type()) return text_at(other);
    const size_t size = old.size();
    old.resize(size + 16);
    old.resize(LLVMFuzzerMutate(reinterpret_cast<uint8_t*>(old.data()), size, old.size()));
    return old;
  }

  template <typename T>
  void set(const Slot& slot, T value, auto set_single) {
    const auto& [message, field, index] = slot;
    const auto& reflection = *message->GetReflection();
    if (!field->is_repeated()) {
      (reflection.*set_single)(message, field, value);
    } else if (one_in(5)) {
      reflection.GetMutableRepeatedFieldRef<T>(message, field).Add(value);
    } else {
      reflection.GetMutableRepeatedFieldRef<T>(message, field).Set(index, value);
    }
  }

  void change_value(const Slot& slot) {
    using google::protobuf::Reflection;
    using SetText = void (Reflection::*)(Message*, const FieldDescriptor*, std::string) const;
    switch (slot.field->cpp_type()) {
      case FieldDescriptor::CPPTYPE_INT64: set(slot, integer(), &Reflection::SetInt64); break;
      case FieldDescriptor::CPPTYPE_INT32:
        set(slot, static_cast<int32_t>(integer()), &Reflection::SetInt32);
        break;
      case FieldDescriptor::CPPTYPE_FLOAT:
        set(slot, pick(kEdgeFloats), &Reflection::SetFloat);
        break;
      case FieldDescriptor::CPPTYPE_STRING:
        set(slot, text(slot), static_cast<SetText>(&Reflection::SetString));
        break;
      default: change_presence(slot);
    }
  }

  std::minstd_rand random_;
  std::vector<Slot> slots_;
};

}  // namespace

size_t LLVMFuzzerCustomMutator(uint8_t* data, size_t size, size_t capacity, unsigned seed) {
  constexpr unsigned kByteMutationsOneIn = 8;
  onnx::ModelProto model;
  if (seed % kByteMutationsOneIn == 0 || !model.ParseFromString(tecc::as_text(data, size))) {
    return LLVMFuzzerMutate(data, size, capacity);
  }
  Mutator(model, seed).mutate();
  const std::string bytes = model.SerializeAsString();
  if (bytes.size() > capacity) return size;
  std::ranges::copy(bytes, data);
  return bytes.size();
}
