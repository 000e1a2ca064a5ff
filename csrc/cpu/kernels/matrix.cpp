#include "cpu/kernels/matrix.h"

#include "cpu/kernels/parallel.h"

#ifdef __linux__
#include <sys/mman.h>
#endif

namespace seqrec::SEQREC_ISA {
namespace {

// A tile's sums, one row of the right factor and one broadcast fill the registers.
constexpr int kTileRows = 6;
constexpr int kTileVectors = kLanes == 16 ? 4 : 2;
// This many rows of a panel of the right factor stay in the L1 cache.
constexpr int64_t kPanelDepth = kLanes == 16 ? 144 : 288;

struct Panel {
  Output result;
  Input start;
  Left left;
  Input right;
  int64_t depth;
  int last_lanes;
};

template <int kRows, int kVectors>
SEQREC_INLINE void multiply_tile(const Panel& panel, int64_t first_row) {
  const auto lanes = [&](int vector) { return vector + 1 < kVectors ? kLanes : panel.last_lanes; };
  Floats sums[kRows][kVectors];
#pragma GCC unroll 8
  for (int row = 0; row < kRows; ++row) {
#pragma GCC unroll 8
    for (int vector = 0; vector < kVectors; ++vector) sums[row][vector] = Floats{};
  }
  const float* left = panel.left.data + first_row * panel.left.row_stride;
  const float* right = panel.right.data;
  for (int64_t step = 0; step < panel.depth; ++step) {
#pragma GCC unroll 8
    for (int row = 0; row < kRows; ++row) {
      const Floats factor = splat(left[row * panel.left.row_stride]);
#pragma GCC unroll 8
      for (int vector = 0; vector < kVectors; ++vector) {
        sums[row][vector] += factor * load(right + vector * kLanes);
      }
    }
    left += panel.left.depth_stride;
    right += panel.right.stride;
  }
#pragma GCC unroll 8
  for (int row = 0; row < kRows; ++row) {
#pragma GCC unroll 8
    for (int vector = 0; vector < kVectors; ++vector) {
      Floats sum = sums[row][vector];
      if (panel.start.data) {
        sum += load(panel.start[first_row + row] + vector * kLanes, lanes(vector));
      }
      store(panel.result[first_row + row] + vector * kLanes, sum, lanes(vector));
    }
  }
}

// Full tiles first; what is left over goes to the version with fewer rows.
template <int kRows, int kVectors>
__attribute__((noinline)) void multiply_rows(const Panel& shared, int64_t row, int64_t rows) {
  const Panel panel = shared;  // A local copy cannot alias the stores.
  for (; row + kRows <= rows; row += kRows) multiply_tile<kRows, kVectors>(panel, row);
  if constexpr (kRows > 1) {
    if (row < rows) multiply_rows<kRows - 1, kVectors>(shared, row, rows);
  }
}

template <int kVectors = kTileVectors>
void multiply_panel(const Panel& panel, int64_t rows, int64_t vectors) {
  if (vectors == kVectors) {
    multiply_rows<kTileRows, kVectors>(panel, 0, rows);
  } else if constexpr (kVectors > 1) {
    multiply_panel<kVectors - 1>(panel, rows, vectors);
  }
}

}  // namespace

void prefer_huge_pages([[maybe_unused]] const void* data, [[maybe_unused]] int64_t bytes) {
#ifdef __linux__
  constexpr int64_t kHugePage = 1 << 21;
  if (!data || bytes < 2 * kHugePage) return;
  const int64_t address = reinterpret_cast<intptr_t>(data);
  const int64_t first = round_up(address, kHugePage);
  const int64_t length = (address + bytes - first) / kHugePage * kHugePage;
  madvise(reinterpret_cast<void*>(first), length, MADV_HUGEPAGE);
#endif
}

void multiply(Output result, Input start, Left left, Input right, Shape shape) {
  // Equal shares, so that a width such as 65 leaves no thin panel at the end.
  const int64_t panels = ceil_div(shape.columns, kTileVectors * kLanes);
  const int64_t layers = ceil_div(shape.depth, kPanelDepth);
  for (int64_t layer = 0; layer < layers; ++layer) {
    const Range depth = share(shape.depth, layer, layers);
    for (int64_t index = 0; index < panels; ++index) {
      const Range columns = share(shape.columns, index, panels, kLanes);
      const int64_t vectors = ceil_div(columns.size(), kLanes);
      const Panel panel{
          result.from(0, columns.begin),
          start.data ? start.from(0, columns.begin) : kZero,
          {left.data + depth.begin * left.depth_stride, left.row_stride, left.depth_stride},
          right.from(depth.begin, columns.begin),
          depth.size(),
          static_cast<int>(columns.size() - (vectors - 1) * kLanes)};
      multiply_panel(panel, shape.rows, vectors);
    }
    start = result;
  }
}

void copy_padded(Output target, Input source, int64_t rows, int64_t columns) {
  for (int64_t row = 0; row < rows; ++row) {
    for_each_vector(columns, [&](int64_t column, int lanes) {
      store(target[row] + column, load(source[row] + column, lanes));
    });
  }
}

void copy_transposed(Output target, Input source, int64_t source_rows, int64_t source_columns) {
  for_each_vector(source_rows, [&](int64_t row, int lanes) {
    for (int64_t column = 0; column < source_columns; ++column) {
      float* values = target[column] + row;
      for (int lane = 0; lane < kLanes; ++lane) {
        values[lane] = lane < lanes ? source[row + lane][column] : 0.0f;
      }
    }
  });
}

void add_rows(Output target, Input source, int64_t rows, int64_t columns) {
  for (int64_t row = 0; row < rows; ++row) {
    for_each_vector(columns, [&](int64_t column, int lanes) {
      float* sum = target[row] + column;
      store(sum, load(sum, lanes) + load(source[row] + column, lanes), lanes);
    });
  }
}

}  // namespace seqrec::SEQREC_ISA
