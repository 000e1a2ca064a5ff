// Matrix products. A dense layer has many rows, which threads share out, and a weight in cache.
#include "cpu/kernels/partial_sums.h"

namespace seqrec::SEQREC_ISA {
namespace {

constexpr int64_t kBlockRows = 96;

template <class Body>
void for_each_block(Range rows, Body body) {
  for (int64_t row = rows.begin; row < rows.end; row += kBlockRows) {
    body(row, std::min(kBlockRows, rows.end - row));
  }
}

}  // namespace

void linear_forward(const float* inputs, const float* weight, const float* bias, float* outputs,
                    int64_t rows, int64_t in_width, int64_t out_width, int threads) {
  prefer_huge_pages(outputs, rows * out_width * sizeof(float));
  Matrix right(in_width, out_width);
  copy_transposed(right, {weight, in_width}, out_width, in_width);
  const int parts = parts_for(1.0 * rows * in_width * out_width, threads);
  for_each_part(parts, threads, [&](int64_t part) {
    for_each_block(share(rows, part, parts), [&](int64_t row, int64_t count) {
      multiply({outputs + row * out_width, out_width}, {bias, 0},
               plain({inputs + row * in_width, in_width}), right, {count, in_width, out_width});
    });
  });
}

// For few rows or many columns. Threads share out the columns.
void matmul(const float* left, const float* right, const float* row_bias, const float* column_bias,
            float* results, int64_t rows, int64_t depth, int64_t columns, int threads) {
  constexpr int64_t kPanel = 64;
  const int parts = parts_for(1.0 * rows * depth * columns, threads);
  for_each_part(parts, threads, [&](int64_t part) {
    const Range own = share(columns, part, parts, kPanel);
    Matrix padded(depth, kPanel), biases(row_bias ? rows : 0, kPanel);
    for (int64_t row = 0; row_bias && row < rows; ++row)
      std::fill_n(biases[row], kPanel, row_bias[row]);
    for (int64_t first = own.begin; first < own.end; first += kPanel) {
      const int64_t count = std::min(kPanel, own.end - first);
      Input panel{right + first, columns}, start{column_bias ? column_bias + first : nullptr, 0};
      if (count % kLanes) copy_padded(padded, panel, depth, count), panel = padded;
      if (row_bias) start = biases;
      multiply({results + first, columns}, start, plain({left, depth}), panel,
               {rows, depth, count});
    }
  });
}

void linear_backward(const float* grad_outputs, const float* inputs, const float* weight,
                     float* grad_inputs, float* grad_weight, float* grad_bias, int64_t rows,
                     int64_t in_width, int64_t out_width, int threads) {
  prefer_huge_pages(grad_inputs, rows * in_width * sizeof(float));
  Matrix right(out_width, in_width);
  if (grad_inputs) copy_padded(right, {weight, in_width}, out_width, in_width);
  const int parts = parts_for(2.0 * rows * in_width * out_width, threads);
  PartialSums weight_sums(grad_weight, out_width, in_width, grad_weight ? parts : 1);
  PartialSums bias_sums(grad_bias, 1, out_width, grad_weight ? parts : 1);

  for_each_part(parts, threads, [&](int64_t part) {
    const Output weight_sum = grad_weight ? weight_sums.start(part) : Output{};
    const Output bias_sum = grad_weight ? bias_sums.start(part) : Output{};
    Matrix grads(kBlockRows, out_width), block(kBlockRows, in_width);
    for_each_block(share(rows, part, parts), [&](int64_t row, int64_t count) {
      copy_padded(grads, {grad_outputs + row * out_width, out_width}, count, out_width);
      if (grad_inputs) {
        multiply({grad_inputs + row * in_width, in_width}, kZero, plain(grads), right,
                 {count, out_width, in_width});
      }
      if (grad_weight) {
        copy_padded(block, {inputs + row * in_width, in_width}, count, in_width);
        multiply(weight_sum, weight_sum, transposed(grads), block, {out_width, count, in_width});
        add_rows({bias_sum.data, 0}, grads, count, out_width);
      }
    });
  });
  weight_sums.finish(threads);
  bias_sums.finish(threads);
}

}  // namespace seqrec::SEQREC_ISA
