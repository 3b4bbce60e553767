#pragma once

#include <string>

// The stand-in driver holds cuBLASLt's functions too, and an empty library with that one's name
// leads to them.
namespace tecc::sim {

// In the toolkit at $CUDA_HOME, or else in that of this build or /usr/local/cuda. Empty if none.
const std::string& real_cublas_path();

// Makes a later dlopen of cuBLASLt find the stand-in, if the real one is installed. It is not on
// the library path, where it would keep programs that link the whole library from starting.
void load_cublas_stand_in();

}  // namespace tecc::sim
