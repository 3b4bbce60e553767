// Any bytes are refused, or give a tensor that survives being written and read again.
#include "tools/run/npy.h"

#include "tests/fuzz/fuzzer.h"

int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using namespace tecc;
  Tensor tensor;
  try {
    tensor = run::parse_npy(as_text(data, size));
  } catch (const UserError&) {
    return 0;
  }
  const Tensor again = run::parse_npy(run::format_npy(tensor));
  TECC_ASSERT(again.dtype() == tensor.dtype() && again.dims() == tensor.dims());
  TECC_ASSERT(std::string_view(again.data(), again.bytes()) ==
              std::string_view(tensor.data(), tensor.bytes()));
  return 0;
}
