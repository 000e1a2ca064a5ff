// Scratch matrices, and the register-tiled product that the float kernels are built on.
#pragma once

#include <memory>
#include <new>

#include "cpu/kernels/simd.h"

namespace seqrec::SEQREC_ISA {

// Asks for huge pages under a large array that is about to be written for the first time, which
// saves most of the cost of faulting it in.
void prefer_huge_pages(const void* data, int64_t bytes);

// Uninitialised memory that starts on a cache line.
template <class T>
class Buffer {
 public:
  explicit Buffer(int64_t count)
      : data_(static_cast<T*>(::operator new(count * sizeof(T), kAlignment))) {
    prefer_huge_pages(data(), count * sizeof(T));
  }
  T* data() const { return data_.get(); }
  T& operator[](int64_t index) const { return data()[index]; }

 private:
  static constexpr std::align_val_t kAlignment{64};
  struct Free {
    void operator()(T* data) const { ::operator delete(data, kAlignment); }
  };
  std::unique_ptr<T, Free> data_;
};

// Rows at a fixed distance from each other.
template <class T>
struct Rows {
  T* data;
  int64_t stride;
  T* operator[](int64_t row) const { return data + row * stride; }
  Rows from(int64_t row, int64_t column = 0) const { return {(*this)[row] + column, stride}; }
  operator Rows<const T>() const { return {data, stride}; }
};
using Input = Rows<const float>;
using Output = Rows<float>;

// A matrix whose rows are padded to whole vectors.
class Matrix : public Output {
 public:
  Matrix(int64_t rows, int64_t columns)
      : Output{nullptr, stride_for(columns)}, rows_(rows), buffer_(rows * stride) {
    data = buffer_.data();
  }
  void clear() { std::fill_n(data, rows_ * stride, 0.0f); }

 private:
  // A wide row takes an odd number of cache lines, which spreads a column over all cache sets.
  static int64_t stride_for(int64_t columns) {
    const int64_t lines = ceil_div(columns, 16);
    return 16 * (lines > 4 ? lines | 1 : lines);
  }
  int64_t rows_;
  Buffer<float> buffer_;
};

// The left factor of a product is read one number at a time, so it may be transposed.
struct Left {
  const float* data;
  int64_t row_stride, depth_stride;
};
inline Left plain(Input matrix) { return {matrix.data, matrix.stride, 1}; }
inline Left transposed(Input matrix) { return {matrix.data, 1, matrix.stride}; }

struct Shape {
  int64_t rows, depth, columns;
};

constexpr Input kZero{nullptr, 0};

// result = start + left * right. The rows of `right` must be padded to whole vectors. `start` is
// kZero, the result itself, or any other rows: with a stride of 0 it is a bias.
void multiply(Output result, Input start, Left left, Input right, Shape shape);

// These two fill the padding of `target`, which has to be a Matrix, with zeros.
void copy_padded(Output target, Input source, int64_t rows, int64_t columns);
void copy_transposed(Output target, Input source, int64_t source_rows, int64_t source_columns);

void add_rows(Output target, Input source, int64_t rows, int64_t columns);

}  // namespace seqrec::SEQREC_ISA
