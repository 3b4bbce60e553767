// Stands in for libFuzzer in an ordinary build: runs a harness on the files that are named.
#include <fstream>
#include <iostream>
#include <string>

#include "tests/fuzz/fuzzer.h"

// Nothing is mutated here, but a harness's mutator must link.
size_t LLVMFuzzerMutate(uint8_t* /*data*/, size_t size, size_t /*capacity*/) {
  return size;
}

int main(int argc, char** argv) {
  for (int k = 1; k < argc; ++k) {
    std::ifstream file(argv[k], std::ios::binary);
    std::cerr << argv[k] << (file ? "\n" : " cannot be read\n");
    if (!file) return 1;
    const std::string bytes{std::istreambuf_iterator<char>(file), {}};
    LLVMFuzzerTestOneInput(reinterpret_cast<const uint8_t*>(bytes.data()), bytes.size());
  }
}
