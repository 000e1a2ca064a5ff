// The best k items of each query.
#include <functional>

#include "cpu/kernels/scan.h"

namespace seqrec::SEQREC_ISA {
namespace {

// The pools of a block of queries hold about this many best items between them.
constexpr int64_t kBlockPlaces = 1 << 14;
// Sorting by counting takes quadratic time, but no branches. It wins up to this size.
constexpr int64_t kCountingLimit = 32 * kLanes;

// The items that may yet be among a query's best. At least k of them reach the threshold, so
// an item whose upper bound is below it is out. Exact scores are put off to the end, when few
// items are left, unless the bounds are too loose to make room.
class Pool {
 public:
  Pool(const Search& search, int64_t query, int64_t k)
      : search_(search),
        query_(query),
        k_(k),
        limit_(3 * k + 64),
        memory_(4, limit_ + kPanelItems + kLanes),
        entries_{memory_[0], memory_[1], memory_[2], reinterpret_cast<int32_t*>(memory_[3])} {}

  void take_adjusted(int32_t item, float lower, float upper, float addend) {
    entries_.put(item, lower, upper, addend, !(upper < threshold_));
    if (entries_.size >= limit_) make_room();
  }

  void take(const Bounds bounds, const uint64_t* allowed) {
    for (int64_t panel = bounds.items.begin; panel < bounds.items.end; panel += kPanelItems) {
      const uint64_t bits = bounds.may_reach(panel, threshold_) & allowed[panel / kPanelItems];
      if (!bits) continue;
      Entries entries = entries_;
      for (int lane = 0; lane < kPanelItems; lane += kLanes) {
        const int32_t item = panel + lane;
        entries.put(lane_numbers() + item, bounds.lowers(item), bounds.uppers(item), Floats{},
                    bits >> lane & kAllLanes);
      }
      entries_.size = entries.size;
      if (entries.size >= limit_) make_room();
    }
  }

  // Writes k keys, best first.
  void finish(order::Key* best) {
    tighten();
    score_exactly();
    tighten();
    std::fill_n(best, k_, order::kNoKey);
    if (entries_.size <= kCountingLimit) return place_by_counting(best);
    std::vector<order::Key> keys = entry_keys();
    std::sort(keys.begin(), keys.end(), std::greater<>());
    std::copy_n(keys.begin(), std::min(k_, entries_.size), best);
  }

 private:
  struct Entries {
    void put(int32_t id, float lower, float upper, float addend, bool keep) {
      ids[size] = id;
      lowers[size] = lower;
      uppers[size] = upper;
      addends[size] = addend;
      size += keep;
    }

    SEQREC_INLINE void put(Ints id, Floats lower, Floats upper, Floats addend, uint64_t keep) {
      store_chosen(ids + size, id, keep);
      store_chosen(lowers + size, lower, keep);
      store_chosen(uppers + size, upper, keep);
      store_chosen(addends + size, addend, keep);
      size += count_lanes(keep);
    }

    float *lowers, *uppers, *addends;
    int32_t* ids;
    int64_t size = 0;
  };

  __attribute__((noinline)) void make_room() {
    const auto has_room = [&] { return 2 * entries_.size <= limit_ + k_; };
    tighten();
    if (has_room()) return;
    score_exactly();
    tighten();
    if (has_room()) return;
    // Many items tie with the k-th, so ids have to decide.
    std::vector<order::Key> keys = entry_keys();
    std::nth_element(keys.begin(), keys.begin() + k_ - 1, keys.end(), std::greater<>());
    const order::Key last = keys[k_ - 1];
    threshold_ = order::score_of(last);
    const Entries old = entries_;
    entries_.size = 0;
    for (int64_t place = 0; place < old.size; ++place) {
      const float score = old.uppers[place];
      const int32_t id = old.ids[place];
      entries_.put(id, score, score, old.addends[place], order::key(score, id) >= last);
    }
  }

  // Raises the threshold to nearly the k-th lower bound, by bisection, which unlike a selection
  // runs on whole vectors.
  void tighten() {
    if (entries_.size <= k_) return;
    store(entries_.lowers + entries_.size, splat(order::kExcluded));
    Floats peaks = splat(threshold_);
    for (int64_t place = 0; place < entries_.size; place += kLanes) {
      peaks = larger(load(entries_.lowers + place), peaks);
    }
    int64_t low = order::level(threshold_), high = order::level(largest_of(peaks));
    if (count_reaching(order::score_at(low + 1)) < k_) high = low;
    while (low < high) {
      const int64_t middle = low + (high - low + 1) / 2;
      const int64_t reached = count_reaching(order::score_at(middle));
      low = reached >= k_ ? middle : low;
      high = reached >= k_ ? high : middle - 1;
      if (k_ <= reached && reached <= k_ + k_ / 32) break;
    }
    const Floats threshold = splat(threshold_ = order::score_at(low));
    keep_where([&](Floats upper) { return lanes_not_below(upper, threshold); });
  }

