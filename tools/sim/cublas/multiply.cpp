// The arithmetic of cublasLtMatmul, on the host.

#include <numbers>

#include "tools/sim/cublas/problem.h"
#include "tools/sim/instructions/floats.h"

namespace tecc::sim::cublas {
namespace {

// Rows of D whose sums stay in the host's registers.
constexpr uint64_t kBand = 64;

std::byte* host_memory(Memory& memory, uint64_t address, uint64_t bytes, const char* name) {
  const Allocation* allocation = memory.find(address);
  if (allocation != nullptr && allocation->contains(address, bytes)) {
    return allocation->host_at(address);
  }
  throw Fault(FaultKind::kOutOfBounds, text("cublasLtMatmul: ", name, " needs ", bytes,
                                            " bytes at ", memory.describe(address)));
}

// One matrix of a batch, after any transposition.
class Matrix {
 public:
  Matrix(Memory& memory, const Layout& layout, uint64_t address, int64_t batch, const char* name,
         bool is_transposed = false)
      : type_(layout.type),
        row_step_(layout.element_bytes() * (is_transposed ? layout.leading : 1)),
        column_step_(layout.element_bytes() * (is_transposed ? 1 : layout.leading)),
        data_(host_memory(
            memory, address + batch * layout.batch_stride * layout.element_bytes(),
            ((layout.columns - 1) * layout.leading + layout.rows) * layout.element_bytes(), name)) {
  }

  float at(uint64_t row, uint64_t column) const {
    const std::byte* element = data_ + row * row_step_ + column * column_step_;
    if (type_ == CUDA_R_32F) return read_as<float>(element);
    const auto bits = read_as<uint16_t>(element);
    return type_ == CUDA_R_16F ? from_f16(bits) : from_bf16(bits);
  }

  void set(uint64_t row, uint64_t column, float value) const {
    std::byte* element = data_ + row * row_step_ + column * column_step_;
    if (type_ == CUDA_R_32F) return write_as(element, value);
    const Type half = type_ == CUDA_R_16F ? Type::kF16 : Type::kBf16;
    write_as(element, static_cast<uint16_t>(to_half(value, half, Rounding::kNearest)));
  }

 private:
  cudaDataType type_;
  uint64_t row_step_;
  uint64_t column_step_;
  std::byte* data_;
};

float as_operand(const Problem& problem, float value) {
  if (!problem.rounds_to_tf32 || std::isnan(value)) return value;
  return std::bit_cast<float>((std::bit_cast<uint32_t>(value) + 0x1000) & 0xFFFFE000);
}

float activate(cublasLtEpilogue_t epilogue, float x) {
  constexpr float kRootOfTwoOverPi =
      std::numbers::sqrt2_v<float> * std::numbers::inv_sqrtpi_v<float>;
  if ((epilogue & CUBLASLT_EPILOGUE_RELU) != 0) return x < 0 ? 0 : x;
  if ((epilogue & CUBLASLT_EPILOGUE_GELU) == 0) return x;
  return x / 2 * (1 + std::tanh(kRootOfTwoOverPi * (x + 0.044715F * x * x * x)));
}

std::array<float, kBand> multiply_band(const std::vector<float>& band, const float* column) {
  std::array<float, kBand> sums{};
  for (size_t k = 0; k < band.size() / kBand; ++k) {
    for (uint64_t row = 0; row < kBand; ++row) sums[row] += band[k * kBand + row] * column[k];
  }
  return sums;
}

void multiply_one(Memory& memory, const Problem& problem, const Arguments& arguments, int batch) {
  const auto matrix = [&](Role role, const char* name, bool is_transposed) {
    return Matrix(memory, problem.layouts[role], arguments.addresses[role], batch, name,
                  is_transposed);
  };
  const Matrix a = matrix(kA, "A", problem.transposes_a);
  const Matrix b = matrix(kB, "B", problem.transposes_b);
  const Matrix d = matrix(kD, "D", false);
  const Matrix c = arguments.beta != 0 ? matrix(kC, "C", false) : d;
  const Layout& result = problem.layouts[kD];
  const Layout one_column{result.type, result.rows, 1, result.leading, 1, 0};
  const Matrix bias =
      problem.has_bias() ? Matrix(memory, one_column, arguments.bias, 0, "the bias") : d;

  const uint64_t depth = problem.depth();
  std::vector<float> columns(result.columns * depth);
  for (size_t k = 0; k < columns.size(); ++k) {
    columns[k] = as_operand(problem, b.at(k % depth, k / depth));
  }
  std::vector<float> band(depth * kBand);
  for (uint64_t first = 0; first < result.rows; first += kBand) {
    const uint64_t count = std::min(kBand, result.rows - first);
    for (uint64_t row = 0; row < count; ++row) {
      for (uint64_t k = 0; k < depth; ++k) {
        band[k * kBand + row] = as_operand(problem, a.at(first + row, k));
      }
    }
    for (uint64_t column = 0; column < result.columns; ++column) {
      const std::array<float, kBand> sums = multiply_band(band, &columns[column * depth]);
      for (uint64_t row = first; row < first + count; ++row) {
        float value = arguments.alpha * sums[row - first];
        if (arguments.beta != 0) value += arguments.beta * c.at(row, column);
        if (problem.has_bias()) value += bias.at(row, 0);
        d.set(row, column, activate(problem.epilogue, value));
      }
    }
  }
}

}  // namespace

Counters multiply(Memory& memory, const Problem& problem, const Arguments& arguments) {
  if (arguments.workspace_bytes > 0) {
    fill_words(host_memory(memory, arguments.workspace, arguments.workspace_bytes, "the workspace"),
               arguments.workspace_bytes, kPoison);
  }
  const Layout& result = problem.layouts[kD];
  for (int batch = 0; batch < result.batch; ++batch)
    multiply_one(memory, problem, arguments, batch);

  Counters counters;
  const bool is_plain = problem.layouts[kA].type == CUDA_R_32F && !problem.rounds_to_tf32;
  (is_plain ? counters.scalar_multiply_adds : counters.tensor_multiply_adds) =
      result.batch * result.rows * result.columns * problem.depth();
  return counters;
}

}  // namespace tecc::sim::cublas
