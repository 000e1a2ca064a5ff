// Sums of sparse rows, and two operations on the result. The references are in sparse_sums.py.
#include <utility>

#include "cpu/kernels/bags.h"

namespace seqrec::SEQREC_ISA {
namespace {

constexpr float kOne = 1;

// CSR, with `planes` values per entry. With null offsets it is the identity.
struct Sparse {
  const int64_t* offsets;
  const int32_t* columns;
  const float* values;
  int64_t planes;

  // Calls body(column, its values) for each entry of the row.
  template <class Body>
  SEQREC_INLINE void for_each_entry(int64_t row, Body body) const {
    if (!offsets) return body(row, &kOne);
    for (int64_t at = offsets[row], end = offsets[row + 1]; at < end; ++at) {
      body(columns[at], values + at * planes);
    }
  }

  // Calls body(places[column], its values) for each entry of the row whose place is not 0.
  template <class Body>
  SEQREC_INLINE void for_each_placed(int64_t row, const int32_t* places, Body body) const {
    if (!offsets) return places[row] ? body(places[row], &kOne) : void();
    constexpr int64_t kRun = 256;
    for (int64_t start = offsets[row], end = offsets[row + 1]; start < end; start += kRun) {
      // Few entries have a place, and a branch on each would be mispredicted.
      int64_t hits[kRun], count = 0;
      for (int64_t at = start, stop = std::min(start + kRun, end); at < stop; ++at) {
        hits[count] = at;
        count += places[columns[at]] != 0;
      }
      for (int64_t* hit = hits; hit < hits + count; ++hit) {
        body(places[columns[*hit]], values + *hit * planes);
      }
    }
  }

  int64_t entries(const int64_t* rows, int64_t count) const {
    if (!offsets) return count;
    int64_t total = 0;
    for (int64_t at = 0; at < count; ++at) total += offsets[rows[at] + 1] - offsets[rows[at]];
    return total;
  }
};

// Fills CSR rows in parallel. write(row, place) writes up to most(row) entries from that place,
// and returns where they end. The gaps between the threads' shares are then closed.
template <class Most, class Write>
int64_t write_rows(int64_t batch, int64_t* offsets, int64_t* columns, float* values, int64_t room,
                   int threads, Most most, Write write) {
  const int parts = parts_for_bags(batch, threads);
  std::vector<int64_t> starts(parts + 1);
  for (int part = 0; part < parts; ++part) {
    const Range rows = share(batch, part, parts);
    starts[part + 1] = starts[part];
    for (int64_t row = rows.begin; row < rows.end; ++row) starts[part + 1] += most(row);
  }
  if (starts[parts] > room) throw std::invalid_argument("the result has too little room");
  for_each_part(parts, threads, [&](int64_t part) {
    const Range rows = share(batch, part, parts);
    for (int64_t row = rows.begin, place = starts[part]; row < rows.end; ++row) {
      offsets[row + 1] = write(row, place) - place;
      place += offsets[row + 1];
    }
  });
  offsets[0] = 0;
  for (int64_t row = 0; row < batch; ++row) offsets[row + 1] += offsets[row];
  for (int part = 1; part < parts; ++part) {
    const Range rows = share(batch, part, parts);
    const int64_t to = offsets[rows.begin], count = offsets[rows.end] - to;
    if (count == 0) continue;
    memmove(columns + to, columns + starts[part], count * sizeof *columns);
    memmove(values + to, values + starts[part], count * sizeof *values);
  }
  return offsets[batch];
}

// A set of columns, as one bit each, which gives them back in rising order.
class ColumnSet {
 public:
  explicit ColumnSet(int64_t count) : size_(ceil_div(count, 64)), words_(zeros<uint64_t>(size_)) {}
  void add(int64_t column) { words_[column >> 6] |= uint64_t{1} << (column & 63); }

  template <class Body>
  SEQREC_INLINE void drain(Body body) {
    for (int64_t word = 0; word < size_; ++word) {
      for (uint64_t bits = std::exchange(words_[word], 0); bits; bits &= bits - 1) {
        body(word * 64 + __builtin_ctzll(bits));
      }
    }
  }

