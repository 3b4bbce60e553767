// A library's one block of weights, inside it or in a file beside it.
#pragma once

#include <filesystem>

#include "codegen/emit/host_file.h"

namespace tecc {

struct WrittenWeights {
  HostWeights for_host;
  /// Assembly that embeds them. The objects must be linked in this order.
  std::vector<SourceFile> embeddings;
};

/// The name of the file that `write_weights` makes.
constexpr const char* kWeightsFile = "weights.bin";

/// Packs the weights as it writes them, so that no second copy is ever in memory. If they are
/// external, the file has the format of runtime/weights.h. Later programs share the first's.
WrittenWeights write_weights(const std::vector<const Program*>& programs, bool are_external,
                             const std::filesystem::path& folder);

/// model.weights for model.so, and libm.so.1.weights for libm.so.1.
std::filesystem::path weight_file_of(std::filesystem::path library);

/// Refuses to replace the weights of another library, as `model` would those of `model.so`.
void check_weights_are_not_shared(const std::filesystem::path& library);

/// Whether the file holds external weights, or the start of them.
bool is_weight_file(const std::filesystem::path& path);

}  // namespace tecc
