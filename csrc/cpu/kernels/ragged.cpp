// Dense operations on ragged batches. The references are in ragged.py.
#include "cpu/kernels/bags.h"
#include "cpu/kernels/simd.h"

namespace seqrec::SEQREC_ISA {
namespace {

constexpr int kTileRows = 4;

// The dot products of kVectors consecutive vectors with kTileRows rows, kept in registers.
template <int kVectors>
SEQREC_INLINE void dot_tile(const float* vectors, const float* const* rows, int64_t width,
                            float* results, int64_t size, int64_t count) {
  Floats sums[kVectors][kTileRows]{};
  for_each_vector(width, [&](int64_t at, int lanes) {
    for (int row = 0; row < kTileRows; ++row) {
      const Floats values = load(rows[row] + at, lanes);
      for (int vector = 0; vector < kVectors; ++vector) {
        sums[vector][row] += values * load(vectors + vector * width + at, lanes);
      }
    }
  });
  for (int vector = 0; vector < kVectors; ++vector) {
    for (int row = 0; row < kTileRows; ++row) {
      if (row < count) results[vector * size + row] = sum_of(sums[vector][row]);
    }
  }
}

}  // namespace

void gathered_dots(const float* vectors, const int64_t* bag_offsets, const float* table,
                   const int64_t* rows, float* results, int64_t tokens, int64_t batch,
                   int64_t row_count, int64_t width, int64_t size, int threads) {
  check_offsets(bag_offsets, batch, tokens);
  check_ids(rows, batch * size, row_count);
  constexpr int kTileVectors = kLanes == 16 ? 4 : 2;
  for_each_share(batch, threads, [&](Range bags) {
    for (int64_t bag = bags.begin; bag < bags.end; ++bag) {
      for (int64_t slot = 0; slot < size; slot += kTileRows) {
        const float* tile[kTileRows];
        for (int row = 0; row < kTileRows; ++row) {
          tile[row] = table + rows[bag * size + std::min(slot + row, size - 1)] * width;
        }
        int64_t token = bag_offsets[bag];
        for (; token + kTileVectors <= bag_offsets[bag + 1]; token += kTileVectors) {
          dot_tile<kTileVectors>(vectors + token * width, tile, width,
                                 results + token * size + slot, size, size - slot);
        }
        for (; token < bag_offsets[bag + 1]; ++token) {
          dot_tile<1>(vectors + token * width, tile, width, results + token * size + slot, size,
                      size - slot);
        }
      }
    }
  });
}

void reduce_bags(const float* vectors, const float* weights, const int64_t* bag_offsets,
                 float* results, int64_t tokens, int64_t batch, int64_t width, int64_t channels,
                 int threads) {
  check_offsets(bag_offsets, batch, tokens);
  for_each_share(batch, threads, [&](Range bags) {
    for (int64_t bag = bags.begin; bag < bags.end; ++bag) {
      for (int64_t channel = 0; channel < channels; ++channel) {
        for_each_vector(width, [&](int64_t at, int lanes) {
          Floats result = splat(weights ? 0.0f : -INFINITY);
          for (int64_t token = bag_offsets[bag]; token < bag_offsets[bag + 1]; ++token) {
            const Floats values = load(vectors + token * width + at, lanes);
            result = weights ? result + values * weights[token * channels + channel]
                             : larger(values, result);
          }
          store(results + (channel * batch + bag) * width + at, result, lanes);
        });
      }
    }
  });
}

void count_below(const int64_t* offsets, const int64_t* values, const int64_t* rows,
                 const int64_t* cuts, float* results, int64_t row_count, int64_t batch,
                 int64_t size, int64_t cut_count, int threads) {
  check_ids(rows, batch * size, row_count);
  constexpr int kTogether = 4;
  for_each_share(batch, threads, [&](Range queries) {
    for (int64_t query = queries.begin; query < queries.end; ++query) {
      for (int64_t first = 0; first < cut_count; first += kTogether) {
        int64_t own[kTogether]{};
        const int64_t count = std::min<int64_t>(kTogether, cut_count - first);
        std::copy_n(cuts + query * cut_count + first, count, own);
        for (int64_t at = query * size; at < (query + 1) * size; ++at) {
          // Several binary searches in step, with no branch that depends on a value.
          const int64_t* row = offsets + rows[at];
          int64_t below[kTogether]{};
          for (int64_t left = row[1] - row[0]; left > 0; left /= 2) {
            const int64_t half = (left + 1) / 2;
            for (int cut = 0; cut < kTogether; ++cut) {
              below[cut] += (values[row[0] + below[cut] + half - 1] < own[cut]) * half;
            }
          }
          for (int cut = 0; cut < kTogether; ++cut) {
            if (cut < count) results[(first + cut) * batch * size + at] = below[cut];
          }
        }
      }
    }
  });
}

}  // namespace seqrec::SEQREC_ISA
