// libFuzzer's interface. A harness lets nothing but a UserError pass, as anything else is a bug.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>

// NOLINTBEGIN(readability-identifier-naming)
extern "C" {

int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size);
size_t LLVMFuzzerCustomMutator(uint8_t* data, size_t size, size_t capacity, unsigned seed);
/// libFuzzer's own mutation of bytes.
size_t LLVMFuzzerMutate(uint8_t* data, size_t size, size_t capacity);
}
// NOLINTEND(readability-identifier-naming)

namespace tecc {

inline std::string_view as_text(const uint8_t* data, size_t size) {
  return {reinterpret_cast<const char*>(data), size};
}

}  // namespace tecc
