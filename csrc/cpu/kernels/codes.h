// A quantised int8 copy of the catalogue, and the bounds that it puts on float32 scores.
// docs/kernels.md proves them.
#pragma once

#include "cpu/kernels/matrix.h"
#include "cpu/kernels/parallel.h"

namespace seqrec::SEQREC_ISA {

constexpr int64_t kPanelItems = 64;
// How many queries are scored against a panel while it is in registers.
constexpr int kTileQueries = kLanes == 16 ? 6 : 4;

// A vector is `scale` times its integer code, plus a remainder no longer than `error`.
// `norm` is at least the length of both the vector and the scaled code.
struct Summary {
  float scale, error, norm;
};

// How far the float32 score may lie from the product of the scaled codes.
template <class T>
SEQREC_INLINE T margin(const Summary& query, T item_error, T item_norm) {
  return query.norm * item_error + query.error * item_norm;
}

// The memory holds three arrays of floats, then the panels. A panel has, for each four columns,
// those four bytes of each of its items, stored as code + 128.
struct Codes {
  Codes(const uint8_t* memory, int64_t count, int64_t width)
      : words(ceil_div(width, 4)),
        scales(reinterpret_cast<const float*>(memory)),
        errors(scales + round_up(count, kPanelItems)),
        norms(errors + round_up(count, kPanelItems)),
        panels(reinterpret_cast<const int32_t*>(norms + round_up(count, kPanelItems))) {}

  int64_t words;
  const float *scales, *errors, *norms;
  const int32_t* panels;
};

class QueryCodes {
 public:
  QueryCodes(const float* queries, int64_t count, int64_t width);

  const Summary& summary(int64_t query) const { return summaries_[query]; }

  // Writes a row of upper bounds for each of up to kTileQueries queries. The items start on a
  // panel, and rows are filled to the end of one. A bound that cannot be given is +inf or NaN.
  void bound_scores(const Codes& codes, Range queries, Range items, Output upper) const;

 private:
  template <int kQueries>
  void bound_tile(const Codes& codes, Range queries, Range items, Output upper) const;

  int64_t stride_;
  Buffer<int32_t> words_, starts_;
  Buffer<Summary> summaries_;
};

}  // namespace seqrec::SEQREC_ISA
