#include "cpu/kernels/codes.h"

namespace seqrec::SEQREC_ISA {
namespace {

constexpr int kItemLimit = 127;
// Without VNNI, two products of an item's byte and a query's must fit in 16 bits together.
constexpr int kQueryLimit = kLanes == 16 ? 127 : 64;
constexpr int kTileVectors = kLanes == 16 ? 4 : 2;

// Within these limits nothing overflows, and underflow is far smaller than the error bound.
constexpr float kSmallestScale = 0x1p-40f;
constexpr float kLargestValue = 0x1p40f;

// Adds to each lane the products of its four unsigned item bytes and four signed query bytes.
SEQREC_INLINE Ints add_products(Ints sums, Ints items, Ints query) {
#if defined(__AVX512F__)
  return Ints(_mm512_dpbusd_epi32(__m512i(sums), __m512i(items), __m512i(query)));
#elif defined(__AVX2__)
  const __m256i pairs = _mm256_maddubs_epi16(__m256i(items), __m256i(query));
  return sums + Ints(_mm256_madd_epi16(pairs, _mm256_set1_epi16(1)));
#else
  using Shorts = int16_t __attribute__((vector_size(sizeof(Ints))));
  using Unsigned = uint16_t __attribute__((vector_size(sizeof(Ints))));
  const Shorts low = Shorts(Unsigned(items) & 255) * (Shorts(Unsigned(query) << 8) >> 8);
  const Shorts high = Shorts(Unsigned(items) >> 8) * (Shorts(query) >> 8);
  const Ints pairs = Ints(low + high);
  return sums + ((pairs << 16) >> 16) + (pairs >> 16);
#endif
}

// Writes a vector's code as signed bytes, padded with zeros to whole vectors.
Summary quantise(const float* values, int64_t width, int limit, int32_t* words) {
  // As integers, NaN is larger than every other magnitude.
  Ints magnitudes{};
  for_each_vector(width, [&](int64_t column, int lanes) {
    magnitudes = larger(Ints(load(values + column, lanes)) & INT32_MAX, magnitudes);
  });
  const float peak = bit_cast<float>(largest_of(magnitudes));
  if (!(peak <= kLargestValue)) {
    std::fill_n(words, round_up(width, kLanes) / 4, 0);
    return {0.0f, INFINITY, INFINITY};
  }

  const float scale = std::max(peak / limit, kSmallestScale);
  const float inverse = 1.0f / scale;
  Floats code_squares{}, rest_squares{};
  for_each_vector(width, [&](int64_t column, int lanes) {
    using Bytes = int8_t __attribute__((vector_size(kLanes)));
    const Floats scaled = load(values + column, lanes) * inverse;
    const Floats code = (scaled + kRounder) - kRounder;
    const Floats rest = scaled - code;
    code_squares += code * code;
    rest_squares += rest * rest;
    const Bytes bytes = __builtin_convertvector(__builtin_convertvector(code, Ints), Bytes);
    memcpy(words + column / 4, &bytes, sizeof bytes);
  });
  const float rest = std::sqrt(sum_of(rest_squares));
  const float norm = std::sqrt(sum_of(code_squares)) + rest + 1.0f;
  // Covers every rounding: of the score itself, of the norms above and of the bounds.
  const float slack = (2 * width + 32) * 0x1p-24f;
  return {scale, scale * (rest + slack * norm), scale * norm};
}

int64_t padded_words(int64_t width) { return round_up(width, kLanes) / 4; }

}  // namespace

int64_t code_bytes(int64_t count, int64_t width, int) {
  return round_up(count, kPanelItems) * (sizeof(Summary) + round_up(width, 4));
}

void encode(const float* items, uint8_t* memory, int64_t count, int64_t width, int threads) {
  const Codes codes(memory, count, width);
  prefer_huge_pages(memory, code_bytes(count, width, threads));
  const int parts = parts_for(16.0 * count * width, threads);
  for_each_part(parts, threads, [&](int64_t part) {
    const Range range = share(round_up(count, kPanelItems), part, parts, kPanelItems);
    const Buffer<int32_t> words(padded_words(width));
    for (int64_t item = range.begin; item < range.end; ++item) {
      // The last panel is filled up with the last item.
      const float* values = items + std::min(item, count - 1) * width;
      prefetch(items + std::min(item + 4, count - 1) * width, width);
      const Summary summary = quantise(values, width, kItemLimit, words.data());
      const_cast<float&>(codes.scales[item]) = summary.scale;
      const_cast<float&>(codes.errors[item]) = summary.error;
      const_cast<float&>(codes.norms[item]) = summary.norm;
      const int64_t place = item % kPanelItems;
      int32_t* column = const_cast<int32_t*>(codes.panels) + (item - place) * codes.words + place;
      for (int64_t word = 0, last = codes.words; word < last; ++word) {
        column[word * kPanelItems] = words[word] ^ static_cast<int32_t>(0x80808080);
      }
    }
  });
}

QueryCodes::QueryCodes(const float* queries, int64_t count, int64_t width)
    : stride_(padded_words(width)), words_(count * stride_), starts_(count), summaries_(count) {
  for (int64_t query = 0; query < count; ++query) {
    int32_t* words = &words_[query * stride_];
    summaries_[query] = quantise(queries + query * width, width, kQueryLimit, words);
    // A sum's initial value: it cancels the 128 that was added to each of the items' bytes.
    const auto* bytes = reinterpret_cast<const int8_t*>(words);
    int32_t sum = 0;
    for (int64_t column = 0; column < width; ++column) sum += bytes[column];
    starts_[query] = -128 * sum;
  }
}

template <int kQueries>
void QueryCodes::bound_tile(const Codes& shared, Range queries, Range items, Output upper) const {
  if constexpr (kQueries > 1) {
    if (queries.size() < kQueries) return bound_tile<kQueries - 1>(shared, queries, items, upper);
  }
  const Codes codes = shared;
  const Rows<const int32_t> query_words{&words_[queries.begin * stride_], stride_};
  const int32_t* starts = &starts_[queries.begin];
  const Summary* summaries = &summaries_[queries.begin];
  const int64_t end = round_up(items.end, kPanelItems);
  for (int64_t item = items.begin; item < end; item += kTileVectors * kLanes) {
    Ints sums[kQueries][kTileVectors];
#pragma GCC unroll 8
    for (int query = 0; query < kQueries; ++query) {
#pragma GCC unroll 8
      for (int vector = 0; vector < kTileVectors; ++vector) {
        sums[query][vector] = splat(starts[query]);
      }
    }
    const int64_t place = item % kPanelItems;
    const int32_t* panel = codes.panels + (item - place) * codes.words + place;
    int64_t word = 0;
    do {
#pragma GCC unroll 8
      for (int query = 0; query < kQueries; ++query) {
        const Ints bytes = splat(query_words[query][word]);
#pragma GCC unroll 8
        for (int vector = 0; vector < kTileVectors; ++vector) {
          const Ints item_bytes = load_ints(panel + word * kPanelItems + vector * kLanes);
          sums[query][vector] = add_products(sums[query][vector], item_bytes, bytes);
        }
      }
    } while (++word < codes.words);
#pragma GCC unroll 8
    for (int vector = 0; vector < kTileVectors; ++vector) {
      const int64_t first = item + vector * kLanes;
      const Floats scale = load(codes.scales + first);
      const Floats error = load(codes.errors + first), norm = load(codes.norms + first);
#pragma GCC unroll 8
      for (int query = 0; query < kQueries; ++query) {
        const Floats product = __builtin_convertvector(sums[query][vector], Floats);
        store(upper[query] + (first - items.begin),
              product * (summaries[query].scale * scale) + margin(summaries[query], error, norm));
      }
    }
  }
}

void QueryCodes::bound_scores(const Codes& codes, Range queries, Range items, Output upper) const {
  bound_tile<kTileQueries>(codes, queries, items, upper);
}

}  // namespace seqrec::SEQREC_ISA