 private:
  int64_t size_;
  uint64_t* words_;
};

// Channels are summed four at a time.
constexpr int kChannels = 4;
using Channels = float __attribute__((vector_size(4 * kChannels)));

}  // namespace

int64_t sum_rows(const int64_t* matrix_offsets, const int32_t* matrix_columns,
                 const float* matrix_values, const int64_t* rows, const float* weights,
                 const int64_t* bag_offsets, int64_t* offsets, int64_t* columns, float* values,
                 int64_t row_count, int64_t column_count, int64_t planes, int64_t longest_row,
                 int64_t tokens, int64_t batch, int64_t room, int threads) {
  check_offsets(bag_offsets, batch, tokens);
  check_ids(rows, tokens, row_count);
  const Sparse matrix{matrix_offsets, matrix_columns, matrix_values, planes};
  const auto most = [&](int64_t bag) {
    return std::min((bag_offsets[bag + 1] - bag_offsets[bag]) * longest_row, column_count);
  };
  return write_rows(
      batch, offsets, columns, values, room, threads, most, [&](int64_t bag, int64_t end) {
        float* sums = zeros<float>(column_count);
        ColumnSet touched(column_count);
        for (int64_t token = bag_offsets[bag]; token < bag_offsets[bag + 1]; ++token) {
          const float* weight = weights + token * planes;
          const auto add_row = [&](auto count) {
            matrix.for_each_entry(rows[token], [&](int64_t column, const float* entry) {
              float sum = sums[column];
              for (int64_t plane = 0; plane < count; ++plane) sum += weight[plane] * entry[plane];
              sums[column] = sum;
              touched.add(column);
            });
          };
          // The compiler unrolls a loop of constant length.
          const bool has_two = matrix.offsets && planes == 2;
          has_two ? add_row(std::integral_constant<int, 2>{}) : add_row(planes);
        }
        touched.drain([&](int64_t column) {
          columns[end] = column;
          values[end++] = std::exchange(sums[column], 0.0f);
        });
        return end;
      });
}

void sum_rows_at(const int64_t* matrix_offsets, const int32_t* matrix_columns,
                 const float* matrix_values, const int64_t* rows, const float* weights,
                 const int64_t* bag_offsets, const int64_t* probe_offsets,
                 const int32_t* probe_columns, const float* probe_values, const int64_t* at,
                 float* results, int64_t row_count, int64_t column_count, int64_t planes,
                 int64_t probe_count, int64_t tokens, int64_t channels, int64_t batch, int64_t size,
                 int threads) {
  check_offsets(bag_offsets, batch, tokens);
  check_ids(rows, tokens, row_count);
  check_ids(at, batch * size, probe_count);
  const Sparse matrix{matrix_offsets, matrix_columns, matrix_values, planes};
  const Sparse probes{probe_offsets, probe_columns, probe_values, 1};
  const int64_t vectors = ceil_div(channels, kChannels), stride = planes * vectors;
  const int64_t apart = batch * size;

  for_each_share(batch, threads, [&](Range bags) {
    // Per column: its place in `sums`. Place 0 holds zeros, for the columns that have no other.
    int32_t* places = zeros<int32_t>(column_count);
    std::vector<int64_t> placed;
    std::vector<Channels> sums, weight(vectors);
    for (int64_t bag = bags.begin; bag < bags.end; ++bag) {
      const int64_t* own = at + bag * size;
      const Range bag_tokens{bag_offsets[bag], bag_offsets[bag + 1]};

      // Only columns in both the bag's rows and the candidates matter, so either side can choose
      // the columns that get a sum.
      const auto place_columns = [&](const Sparse& side, const int64_t* ids, int64_t count) {
        const int64_t most = side.entries(ids, count);
        placed.resize(most + 1);
        sums.assign((most + 1) * stride, Channels{});
        int32_t used = 0;
        for (const int64_t* id = ids; id < ids + count; ++id) {
          side.for_each_entry(*id, [&](int64_t column, const float*) {
            const int32_t place = places[column];
            placed[used] = column;
            used += place == 0;
            places[column] = place ? place : used;
          });
        }
        placed.resize(used);
      };
      const int64_t* bag_rows = rows + bag_tokens.begin;
      if (probe_offsets || matrix.entries(bag_rows, bag_tokens.size()) < size) {
        place_columns(matrix, bag_rows, bag_tokens.size());
      } else {
        place_columns(probes, own, size);
      }

      for (int64_t token = bag_tokens.begin; token < bag_tokens.end; ++token) {
        for (int64_t channel = 0; channel < channels; ++channel) {
          weight[channel / kChannels][channel % kChannels] = weights[token * channels + channel];
        }
        matrix.for_each_placed(rows[token], places, [&](int32_t place, const float* entry) {
          Channels* sum = &sums[place * stride];
          for (int64_t plane = 0; plane < planes; ++plane) {
            for (const Channels& each : weight) *sum++ += each * entry[plane];
          }
        });
      }

      for (int64_t part = 0; part < stride; ++part) {
        const int64_t first = part % vectors * kChannels;
        const int64_t count = std::min<int64_t>(kChannels, channels - first);
        float* result = results + (part / vectors * channels + first) * apart + bag * size;
        for (int64_t slot = 0; slot < size; ++slot) {
          Channels total{};
          probes.for_each_entry(own[slot], [&](int64_t column, const float* value) {
            total += sums[places[column] * stride + part] * *value;
          });
          for (int channel = 0; channel < kChannels; ++channel) {
            if (channel < count) result[channel * apart + slot] = total[channel];
          }
        }
      }
      for (int64_t column : placed) places[column] = 0;
    }
  });
}

int64_t exclude_columns(const int64_t* from_offsets, const int64_t* from_columns,
                        const float* from_values, const int64_t* excluded,
                        const int64_t* bag_offsets, int64_t* offsets, int64_t* columns,
                        float* values, int64_t column_count, int64_t tokens, int64_t batch,
                        int64_t room, int threads) {
  check_offsets(bag_offsets, batch, tokens);
  check_ids(excluded, tokens, column_count);
  const auto from = [&](int64_t row) { return from_offsets ? from_offsets[row] : 0; };
  const auto most = [&](int64_t row) {
    return from(row + 1) - from(row) + bag_offsets[row + 1] - bag_offsets[row];
  };
  return write_rows(batch, offsets, columns, values, room, threads, most,
                    [&](int64_t row, int64_t end) {
                      int64_t next = from(row);
                      const auto copy_below = [&](int64_t limit) {
                        const int64_t* first = from_columns + next;
                        const int64_t count =
                            std::lower_bound(first, from_columns + from(row + 1), limit) - first;
                        std::copy_n(first, count, columns + end);
                        std::copy_n(from_values + next, count, values + end);
                        next += count, end += count;
                      };
                      ColumnSet set(column_count);
                      for (int64_t at = bag_offsets[row]; at < bag_offsets[row + 1]; ++at)
                        set.add(excluded[at]);
                      set.drain([&](int64_t column) {
                        copy_below(column);
                        next += next < from(row + 1) && from_columns[next] == column;
                        columns[end] = column;
                        values[end++] = -INFINITY;
                      });
                      copy_below(column_count);
                      return end;
                    });
}

void top_columns(const int64_t* offsets, const int64_t* columns, const float* values,
                 int64_t* results, int64_t entries, int64_t batch, int64_t k, int threads) {
  if (offsets) check_offsets(offsets, batch, entries);
  const auto start = [&](int64_t row) { return offsets ? offsets[row] : entries / batch * row; };
  for_each_share(batch, threads, [&](Range rows) {
    std::vector<std::pair<float, int64_t>> ranked;
    for (int64_t row = rows.begin; row < rows.end; ++row) {
      ranked.clear();
      for (int64_t first = start(row), end = start(row + 1), at = first; at < end; ++at) {
        if (values[at] > -INFINITY)
          ranked.emplace_back(-values[at], offsets ? columns[at] : at - first);
      }
      const int64_t count = std::min<int64_t>(k, ranked.size());
      std::partial_sort(ranked.begin(), ranked.begin() + count, ranked.end());
      for (int64_t place = 0; place < k; ++place) {
        results[row * k + place] = place < count ? ranked[place].second : -1;
      }
    }
  });
}

}  // namespace seqrec::SEQREC_ISA
