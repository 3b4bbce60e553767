#include "codegen/backend.h"

namespace tecc {

std::unique_ptr<Backend> make_cuda_backend(const std::vector<std::string>& /*archs*/,
                                           std::optional<Precision> /*precision*/) {
  refuse("this tecc was built without the CUDA Toolkit, so it compiles for cpu only");
}

}  // namespace tecc
