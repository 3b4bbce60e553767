#pragma once

namespace tecc::run {

// The most that a machine can do. Zero where it is not known.
struct Ceilings {
  double gflops = 0;
  double gbps = 0;  // from main memory
};

// Times a bare fp32 multiply-add loop and a bare read of memory on this processor, with `threads`
// threads, or one per usable core if that is 0.
Ceilings measure_cpu_ceilings(int threads);

}  // namespace tecc::run
