// The calls of cuBLASLt that need a GPU: handles, the heuristic and the product.

#include <algorithm>

#include "tools/sim/cublas/problem.h"
#include "tools/sim/driver/queue.h"

using namespace tecc::sim;
using namespace tecc::sim::cublas;

namespace {

constexpr uint64_t kBestAlignment = 256;
constexpr uint64_t kWantedWorkspaceBytes = 64 << 10;

struct Handle {
  Context* context;
};

// It counts on everything that the heuristic was promised.
struct Algorithm {
  Problem problem;
  std::array<uint32_t, 4> alignments;
  uint64_t bias_alignment;
  uint64_t workspace_bytes;

  bool operator==(const Algorithm&) const = default;
};

// Never destroyed, like the driver's own state.
struct Library {
  Registry<cublasLtHandle_t, Handle> handles{"cuBLASLt handle"};
  std::vector<Algorithm> algorithms;
  Program program;
};

Library& library() {
  static Library* const state = [] {
    auto* made = new Library;
    made->program.name = "cublasLtMatmul";
    return made;
  }();
  return *state;
}

Context& context_of(cublasLtHandle_t handle) {
  require(library().handles.at(handle)->context == &current_context(), CUDA_ERROR_INVALID_VALUE,
          "the handle belongs to another device");
  return current_context();
}

uint64_t alignment_of(uint64_t address) {
  return uint64_t{1} << std::countr_zero(address | kBestAlignment);
}

uint64_t bias_of(cublasLtMatmulDesc_t operation) {
  return attribute<uint64_t>(TECC_REAL(cublasLtMatmulDescGetAttribute), operation,
                             CUBLASLT_MATMUL_DESC_BIAS_POINTER);
}

Algorithm choose_algorithm(const Problem& problem, uint64_t bias,
                           cublasLtMatmulPreference_t wishes) {
  const auto get = TECC_REAL(cublasLtMatmulPreferenceGetAttribute);
  return {problem,
          {attribute<uint32_t>(get, wishes, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES),
           attribute<uint32_t>(get, wishes, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES),
           attribute<uint32_t>(get, wishes, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES),
           attribute<uint32_t>(get, wishes, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES)},
          alignment_of(bias),
          std::min(kWantedWorkspaceBytes,
                   attribute<uint64_t>(get, wishes, CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES))};
}

void check_alignment(const Algorithm& algorithm, const Arguments& arguments) {
  const auto check = [](uint64_t address, uint64_t alignment, std::string_view name) {
    if (alignment_of(address) >= alignment) return;
    throw Fault(FaultKind::kMisaligned, text("cublasLtMatmul: ", name, " is not aligned to the ",
                                             alignment, " bytes that its algorithm counts on"));
  };
  for (const Role role : {kA, kB, kC, kD}) {
    const Layout& layout = algorithm.problem.layouts[role];
    const uint64_t step = layout.batch > 1 ? layout.batch_stride * layout.element_bytes() : 0;
    check(arguments.addresses[role] | step, algorithm.alignments[role],
          std::string_view("ABCD").substr(role, 1));
  }
  check(arguments.bias, algorithm.bias_alignment, "the bias");
  check(arguments.workspace, kBestAlignment, "the workspace");
}

uint64_t address_of(const void* pointer) {
  return reinterpret_cast<uint64_t>(pointer);
}

}  // namespace

cublasStatus_t cublasLtCreate(cublasLtHandle_t* handle) {
  return status_of(call(__func__, Needs::kContext, [&] {
    find_real("cublasLtMatmulDescCreate");
    require_no_capture(current_context());
    cublasLtHandle_t& answer = result(handle);
    answer = library().handles.add(std::make_shared<Handle>(&current_context()));
    ++driver().cublas_objects;
  }));
}

cublasStatus_t cublasLtDestroy(cublasLtHandle_t handle) {
  return status_of(release_call(__func__, Needs::kInit, [&] {
    library().handles.remove(handle);
    --driver().cublas_objects;
  }));
}

cublasStatus_t cublasLtMatmulAlgoGetHeuristic(cublasLtHandle_t handle,
                                              cublasLtMatmulDesc_t operation,
                                              cublasLtMatrixLayout_t a, cublasLtMatrixLayout_t b,
                                              cublasLtMatrixLayout_t c, cublasLtMatrixLayout_t d,
                                              cublasLtMatmulPreference_t preference, int wanted,
                                              cublasLtMatmulHeuristicResult_t* results,
                                              int* count) {
  return status_of(call(__func__, Needs::kContext, [&] {
    require(wanted > 0, CUDA_ERROR_INVALID_VALUE, "no algorithm is asked for");
    const Context& context = context_of(handle);
    const Problem problem = read_problem(operation, {a, b, c, d});
    result(count) = 0;
    if (problem.layouts[kA].type == CUDA_R_16BF && context.profile->architecture < 80) return;

    const Algorithm algorithm = choose_algorithm(problem, bias_of(operation), preference);
    std::vector<Algorithm>& known = library().algorithms;
    const uint64_t number = std::ranges::find(known, algorithm) - known.begin();
    if (number == known.size()) known.push_back(algorithm);
    result(results) = {{{number + 1}}, algorithm.workspace_bytes, CUBLAS_STATUS_SUCCESS, 1};
    *count = 1;
  }));
}

cublasStatus_t cublasLtMatmul(cublasLtHandle_t handle, cublasLtMatmulDesc_t operation,
                              const void* alpha, const void* a, cublasLtMatrixLayout_t a_layout,
                              const void* b, cublasLtMatrixLayout_t b_layout, const void* beta,
                              const void* c, cublasLtMatrixLayout_t c_layout, void* d,
                              cublasLtMatrixLayout_t d_layout, const cublasLtMatmulAlgo_t* chosen,
                              void* workspace, size_t workspace_bytes, cudaStream_t stream) {
  return status_of(call(__func__, Needs::kContext, [&] {
    const int device = context_of(handle).device;
    const Problem problem = read_problem(operation, {a_layout, b_layout, c_layout, d_layout});
    const std::vector<Algorithm>& known = library().algorithms;
    const uint64_t number = chosen != nullptr ? chosen->data[0] - 1 : known.size();
    require(number < known.size() && known[number].problem == problem, CUDA_ERROR_NOT_SUPPORTED,
            "the algorithm is not one that the heuristic gave for these descriptors");
    const Algorithm algorithm = known[number];
    require(workspace_bytes >= algorithm.workspace_bytes, CUDA_ERROR_INVALID_VALUE,
            "the workspace is smaller than the algorithm needs");
    require(alpha != nullptr && beta != nullptr, CUDA_ERROR_INVALID_VALUE, "alpha or beta is null");
    const Arguments arguments{{address_of(a), address_of(b), address_of(c), address_of(d)},
                              bias_of(operation),
                              read_as<float>(alpha),
                              read_as<float>(beta),
                              address_of(workspace),
                              algorithm.workspace_bytes};
    enqueue(find_stream(stream), [=](bool from_graph) {
      check_alignment(algorithm, arguments);
      const Counters counters = multiply(driver().machine.memory, problem, arguments);
      journal::record_launch({&library().program, device}, counters, from_graph);
    });
  }));
}
