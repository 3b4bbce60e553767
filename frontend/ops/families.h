#pragma once

#include <array>

#include "frontend/importers.h"

namespace tecc {

Importers activation_importers();
Importers cast_importers();
Importers convolution_importers();
Importers gather_importers();
Importers generator_importers();
Importers linear_importers();
Importers normalization_importers();
Importers pointwise_importers();
Importers pooling_importers();
Importers reduction_importers();
Importers shape_importers();
Importers slice_importers();

inline constexpr std::array kFamilies = {
    activation_importers, cast_importers,      convolution_importers,   gather_importers,
    generator_importers,  linear_importers,    normalization_importers, pointwise_importers,
    pooling_importers,    reduction_importers, shape_importers,         slice_importers};

/// The domain of ONNX Runtime's own ops.
inline constexpr const char* kMicrosoft = "com.microsoft";

}  // namespace tecc
