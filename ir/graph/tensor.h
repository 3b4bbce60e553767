#pragma once

#include <memory>

#include "ir/expr/scalar.h"
#include "tecc/graph.h"

namespace tecc {

/// A dense row-major array. Copies share their data.
class Tensor {
 public:
  Tensor() = default;
  /// Filled with zeros.
  Tensor(DType dtype, std::vector<int64_t> dims);
  /// Over memory that `data` keeps alive, such as a mapped file. It is never written.
  Tensor(DType dtype, std::vector<int64_t> dims, std::shared_ptr<const void> data);
  static Tensor of(DType dtype, std::vector<int64_t> dims, const std::vector<double>& values);

  DType dtype() const { return dtype_; }
  const std::vector<int64_t>& dims() const { return dims_; }
  TensorType type() const { return {dtype_, Shape(dims_.begin(), dims_.end())}; }
  int64_t size() const { return size_; }
  int64_t bytes() const { return size_ * byte_size(dtype_); }
  const char* data() const { return static_cast<const char*>(data_.get()); }
  char* mutable_data() { return const_cast<char*>(data()); }

  Scalar at(int64_t address) const;
  double number_at(int64_t address) const;
  void set(int64_t address, Scalar value);
  /// The same data with other dimensions.
  Tensor reshaped(std::vector<int64_t> dims) const { return {dtype_, std::move(dims), data_}; }

  /// The same bytes as a vector of i32.
  Tensor as_words() const { return {DType::kI32, {bytes() / 4}, data_}; }

 private:
  DType dtype_ = DType::kF32;
  std::vector<int64_t> dims_;
  int64_t size_ = 0;
  std::shared_ptr<const void> data_;
};

/// The sizes of a shape that has no symbols.
std::optional<std::vector<int64_t>> static_dims(const Shape& shape);

}  // namespace tecc
