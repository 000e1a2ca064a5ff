// Cross-entropy over the catalogue, for 64 queries at a time.
//
// Vector lanes run across the queries, so items are read in place, at any width. Threads
// share out the items. A first pass keeps a running maximum, the sum of exponentials and the
// queries' gradient; once the threads' sums are merged, a second gives the items' gradient.
#include <vector>

#include "cpu/kernels/matrix.h"
#include "cpu/kernels/parallel.h"

namespace seqrec::SEQREC_ISA {
namespace {

constexpr int64_t kBlockQueries = 64;
constexpr int64_t kChunkItems = 96;

// exp(logit - peak). Negligible weights become zero, since subnormal products are slow.
SEQREC_INLINE Floats relative_weight(Floats logit, Floats peak) {
  const Floats gap = logit - peak;
  return gap < -50.0f ? Floats{} : exponential(gap);
}

// The state of the current queries, which all threads share.
struct Block {
  explicit Block(int64_t width) : rows(kBlockQueries, width), columns(width, kBlockQueries) {}

  Matrix rows, columns;  // The queries, and their transpose.
  const int64_t* targets = nullptr;
  int64_t size = 0;
  float target_logits[kBlockQueries] = {}, peak[kBlockQueries] = {}, total[kBlockQueries] = {};
};

// One thread's items.
class Part {
 public:
  Part(Input items, Range range, int64_t width, bool gradients)
      : mean_item(width, kBlockQueries),
        items_(items),
        range_(range),
        width_(width),
        gradients_(gradients),
        weights_(gradients ? range.size() : kChunkItems, kBlockQueries),
        chunk_peaks_(ceil_div(range.size(), kChunkItems), kBlockQueries) {}

  void first_pass(Block& block) {
    std::fill_n(peak, kBlockQueries, -FLT_MAX);
    std::fill_n(total, kBlockQueries, 0.0f);
    mean_item.clear();
    const int64_t lanes = round_up(block.size, kLanes);
    for_each_chunk([&](int64_t first, int64_t count, Output weights, float* chunk_peak) {
      multiply(weights, kZero, plain(items_.from(first)), block.columns, {count, width_, lanes});
      for (int64_t query = 0; query < block.size; ++query) {
        const int64_t row = block.targets[query] - first;
        if (0 <= row && row < count) block.target_logits[query] = weights[row][query];
      }
      for (int64_t query = 0; query < lanes; query += kLanes) exponentiate(weights, count, query);
      std::copy_n(peak, kBlockQueries, chunk_peak);
      if (gradients_) {
        multiply(mean_item, mean_item, transposed(items_.from(first)), weights,
                 {width_, count, lanes});
      }
    });
  }

  void second_pass(const Block& block, Output grad_items, bool accumulate) {
    for_each_chunk([&](int64_t first, int64_t count, Output weights, float* chunk_peak) {
      for (int64_t query = 0; query < block.size; query += kLanes) {
        const Floats scale = relative_weight(load(chunk_peak + query), load(block.peak + query)) /
                             load(block.total + query);
        scale_column(weights, count, query, scale);
      }
      const Output grads = grad_items.from(first);
      multiply(grads, accumulate ? Input(grads) : kZero, plain(weights), block.rows,
               {count, block.size, width_});
    });
  }

  // For each query: the largest logit, and relative to it the sums of weights and weighted items.
  float peak[kBlockQueries], total[kBlockQueries];
  Matrix mean_item;

 private:
  template <class Body>
  void for_each_chunk(Body body) {
    for (int64_t row = 0; row < range_.size(); row += kChunkItems) {
      body(range_.begin + row, std::min(kChunkItems, range_.size() - row),
           weights_.from(gradients_ ? row : 0), chunk_peaks_[row / kChunkItems]);
    }
  }

  static void scale_column(Output matrix, int64_t rows, int64_t query, Floats scale) {
    for (int64_t row = 0; row < rows; ++row) {
      store(matrix[row] + query, scale * load(matrix[row] + query));
    }
  }

