// Selecting and sorting keys with one block. All its threads make each call.
#pragma once

#include "common/order.h"
#include "cuda/kernels/device.cuh"

namespace seqrec::cuda {

using order::Key;

constexpr int kDigitBits = 8, kDigits = 1 << kDigitBits;
constexpr int kSelectThreads = kDigits;  // a thread for each digit
constexpr int kDigitsPerRun = 16;

struct SelectMemory {
  unsigned counts[kDigits];
  unsigned run_counts[kDigits / kDigitsPerRun];
  uint64_t floor;
  int64_t missing;
  unsigned kept;
};

// Keys as unsigned numbers in the same order. `kNoKey` becomes 0.
SEQREC_DEVICE uint64_t digits_of(Key key) {
  return static_cast<uint64_t>(key) ^ uint64_t { 1 } << 63;
}

// Calls `visit` with this thread's share of the keys, a few loads ahead.
template <class KeyAt, class Visit>
SEQREC_DEVICE void for_each_key(int64_t count, const KeyAt& key_at, const Visit& visit) {
  constexpr int kAhead = 4;
  SEQREC_KEEP_ROLLED
  for (int64_t first = threadIdx.x; first < count; first += kAhead * kSelectThreads) {
    Key keys[kAhead];
    SEQREC_UNROLL
    for (int i = 0; i < kAhead; ++i) {
      const int64_t place = first + i * kSelectThreads;
      keys[i] = place < count ? key_at(place) : Key{order::kNoKey};
    }
    SEQREC_UNROLL
    for (int i = 0; i < kAhead; ++i) {
      if (keys[i] != order::kNoKey) visit(keys[i]);
    }
  }
}

// A threshold that exactly `wanted` keys reach, or 0 if there are fewer. It is found a digit at a
// time from the top, until all the keys that share its digits so far are wanted.
template <class KeyAt>
SEQREC_DEVICE uint64_t find_floor(int64_t count, const KeyAt& key_at, int64_t wanted,
                                  SelectMemory& memory) {
  const int digit = threadIdx.x, digit_run = digit / kDigitsPerRun;
  uint64_t floor = 0, known = 0;
  int64_t missing = wanted < count ? wanted : 0;
  for (int shift = 64 - kDigitBits; shift >= 0 && missing > 0; shift -= kDigitBits) {
    memory.counts[digit] = 0;
    __syncthreads();
    for_each_key(count, key_at, [&](Key key) {
      const uint64_t digits = digits_of(key);
      if ((digits & known) == floor) atomicAdd(&memory.counts[(digits >> shift) % kDigits], 1u);
    });
    __syncthreads();
    const int64_t here = memory.counts[digit];
    int64_t above = 0;
    for (int other = digit + 1; other % kDigitsPerRun; ++other) above += memory.counts[other];
    if (digit % kDigitsPerRun == 0) memory.run_counts[digit_run] = above + here;
    __syncthreads();
    for (int other = digit_run + 1; other < kDigits / kDigitsPerRun; ++other) {
      above += memory.run_counts[other];
    }
    // Exactly one thread holds the last key wanted. With too few keys, it is digit 0's thread.
    if (above < missing && (missing <= above + here || digit == 0)) {
      memory.floor = floor | static_cast<uint64_t>(digit) << shift;
      memory.missing = missing < above + here ? missing - above : 0;
    }
    __syncthreads();
    floor = memory.floor;
    missing = memory.missing;
    known |= uint64_t{kDigits - 1} << shift;
  }
  return floor;
}

// Writes the `wanted` largest of `key_at(0)` to `key_at(count - 1)` in any order, and returns how
// many there were. Keys must differ, apart from `kNoKey`, which is never chosen. A barrier must
// come between two calls.
template <class KeyAt>
SEQREC_DEVICE int64_t select_largest(int64_t count, const KeyAt& key_at, int64_t wanted,
                                     Key* chosen, SelectMemory& memory) {
  const uint64_t floor = find_floor(count, key_at, wanted, memory);
  if (threadIdx.x == 0) memory.kept = 0;
  __syncthreads();
  for_each_key(count, key_at, [&](Key key) {
    if (digits_of(key) >= floor) chosen[atomicAdd(&memory.kept, 1u)] = key;
  });
  __syncthreads();
  return memory.kept;
}

// A bitonic sort, largest first. Every exchange runs the same way, so the places past `count` act
// as smallest keys without existing.
SEQREC_DEVICE void sort_descending(Key* keys, int64_t count) {
  for (int64_t size = 2; size / 2 < count; size *= 2) {
    for (int64_t gap = size / 2; gap > 0; gap /= 2) {
      const int64_t flip = gap == size / 2 ? size - 1 : gap;
      SEQREC_KEEP_ROLLED
      for (int64_t place = threadIdx.x; place < count; place += kSelectThreads) {
        const int64_t other = place ^ flip;
        if (other < place || other >= count) continue;
        const Key first = keys[place], second = keys[other];
        keys[place] = most(first, second);
        keys[other] = least(first, second);
      }
      __syncthreads();
    }
  }
}

}  // namespace seqrec::cuda
