// The input of a convolution, copied so that windows can be read with no regard for its edges.
#pragma once

#include "codegen/common/matrix_forms.h"
#include "codegen/common/scheduled_gemm.h"

namespace tecc::cpu {

/// An element of a convolution's input, by its image, channel and position.
using ConvInput = std::function<Expr(const Indices&)>;

/// How a copy is stored.
struct CopyFormat {
  DType type = DType::kF32;
  Expr padding = literal(DType::kF32, 0);
  /// Elements after the last, which may be read but hold anything.
  int64_t slack = 0;
};

/// Copies the input with its padding and with channels last, in a launch of its own. Windows are
/// then read in place, which moves far less than gathering each of them would.
ConvInput copy_with_padding(KernelBuilder& kernel, const ConvInput& input, const Shape& shape,
                            const Indices& pads_before, const Indices& pads_after,
                            const CopyFormat& format = {});

/// How many elements of a window lie next to one another when channels are last.
Index run_in_window(const ConvForm& form);

/// The input as the matrix a of the convolution's GEMM.
BatchElement windows_of(const ConvForm& form, const ConvInput& input);

/// Whether any window reaches into the padding.
bool reads_padding(const ConvForm& form);

}  // namespace tecc::cpu