  // Turns a vector of queries' logits into weights, and rescales their sums to the new peak.
  void exponentiate(Output weights, int64_t count, int64_t query) {
    const Floats old_peak = load(peak + query);
    Floats new_peak = old_peak;
    for (int64_t row = 0; row < count; ++row) {
      new_peak = larger(load(weights[row] + query), new_peak);
    }
    Floats sum{};
    for (int64_t row = 0; row < count; ++row) {
      const Floats weight = relative_weight(load(weights[row] + query), new_peak);
      store(weights[row] + query, weight);
      sum += weight;
    }
    const Floats shrink = relative_weight(old_peak, new_peak);
    store(peak + query, new_peak);
    store(total + query, shrink * load(total + query) + sum);
    if (gradients_ && lanes_not_below(old_peak, new_peak) != kAllLanes) {
      scale_column(mean_item, width_, query, shrink);
    }
  }

  Input items_;
  Range range_;
  int64_t width_;
  bool gradients_;
  Matrix weights_, chunk_peaks_;
};

// Gives the block its peaks and totals, and the first part the softmax-weighted mean item.
void merge(std::vector<Part>& parts, Block& block, int64_t width) {
  const Output mean = parts[0].mean_item;
  for (int64_t query = 0; query < block.size; query += kLanes) {
    Floats peak = splat(-FLT_MAX), total{};
    for (const Part& part : parts) peak = larger(load(part.peak + query), peak);
    const auto shrink = [&](const Part& part) {
      return relative_weight(load(part.peak + query), peak);
    };
    for (const Part& part : parts) total += shrink(part) * load(part.total + query);
    store(block.peak + query, peak);
    store(block.total + query, total);
    for (const Part& part : parts) {
      const Floats scale = shrink(part) / total;
      for (int64_t row = 0; row < width; ++row) {
        const Floats sum = &part == &parts[0] ? Floats{} : load(mean[row] + query);
        store(mean[row] + query, sum + scale * load(part.mean_item[row] + query));
      }
    }
  }
}

}  // namespace

void cross_entropy(const float* queries, const float* items, const int64_t* targets, float* losses,
                   float* grad_queries, float* grad_items, int64_t batch, int64_t count,
                   int64_t width, int threads) {
  const bool gradients = grad_items != nullptr;
  prefer_huge_pages(grad_items, count * width * sizeof(float));
  const int part_count = parts_for(1.0 * kBlockQueries * count * width, threads);
  std::vector<Part> parts;
  for (int part = 0; part < part_count; ++part) {
    parts.emplace_back(Input{items, width}, share(count, part, part_count), width, gradients);
  }

  Block block(width);
  for (int64_t first = 0; first < batch; first += kBlockQueries) {
    block.size = std::min(kBlockQueries, batch - first);
    block.targets = targets + first;
    copy_padded(block.rows, {queries + first * width, width}, block.size, width);
    copy_transposed(block.columns, block.rows, block.size, width);
    for_each_part(part_count, threads, [&](int64_t part) { parts[part].first_pass(block); });
    merge(parts, block, width);
    for (int64_t query = 0; query < block.size; ++query) {
      const float gap = block.peak[query] - block.target_logits[query];
      losses[first + query] = gap + std::log(block.total[query]);
    }
    if (!gradients) continue;

    for_each_part(part_count, threads, [&](int64_t part) {
      parts[part].second_pass(block, {grad_items, width}, first > 0);
    });
    for (int64_t query = 0; query < block.size; ++query) {
      const int64_t target = block.targets[query] * width;
      float* grad_query = grad_queries + (first + query) * width;
      for (int64_t column = 0; column < width; ++column) {
        grad_query[column] = parts[0].mean_item[column][query] - items[target + column];
        grad_items[target + column] -= block.rows[query][column];
      }
    }
  }
}

}  // namespace seqrec::SEQREC_ISA
