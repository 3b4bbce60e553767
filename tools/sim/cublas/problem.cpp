#include "tools/sim/cublas/problem.h"

#include <algorithm>

namespace tecc::sim::cublas {
namespace {

template <typename... Parts>
void require_valid(bool holds, const Parts&... reason) {
  require(holds, CUDA_ERROR_INVALID_VALUE, reason...);
}

template <typename T>
void require_one_of(T value, std::initializer_list<T> simulated, const char* what) {
  require(std::ranges::count(simulated, value) != 0, CUDA_ERROR_NOT_SUPPORTED, what, " ", value,
          " is not simulated");
}

Layout read_layout(cublasLtMatrixLayout_t descriptor, char letter) {
  const auto get = TECC_REAL(cublasLtMatrixLayoutGetAttribute);
  const Layout layout{
      attribute<cudaDataType>(get, descriptor, CUBLASLT_MATRIX_LAYOUT_TYPE),
      attribute<uint64_t>(get, descriptor, CUBLASLT_MATRIX_LAYOUT_ROWS),
      attribute<uint64_t>(get, descriptor, CUBLASLT_MATRIX_LAYOUT_COLS),
      attribute<int64_t>(get, descriptor, CUBLASLT_MATRIX_LAYOUT_LD),
      attribute<int32_t>(get, descriptor, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT),
      attribute<int64_t>(get, descriptor, CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET)};
  require_one_of(attribute<cublasLtOrder_t>(get, descriptor, CUBLASLT_MATRIX_LAYOUT_ORDER),
                 {CUBLASLT_ORDER_COL}, "the order");
  require_one_of(layout.type, {CUDA_R_32F, CUDA_R_16F, CUDA_R_16BF}, "the type");
  require_valid(layout.rows > 0 && layout.columns > 0 && layout.batch > 0, letter, " is empty");
  require_valid(layout.leading >= static_cast<int64_t>(layout.rows), letter, " has ", layout.rows,
                " rows, and a leading dimension of ", layout.leading);
  require_valid(layout.batch_stride >= 0, letter, " has a negative batch stride");
  return layout;
}

void check_shapes(const Problem& problem) {
  const auto& [a, b, c, d] = problem.layouts;
  const uint64_t rows = problem.transposes_a ? a.columns : a.rows;
  const uint64_t depth = problem.transposes_b ? b.columns : b.rows;
  const uint64_t columns = problem.transposes_b ? b.rows : b.columns;
  require_valid(depth == problem.depth() && rows == d.rows && columns == d.columns, "op(A) is ",
                rows, " x ", problem.depth(), ", op(B) ", depth, " x ", columns, " and D ", d.rows,
                " x ", d.columns);
  require_valid(c.rows == d.rows && c.columns == d.columns, "C and D differ in shape");
  require_valid(a.batch == d.batch && b.batch == d.batch && c.batch == d.batch,
                "the batch counts differ");
  require_valid(d.batch == 1 || d.batch_stride > 0, "the matrices of D overlap");
}

void check_types(const Problem& problem) {
  const auto& [a, b, c, d] = problem.layouts;
  const bool is_listed = a.type == b.type && c.type == d.type &&
                         (d.type == a.type || d.type == CUDA_R_32F) &&
                         (!problem.rounds_to_tf32 || a.type == CUDA_R_32F);
  require(is_listed, CUDA_ERROR_NOT_SUPPORTED, "cuBLASLt has no product of the types ", a.type,
          ", ", b.type, ", ", c.type, " and ", d.type);
}

}  // namespace

Problem read_problem(cublasLtMatmulDesc_t operation,
                     const std::array<cublasLtMatrixLayout_t, 4>& layouts) {
  const auto get = TECC_REAL(cublasLtMatmulDescGetAttribute);
  const auto choice = [&]<typename T>(cublasLtMatmulDescAttributes_t which,
                                      std::initializer_list<T> simulated, const char* what) {
    const T value = attribute<T>(get, operation, which);
    require_one_of(value, simulated, what);
    return value;
  };
  const auto transposes = [&](cublasLtMatmulDescAttributes_t which) {
    return choice(which, {CUBLAS_OP_N, CUBLAS_OP_T}, "the operation") == CUBLAS_OP_T;
  };
  choice(CUBLASLT_MATMUL_DESC_TRANSC, {CUBLAS_OP_N}, "the operation on C");
  choice(CUBLASLT_MATMUL_DESC_SCALE_TYPE, {CUDA_R_32F}, "the scale type");
  choice(CUBLASLT_MATMUL_DESC_POINTER_MODE, {CUBLASLT_POINTER_MODE_HOST}, "the pointer mode");
  choice(CUBLASLT_MATMUL_DESC_BIAS_DATA_TYPE, {-1}, "the bias type");
  choice(CUBLASLT_MATMUL_DESC_BIAS_BATCH_STRIDE, {int64_t{0}}, "the bias stride");

  Problem problem{};
  for (const Role role : {kA, kB, kC, kD}) {
    problem.layouts[role] = read_layout(layouts[role], "ABCD"[role]);
  }
  problem.transposes_a = transposes(CUBLASLT_MATMUL_DESC_TRANSA);
  problem.transposes_b = transposes(CUBLASLT_MATMUL_DESC_TRANSB);
  problem.rounds_to_tf32 =
      choice(CUBLASLT_MATMUL_DESC_COMPUTE_TYPE, {CUBLAS_COMPUTE_32F, CUBLAS_COMPUTE_32F_FAST_TF32},
             "the compute type") == CUBLAS_COMPUTE_32F_FAST_TF32;
  problem.epilogue =
      choice(CUBLASLT_MATMUL_DESC_EPILOGUE,
             {CUBLASLT_EPILOGUE_DEFAULT, CUBLASLT_EPILOGUE_BIAS, CUBLASLT_EPILOGUE_RELU,
              CUBLASLT_EPILOGUE_RELU_BIAS, CUBLASLT_EPILOGUE_GELU, CUBLASLT_EPILOGUE_GELU_BIAS},
             "the epilogue");
  check_shapes(problem);
  check_types(problem);
  return problem;
}

}  // namespace tecc::sim::cublas
