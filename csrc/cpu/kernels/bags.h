// What the kernels over ragged batches share: checks, threads and scratch memory.
#pragma once

#include <stdexcept>
#include <vector>

#include "cpu/kernels/parallel.h"

namespace seqrec::SEQREC_ISA {

inline void check_offsets(const int64_t* offsets, int64_t batch, int64_t total) {
  if (offsets[0] != 0 || offsets[batch] != total || !std::is_sorted(offsets, offsets + batch + 1)) {
    throw std::invalid_argument("offsets must start at 0, never fall, and end at the last token");
  }
}

inline void check_ids(const int64_t* ids, int64_t count, int64_t limit) {
  int64_t outside = 0;
  for (int64_t at = 0; at < count; ++at) outside += uint64_t(ids[at]) >= uint64_t(limit);
  if (outside) throw std::invalid_argument("an id is outside its table");
}

inline int parts_for_bags(int64_t batch, int threads) { return parts_for(2e4 * batch, threads); }

// Calls body(bags) for each thread's share of the batch.
template <class Body>
void for_each_share(int64_t batch, int threads, Body body) {
  const int parts = parts_for_bags(batch, threads);
  for_each_part(parts, threads, [&](int64_t part) { body(share(batch, part, parts)); });
}

// Zeros that a thread keeps between calls, so that a call's time does not grow with the number of
// columns. There is one array per type. Whoever writes to it must clear it again.
template <class T>
T* zeros(int64_t count) {
  thread_local std::vector<T> kept;
  if (static_cast<int64_t>(kept.size()) < count) kept.resize(count);
  return kept.data();
}

}  // namespace seqrec::SEQREC_ISA
