// The vector types of the instruction set being compiled, and the few operations on them that
// the compiler's own operators do not give.
#pragma once

#include <algorithm>
#include <array>
#include <cfloat>

#include "common/portable.h"

#ifdef __SSE2__
#include <immintrin.h>
#endif

namespace seqrec::SEQREC_ISA {

#if defined(__AVX512F__)
constexpr int kLanes = 16;
#elif defined(__AVX2__)
constexpr int kLanes = 8;
#else
constexpr int kLanes = 4;
#endif

using Floats = float __attribute__((vector_size(4 * kLanes)));
using Ints = int32_t __attribute__((vector_size(4 * kLanes)));

SEQREC_INLINE Floats splat(float value) { return value - Floats{}; }
SEQREC_INLINE Ints splat(int32_t value) { return value - Ints{}; }

// With fewer than kLanes, the other lanes are zero and their memory is not touched.
SEQREC_INLINE Floats load(const float* source, int lanes = kLanes) {
  Floats values{};
  if (lanes == kLanes) {
    memcpy(&values, source, sizeof values);
    return values;
  }
#if defined(__AVX512F__)
  return _mm512_maskz_loadu_ps((1u << lanes) - 1, source);
#elif defined(__AVX2__)
  return _mm256_maskload_ps(source, __m256i(Ints{0, 1, 2, 3, 4, 5, 6, 7} < lanes));
#else
  return Floats{source[0], lanes > 1 ? source[1] : 0, lanes > 2 ? source[2] : 0, 0};
#endif
}

SEQREC_INLINE void store(float* target, Floats values, int lanes = kLanes) {
  if (lanes == kLanes) {
    memcpy(target, &values, sizeof values);
    return;
  }
#if defined(__AVX512F__)
  _mm512_mask_storeu_ps(target, (1u << lanes) - 1, values);
#else
  for (int lane = 0; lane < lanes; ++lane) target[lane] = values[lane];
#endif
}

SEQREC_INLINE Ints load_ints(const void* source) {
  Ints values;
  memcpy(&values, source, sizeof values);
  return values;
}

// Calls body(first column, lanes) for each vector of a row.
template <class Body>
SEQREC_INLINE void for_each_vector(int64_t width, Body body) {
  int64_t column = 0;
  for (; column + kLanes <= width; column += kLanes) body(column, kLanes);
  if (column < width) body(column, static_cast<int>(width - column));
}

// Where either is NaN, these give the second.
template <class Vector>
SEQREC_INLINE Vector larger(Vector a, Vector b) {
  return a > b ? a : b;
}

template <class Vector>
SEQREC_INLINE Vector smaller(Vector a, Vector b) {
  return a < b ? a : b;
}

// With a constant operand, the compiler would otherwise emit a slower compare and blend.
#if defined(__AVX512F__)
SEQREC_INLINE Floats larger(Floats a, Floats b) { return _mm512_maskz_max_ps(0xFFFF, a, b); }
SEQREC_INLINE Floats smaller(Floats a, Floats b) { return _mm512_maskz_min_ps(0xFFFF, a, b); }
#elif defined(__AVX2__)
SEQREC_INLINE Floats larger(Floats a, Floats b) { return _mm256_max_ps(a, b); }
SEQREC_INLINE Floats smaller(Floats a, Floats b) { return _mm256_min_ps(a, b); }
#endif

// Combines all lanes, always in the same order.
template <class Vector, class Combine>
SEQREC_INLINE auto fold(Vector values, Combine combine) {
  if constexpr (sizeof(Vector) == 8) {
    return combine(values[0], values[1]);
  } else {
    using Lane = std::decay_t<decltype(values[0])>;
    typedef Lane Half __attribute__((vector_size(sizeof(Vector) / 2)));
    Half halves[2];
    memcpy(halves, &values, sizeof values);
    return fold(combine(halves[0], halves[1]), combine);
  }
}

template <class Vector>
SEQREC_INLINE auto sum_of(Vector values) {
  return fold(values, [](auto a, auto b) { return a + b; });
}

template <class Vector>
SEQREC_INLINE auto largest_of(Vector values) {
  return fold(values, [](auto a, auto b) { return larger(a, b); });
}

// One bit for each lane in which a >= b.
SEQREC_INLINE uint64_t lanes_at_least(Floats a, Floats b) {
#if defined(__AVX512F__)
  return _mm512_cmp_ps_mask(a, b, _CMP_GE_OQ);
#elif defined(__AVX2__)
  return _mm256_movemask_ps(Floats(a >= b));
#elif defined(__SSE2__)
  return _mm_movemask_ps(Floats(a >= b));
#else
  return sum_of((a >= b) & Ints{1, 2, 4, 8});
#endif
}

// One bit for each lane in which a >= b or either is NaN.
SEQREC_INLINE uint64_t lanes_not_below(Floats a, Floats b) {
#if defined(__AVX512F__)
  return _mm512_cmp_ps_mask(a, b, _CMP_NLT_UQ);
#elif defined(__AVX2__)
  return _mm256_movemask_ps(_mm256_cmp_ps(a, b, _CMP_NLT_UQ));
#elif defined(__SSE2__)
  return _mm_movemask_ps(_mm_cmpnlt_ps(a, b));
#else
  return sum_of(~(a < b) & Ints{1, 2, 4, 8});
#endif
}

constexpr uint64_t kAllLanes = (1u << kLanes) - 1;

SEQREC_INLINE Ints lane_numbers() {
  constexpr int32_t kNumbers[] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
  return load_ints(kNumbers);
}

// For each choice among eight lanes, the numbers of the chosen ones, four bits apiece.
inline constexpr auto kChosenLanes = [] {
  std::array<int32_t, 256> table{};
  for (int bits = 0; bits < 256; ++bits) {
    for (int lane = 7; lane >= 0; --lane) {
      if (bits >> lane & 1) table[bits] = table[bits] << 4 | lane;
    }
  }
  return table;
}();

// Stores the lanes whose bits are set, side by side. It may overwrite a whole vector's memory.
template <class Lane, class Vector>
SEQREC_INLINE void store_chosen(Lane* target, Vector values, uint64_t bits) {
#if defined(__AVX512F__)
  _mm512_storeu_ps(target, _mm512_maskz_compress_ps(bits, Floats(values)));
#elif defined(__AVX2__)
  const Ints sources = splat(kChosenLanes[bits]) >> (4 * lane_numbers());
  const Floats chosen = _mm256_permutevar8x32_ps(Floats(values), __m256i(sources));
  memcpy(target, &chosen, sizeof chosen);
#else
  for (int lane = 0; lane < kLanes; ++lane) {
    *target = values[lane];
    target += bits >> lane & 1;
  }
#endif
}

SEQREC_INLINE int count_lanes(uint64_t bits) {
  // Up to four bits use a look-up table, since the oldest processors have no popcount.
  return kLanes == 4 ? 0x4332322132212110 >> 4 * bits & 15 : __builtin_popcountll(bits);
}

SEQREC_INLINE void prefetch(const float* row, int64_t width) {
  for (int64_t column = 0; column < width; column += 16) __builtin_prefetch(row + column);
}

// Adding this rounds a small float to a whole number, which lands in the low bits of the sum.
constexpr float kRounder = 0x1.8p23f;

// Within 3e-7 of exp(x), relatively, for |x| up to 80, and flat beyond. NaN stays NaN.
SEQREC_INLINE Floats exponential(Floats x) {
  x = smaller(splat(80.0f), larger(splat(-80.0f), x));
  const Floats rounded = x * 1.44269504f + (kRounder + 127);
  const Floats twos = rounded - (kRounder + 127);
  const Floats rest = x - twos * 0.693359375f + twos * 2.12194440e-4f;
  Floats series = rest * 8.2903147e-3f + 4.1897930e-2f;
  series = series * rest + 1.6667636e-1f;
  series = series * rest + 4.9999150e-1f;
  series = series * rest + 9.9999970e-1f;
  series = series * rest + 1.0f;
  using Bits = uint32_t __attribute__((vector_size(sizeof(Floats))));
  return series * Floats(Bits(rounded) << 23);
}

}  // namespace seqrec::SEQREC_ISA

template <>
struct seqrec::Exp<seqrec::SEQREC_ISA::Floats> {
  static SEQREC_INLINE SEQREC_ISA::Floats of(SEQREC_ISA::Floats x) {
    return SEQREC_ISA::exponential(x);
  }
};
