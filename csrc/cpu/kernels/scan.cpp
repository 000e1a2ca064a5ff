#include "cpu/kernels/scan.h"

#include <numeric>

namespace seqrec::SEQREC_ISA {
namespace {

// With this many queries to a pass, the scan is bound by arithmetic and not by memory.
constexpr int64_t kBlockQueries = 96;
// Each part of the catalogue selects its own top k, which is wasteful for a small part.
constexpr int64_t kSmallestPart = 1 << 14;

std::vector<uint64_t> allowed_bits(const uint8_t* allowed, int64_t count) {
  std::vector<uint64_t> bits(ceil_div(count, kPanelItems), ~uint64_t{0});
  if (count % kPanelItems) bits.back() >>= kPanelItems - count % kPanelItems;
  for (int64_t first = 0; allowed && first < count; first += kPanelItems) {
    uint64_t word = 0;
    for (int64_t place = 0; place < std::min(kPanelItems, count - first); ++place) {
      word |= uint64_t{allowed[first + place] != 0} << place;
    }
    bits[first / kPanelItems] = word;
  }
  return bits;
}

}  // namespace

Search::Search(const float* items, const uint8_t* code_memory, const float* queries,
               const int64_t* adjust_offsets, const int64_t* adjust_columns,
               const float* adjust_values, const uint8_t* allowed, int64_t count, int64_t width,
               int64_t batch)
    : items(items),
      queries(queries),
      adjust_offsets(adjust_offsets),
      adjust_columns(adjust_columns),
      adjust_values(adjust_values),
      allowed(allowed_bits(allowed, count)),
      count(count),
      width(width),
      batch(batch) {
  if (code_memory) codes.emplace(code_memory, count, width);
}

void Search::exact_scores(int64_t query, const int32_t* ids, int64_t size, float* scores) const {
  constexpr int64_t kAhead = 8;
  const int64_t d = width;
  const float* values = queries + query * d;
  for (int64_t index = 0; index < size; ++index) {
    const float* item = items + ids[index] * d;
    const float* later = items + ids[std::min(index + kAhead, size - 1)] * d;
    Floats sums{};
    for_each_vector(d, [&](int64_t column, int lanes) {
      __builtin_prefetch(later + column);
      sums += load(values + column, lanes) * load(item + column, lanes);
    });
    scores[index] = sum_of(sums);
  }
}

Range Search::entries_from(int64_t query, int64_t item) const {
  if (!adjust_offsets) return {0, 0};
  // std::lower_bound would branch, unpredictably, at every halving.
  int64_t first = adjust_offsets[query];
  const int64_t end = adjust_offsets[query + 1];
  for (int64_t size = end - first; size > 0; size /= 2) {
    first += (adjust_columns[first + size / 2] < item) * (size - size / 2);
  }
  return {first, end};
}

int64_t scattering_stride(int64_t chunks) {
  auto stride = static_cast<int64_t>(0.618 * chunks);
  while (std::gcd(stride, chunks) != 1) ++stride;
  return stride;
}

Plan::Plan(const Search& search, int64_t most_queries, int available)
    : blocks(ceil_div(search.batch, std::clamp<int64_t>(most_queries, 1, kBlockQueries))),
      parts(1),
      threads(parts_for(0.5 * search.batch * search.count * search.width, available)) {
  if (blocks < threads) {
    const int64_t wanted = ceil_div(threads, std::max<int64_t>(blocks, 1));
    parts = std::clamp<int64_t>(search.count / kSmallestPart, 1, wanted);
  }
  blocks = std::min(search.batch, round_up(blocks, ceil_div(threads, parts)));
}

}  // namespace seqrec::SEQREC_ISA