  int64_t count_reaching(float threshold) const {
    int64_t count = 0;
    for (int64_t place = 0; place < entries_.size; place += kLanes) {
      count += count_lanes(lanes_at_least(load(entries_.lowers + place), splat(threshold)));
    }
    return count;
  }

  template <class Condition>
  SEQREC_INLINE void keep_where(Condition condition) {
    Entries kept = entries_;
    kept.size = 0;
    for_each_vector(entries_.size, [&](int64_t place, int lanes) {
      const Floats upper = load(kept.uppers + place);
      kept.put(load_ints(kept.ids + place), load(kept.lowers + place), upper,
               load(kept.addends + place), condition(upper) & kAllLanes >> (kLanes - lanes));
    });
    entries_.size = kept.size;
  }

  // Makes both bounds the score, and drops the items that turn out to be no candidates.
  void score_exactly() {
    const Entries entries = entries_;
    search_.exact_scores(query_, entries.ids, entries.size, entries.uppers);
    for (int64_t place = 0; place < entries.size; ++place) {
      entries.lowers[place] = entries.uppers[place] += entries.addends[place];
    }
    keep_where([](Floats score) { return lanes_at_least(score, splat(-FLT_MAX)); });
  }

  std::vector<order::Key> entry_keys() const {
    std::vector<order::Key> keys(entries_.size);
    for (int64_t place = 0; place < entries_.size; ++place) {
      keys[place] = order::key(entries_.uppers[place], entries_.ids[place]);
    }
    return keys;
  }

  // An entry's place is the number of higher scores. Ties then sort themselves by insertion.
  void place_by_counting(order::Key* best) const {
    const Entries entries = entries_;
    store(entries.uppers + entries.size, splat(order::kExcluded));
    for (int64_t entry = 0; entry < entries.size; ++entry) {
      const float score = entries.uppers[entry];
      int64_t place = round_up(entries.size, kLanes);
      for (int64_t other = 0; other < entries.size; other += kLanes) {
        place -= count_lanes(lanes_at_least(splat(score), load(entries.uppers + other)));
      }
      order::Key key = order::key(score, entries.ids[entry]);
      for (; place < k_ && key != order::kNoKey; ++place) {
        if (key > best[place]) std::swap(key, best[place]);
      }
    }
  }

  const Search& search_;
  int64_t query_, k_, limit_;
  float threshold_ = -FLT_MAX;
  Matrix memory_;
  Entries entries_;
};

}  // namespace

void topn(const float* items, const uint8_t* codes, const float* queries,
          const int64_t* adjust_offsets, const int64_t* adjust_columns, const float* adjust_values,
          const uint8_t* allowed, int64_t count, int64_t width, int64_t batch, int64_t k,
          float* scores, int64_t* ids, int threads) {
  const Search search(items, codes, queries, adjust_offsets, adjust_columns, adjust_values, allowed,
                      count, width, batch);
  const int64_t places = std::min(k, count);
  const Plan plan(search, kBlockPlaces / places, threads);
  const auto write = [&](int64_t query, const order::Key* best) {
    for (int64_t place = 0; place < k; ++place) {
      const order::Key key = place < places ? best[place] : order::kNoKey;
      scores[query * k + place] = order::score_of(key);
      ids[query * k + place] = order::id_of(key);
    }
  };
  const auto make = [&](int64_t query) { return Pool(search, query, places); };

  if (plan.parts == 1) {
    return run(search, plan, make, [&](Pool& pool, int64_t query, int64_t) {
      order::Key* best = ids + query * k;  // Each key is read before its id replaces it.
      pool.finish(best);
      write(query, best);
    });
  }
  const Buffer<order::Key> found(batch * plan.parts * places);
  run(search, plan, make, [&](Pool& pool, int64_t query, int64_t part) {
    pool.finish(&found[(query * plan.parts + part) * places]);
  });
  for_each_part(batch, plan.threads, [&](int64_t query) {
    order::Key* best = &found[query * plan.parts * places];
    for (int64_t part = 1; part < plan.parts; ++part) {
      std::copy_n(best + part * places, part > 1 ? places : 0, best + places);
      std::inplace_merge(best, best + places, best + 2 * places, std::greater<>());
    }
    write(query, best);
  });
}

}  // namespace seqrec::SEQREC_ISA
