// Exact top-N in two launches.
//
// The scan keeps only the peak score of each group of neighbouring items. A query's k best items
// lie in its k best groups, so a block per query selects those groups, scores their items again,
// and selects and sorts the best. No size depends on the scores.
#include "cuda/api.h"
#include "cuda/kernels/scan.cuh"
#include "cuda/kernels/select.cuh"

namespace seqrec::cuda {
namespace {

constexpr int64_t kMostKeysInShared = 2048;

struct Groups {
  int bits;  // a group has 2^bits items
  int64_t count;
  float* peaks;  // (queries, count)

  template <int kQueries>
  SEQREC_DEVICE void take(const ScoreTile& tile) const {
    const int size = 1 << bits;
    for (int first = threadIdx.x * size; first < tile.queries * kTile;
         first += kTileThreads * size) {
      const int query = first / kTile, item = first % kTile;
      float peak = order::kExcluded;
      // fmaxf passes over NaN, which is no candidate.
      for (int i = 0; i < size; ++i) peak = fmaxf(peak, tile.at(query, item + i));
      peaks[(tile.first_query + query) * count + ((tile.first_item + item) >> bits)] = peak;
    }
  }

  template <int kQueries>
  SEQREC_DEVICE void finish(int64_t) const {}
};

struct Choice {
  Search search;
  Groups groups;
  int64_t k;
  int64_t most_chosen;   // groups at first, then items
  int64_t most_members;  // items of the chosen groups
  Key* chosen;           // (queries, most_chosen), or null where shared memory holds them
  Key* members;          // (queries, most_members)
  float* scores;
  int64_t* ids;
};

SEQREC_DEVICE Key key_of(float score, int64_t id) {
  return order::is_candidate(score) ? order::key(score, id) : Key{order::kNoKey};
}

__global__ void __launch_bounds__(kSelectThreads, 4) choose_best(const Choice choice) {
  const int64_t query = blockIdx.x;
  const int bits = choice.groups.bits;
  SelectMemory* memory = shared_memory<SelectMemory>();
  Key* chosen = choice.chosen ? choice.chosen + query * choice.most_chosen
                              : reinterpret_cast<Key*>(memory + 1);
  Key* members = choice.members + query * choice.most_members;
  const float* peaks = choice.groups.peaks + query * choice.groups.count;

  const auto group_key = [peaks](int64_t group) { return key_of(peaks[group], group); };
  const int64_t groups = select_largest(choice.groups.count, group_key, choice.k, chosen, *memory);
  const int64_t member_count = groups << bits;
  SEQREC_KEEP_ROLLED
  for (int64_t member = threadIdx.x; member < member_count; member += kSelectThreads) {
    const int64_t first_item = order::id_of(chosen[member >> bits]) << bits;
    const int64_t item = first_item + (member & ((1 << bits) - 1));
    members[member] = key_of(choice.search.score(query, item), item);
  }
  __syncthreads();

  const auto member_key = [members](int64_t member) { return members[member]; };
  const int64_t found = select_largest(member_count, member_key, choice.k, chosen, *memory);
  sort_descending(chosen, found);
  SEQREC_KEEP_ROLLED
  for (int64_t place = threadIdx.x; place < choice.k; place += kSelectThreads) {
    const Key key = place < found ? chosen[place] : Key{order::kNoKey};
    choice.scores[query * choice.k + place] = order::score_of(key);
    choice.ids[query * choice.k + place] = order::id_of(key);
  }
}

// Balances reading `count / size` peaks a few times against reading `k size` items once.
int group_bits(int64_t count, int64_t width, int64_t k) {
  int bits = 1;
  while ((1 << bits) < kTile && int64_t{1} << 2 * bits <= count / k / width) ++bits;
  return bits;
}

}  // namespace

int64_t topn(const float* items, const float* queries, const int64_t* adjust_offsets,
             const int64_t* adjust_columns, const float* adjust_values, const uint8_t* allowed,
             int64_t count, int64_t width, int64_t batch, int64_t k, float* scores, int64_t* ids,
             char* scratch_base, void* stream) {
  Choice choice{};
  choice.k = k;
  choice.groups.bits = group_bits(count, width, k);
  choice.groups.count = round_up(count, kTile) >> choice.groups.bits;
  choice.most_chosen = least(k, count);
  choice.most_members = least(k, choice.groups.count) << choice.groups.bits;
  const bool chosen_fit = choice.most_chosen <= kMostKeysInShared;

  const int64_t query_keys = choice.most_chosen + choice.most_members;
  const int64_t query_bytes = choice.groups.count * sizeof(float) + query_keys * sizeof(Key);
  int64_t round = most<int64_t>(limits().scratch_bytes / query_bytes, 1);
  round = least(batch, round > kTile ? round / kTile * kTile : round);

  Scratch scratch(scratch_base);
  choice.groups.peaks = scratch.take<float>(round * choice.groups.count);
  choice.members = scratch.take<Key>(round * choice.most_members);
  choice.chosen = chosen_fit ? nullptr : scratch.take<Key>(round * choice.most_chosen);
  if (scratch.is_measuring()) return scratch.bytes();

  const Search search{{items, count, width}, {queries, batch, width}, adjust_offsets,
                      adjust_columns,        adjust_values,           allowed};
  const int64_t shared_bytes =
      sizeof(SelectMemory) + (chosen_fit ? choice.most_chosen * sizeof(Key) : 0);
  for (int64_t first = 0; first < batch; first += round) {
    choice.search = search.for_queries(first, least(round, batch - first));
    choice.scores = scores + first * k;
    choice.ids = ids + first * k;
    scan(choice.search, choice.groups, stream);
    run(choose_best, {{choice.search.queries.rows}, kSelectThreads, shared_bytes, stream}, choice);
  }
  return 0;
}

}  // namespace seqrec::cuda
