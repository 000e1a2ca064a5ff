// One tiled scan of the catalogue, which top-N and rank share.
//
// The scan gives a handler a lower and an upper bound on each score: from the int8 codes where
// there are some, and else the score itself. The handler asks for the exact score of whatever the
// bounds leave open. Every exact score comes from one function, so it depends on nothing but the
// two vectors: not on the item's place, the batch, the threads or the screening.
#pragma once

#include <optional>
#include <vector>

#include "common/order.h"
#include "cpu/kernels/codes.h"

namespace seqrec::SEQREC_ISA {

constexpr int64_t kChunkItems = 1024;

struct Search {
  Search(const float* items, const uint8_t* codes, const float* queries,
         const int64_t* adjust_offsets, const int64_t* adjust_columns, const float* adjust_values,
         const uint8_t* allowed, int64_t count, int64_t width, int64_t batch);

  void exact_scores(int64_t query, const int32_t* ids, int64_t size, float* scores) const;

  // The entries of adjust that a query has for this item and later ones.
  Range entries_from(int64_t query, int64_t item) const;

  bool allows(int64_t item) const { return allowed[item / kPanelItems] >> item % kPanelItems & 1; }

  const float *items, *queries;
  std::optional<Codes> codes;
  const int64_t *adjust_offsets, *adjust_columns;
  const float* adjust_values;
  std::vector<uint64_t> allowed;  // A word for each panel, a bit for each item.
  int64_t count, width, batch;
};

// One query's bounds for a chunk of items.
struct Bounds {
  float upper(int64_t item) const { return row[item - items.begin]; }
  float lower(int64_t item) const {
    if (!codes) return upper(item);
    return upper(item) - 2.0f * margin(query, codes->errors[item], codes->norms[item]);
  }

  // A bit for each item of a panel that may reach the threshold.
  uint64_t may_reach(int64_t panel, float threshold) const {
    uint64_t bits = 0;
    for (int lane = 0; lane < kPanelItems; lane += kLanes) {
      bits |= lanes_not_below(uppers(panel + lane), splat(threshold)) << lane;
    }
    return bits;
  }

  uint64_t must_reach(int64_t panel, float threshold) const {
    uint64_t bits = 0;
    for (int lane = 0; lane < kPanelItems; lane += kLanes) {
      bits |= lanes_at_least(lowers(panel + lane), splat(threshold)) << lane;
    }
    return bits;
  }

  Floats uppers(int64_t item) const { return load(row + (item - items.begin)); }
  Floats lowers(int64_t item) const {
    if (!codes) return uppers(item);
    const Floats error = load(codes->errors + item), norm = load(codes->norms + item);
    return uppers(item) - 2.0f * margin(query, error, norm);
  }

  float* row;
  Range items;
  const Codes* codes;
  Summary query;
};

// How a search is cut into tasks: blocks of queries times parts of the catalogue.
struct Plan {
  Plan(const Search& search, int64_t most_queries, int threads);

  int64_t blocks, parts;
  int threads;
};

// A stride that visits every chunk once, in scattered order. Read in order, a catalogue sorted by
// rising score would offer a new best with every item.
int64_t scattering_stride(int64_t chunks);

// A handler serves one query, and has
//   take_adjusted(item, lower, upper, addend), for an allowed item that has an entry in adjust;
//   take(bounds, allowed), for the rest of a chunk, in which those items now score -inf.
template <class Handler>
void scan(const Search& search, Range queries, Range items, Handler* handlers) {
  const Codes* codes = search.codes ? &*search.codes : nullptr;
  const QueryCodes query_codes(search.queries + queries.begin * search.width,
                               codes ? queries.size() : 0, search.width);
  Matrix upper(kTileQueries, kChunkItems);
  int32_t ids[kChunkItems];

  const int64_t chunks = ceil_div(items.size(), kChunkItems);
  const int64_t stride = scattering_stride(chunks);
  for (int64_t turn = 0; turn < chunks; ++turn) {
    const int64_t first = items.begin + turn * stride % chunks * kChunkItems;
    const Range chunk{first, std::min(items.end, first + kChunkItems)};
    if (!codes) {
      for (int64_t item = chunk.begin; item < chunk.end; ++item) ids[item - first] = item;
    }
    for (int64_t query = 0; query < queries.size(); ++query) {
      Bounds bounds{upper[query % kTileQueries], chunk, codes, {}};
      if (codes) {
        const Range tile{query, std::min(queries.size(), query + kTileQueries)};
        if (query % kTileQueries == 0) query_codes.bound_scores(*codes, tile, chunk, upper);
        bounds.query = query_codes.summary(query);
      } else {
        search.exact_scores(queries.begin + query, ids, chunk.size(), bounds.row);
        std::fill(bounds.row + chunk.size(), bounds.row + kChunkItems, order::kExcluded);
      }

      Range rest = search.entries_from(queries.begin + query, first);
      for (; rest.size() && search.adjust_columns[rest.begin] < chunk.end; ++rest.begin) {
        const int64_t item = search.adjust_columns[rest.begin];
        const float addend = search.adjust_values[rest.begin];
        if (addend != order::kExcluded && search.allows(item)) {
          // Rounding is monotonic, so these bound the rounded sum.
          handlers[query].take_adjusted(item, bounds.lower(item) + addend,
                                        bounds.upper(item) + addend, addend);
        }
        bounds.row[item - first] = order::kExcluded;
      }
      handlers[query].take(bounds, search.allowed.data());
    }
  }
}

// Runs make(query) -> handler, the scan, and finish(handler, query, part) for all of a search.
template <class Make, class Finish>
void run(const Search& search, const Plan& plan, Make make, Finish finish) {
  for_each_part(plan.blocks * plan.parts, plan.threads, [&](int64_t task) {
    const int64_t part = task % plan.parts;
    const Range queries = share(search.batch, task / plan.parts, plan.blocks);
    std::vector<decltype(make(0))> handlers;
    handlers.reserve(queries.size());
    for (int64_t query = queries.begin; query < queries.end; ++query) {
      handlers.push_back(make(query));
    }
    scan(search, queries, share(search.count, part, plan.parts, kPanelItems), handlers.data());
    for (int64_t query = queries.begin; query < queries.end; ++query) {
      finish(handlers[query - queries.begin], query, part);
    }
  });
}

}  // namespace seqrec::SEQREC_ISA
