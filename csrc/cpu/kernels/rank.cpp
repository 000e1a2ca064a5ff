// The rank of a target: how many items, itself included, score no lower.
#include "cpu/kernels/scan.h"

namespace seqrec::SEQREC_ISA {
namespace {

float target_score(const Search& search, int64_t query, int32_t target) {
  if (!search.allows(target)) return order::kExcluded;
  float score;
  search.exact_scores(query, &target, 1, &score);
  const Range entries = search.entries_from(query, target);
  const bool adjusted = entries.size() && search.adjust_columns[entries.begin] == target;
  return adjusted ? order::adjusted(score, search.adjust_values[entries.begin]) : score;
}

struct Counter {
  void take_adjusted(int32_t item, float lower, float upper, float addend) {
    if (!order::is_candidate(target)) return;
    const bool certain = lower >= target;
    ahead += certain;
    // One branch for both conditions, since a branch on either would be mispredicted.
    if (order::counts_against(upper, target) != certain) {
      float score;
      search.exact_scores(query, &item, 1, &score);
      ahead += order::counts_against(score + addend, target);
    }
  }

  void take(const Bounds bounds, const uint64_t* allowed) {
    if (!order::is_candidate(target)) return;
    int32_t open[kChunkItems];
    int64_t size = 0;
    for (int64_t panel = bounds.items.begin; panel < bounds.items.end; panel += kPanelItems) {
      const uint64_t possible = bounds.may_reach(panel, target) & allowed[panel / kPanelItems];
      if (!possible) continue;
      const uint64_t certain = bounds.must_reach(panel, target) & possible;
      ahead += __builtin_popcountll(certain);
      for (int lane = 0; lane < kPanelItems; lane += kLanes) {
        const uint64_t bits = (possible & ~certain) >> lane & kAllLanes;
        store_chosen(open + size, lane_numbers() + static_cast<int32_t>(panel + lane), bits);
        size += count_lanes(bits);
      }
    }
    if (size == 0) return;
    float scores[kChunkItems];
    search.exact_scores(query, open, size, scores);
    for (int64_t index = 0; index < size; ++index) {
      ahead += order::counts_against(scores[index], target);
    }
  }

  const Search& search;
  int64_t query;
  float target;
  int64_t ahead = 0;
};

}  // namespace

void rank(const float* items, const uint8_t* codes, const float* queries,
          const int64_t* adjust_offsets, const int64_t* adjust_columns, const float* adjust_values,
          const uint8_t* allowed, int64_t count, int64_t width, int64_t batch,
          const int64_t* targets, int64_t* ranks, int threads) {
  const Search search(items, codes, queries, adjust_offsets, adjust_columns, adjust_values, allowed,
                      count, width, batch);
  std::fill_n(ranks, batch, 0);
  run(
      search, Plan(search, batch, threads),
      [&](int64_t query) {
        return Counter{search, query, target_score(search, query, targets[query])};
      },
      [&](const Counter& counter, int64_t query, int64_t part) {
        if (order::is_candidate(counter.target)) {
          __atomic_fetch_add(&ranks[query], counter.ahead, __ATOMIC_RELAXED);
        } else if (part == 0) {
          ranks[query] = count + 1;
        }
      });
}

}  // namespace seqrec::SEQREC_ISA
