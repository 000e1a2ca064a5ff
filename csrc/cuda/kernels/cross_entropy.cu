// Cross-entropy with no logit matrix, in two sweeps that each compute the logits a tile at a time.
//
// In the first, a block owns 64 queries and keeps a running softmax over a run of items, along
// with the items' weighted sum. In the second, a block owns 64 items and sums the queries, weighted
// by the logits' gradients. Runs are joined in a fixed order, so results repeat exactly.
#include <cfloat>

#include "cuda/api.h"
#include "cuda/kernels/tiles.cuh"

namespace seqrec::cuda {
namespace {

constexpr int kWeightStride = kTile + kLanes;
constexpr int kJoinThreads = 256;
// A thread sums up to this many of the width's columns. Wider vectors take several slabs.
constexpr int kWidestSlab = 9;
static_assert(kDepth * kLanes * kWidestSlab <= kStageFloats<kRowsEach>);

// The sum of exp(logit) is `total * exp(peak)`.
struct Softmax {
  float peak;
  float total;
};

struct Problem {
  Matrix queries;
  Matrix items;
  const int64_t* targets;
  float* losses;
  float* grad_queries;
  float* grad_items;

  Split item_runs;
  Softmax* run_softmaxes;  // (item runs, queries)
  float* item_sums;        // (item runs, queries, width)
  Softmax* softmaxes;      // (queries)
  Split query_runs;
  float* query_sums;  // (query runs, items, width)
};

struct alignas(16) SweepMemory {
  float stage[kStageFloats<kRowsEach>];
  float weights[kTile * kWeightStride];
  float by_lane[kTile][kLanes + 1];
  float peaks[kTile];
  float rescales[kTile];
};

// Adds 64 rows of `vectors` weighted by `memory.weights`, which threads may have just written.
template <int kSlab>
SEQREC_DEVICE void add_weighted_rows(float (&sums)[kRowsEach][kSlab], const Matrix& vectors,
                                     int64_t first_row, SweepMemory& memory) {
  constexpr int kColumns = kLanes * kSlab;
  for (int start = 0; start < kTile; start += kDepth) {
    const Patch<kDepth, kColumns> patch(vectors, first_row + start, int64_t{blockIdx.z} * kColumns);
    __syncthreads();
    patch.store(memory.stage, kColumns);
    __syncthreads();
    SEQREC_KEEP_ROLLED
    for (int k = 0; k < kDepth; k += 4) {
      float4 weights[kRowsEach];
      SEQREC_UNROLL
      for (int i = 0; i < kRowsEach; ++i) {
        weights[i] = quad_at(memory.weights + (band() + kBands * i) * kWeightStride + start + k);
      }
      SEQREC_UNROLL
      for (int j = 0; j < kSlab; ++j) {
        const float* top = memory.stage + k * kColumns + lane() + kLanes * j;
        const float4 values{top[0], top[kColumns], top[2 * kColumns], top[3 * kColumns]};
        SEQREC_UNROLL
        for (int i = 0; i < kRowsEach; ++i) {
          sums[i][j] = add_products(sums[i][j], weights[i], values);
        }
      }
    }
  }
}

// Writes a block's sums to its place in an array of shape (runs, owners' rows, width).
template <int kSlab>
SEQREC_DEVICE void store_sums(const float (&sums)[kRowsEach][kSlab], const Matrix& owners,
                              float* array) {
  SEQREC_UNROLL
  for (int i = 0; i < kRowsEach; ++i) {
    const int64_t row = int64_t{blockIdx.x} * kTile + band() + kBands * i;
    SEQREC_UNROLL
    for (int j = 0; j < kSlab; ++j) {
      const int64_t column = (int64_t{blockIdx.z} * kSlab + j) * kLanes + lane();
      if (row < owners.rows && column < owners.width) {
        array[(blockIdx.y * owners.rows + row) * owners.width + column] = sums[i][j];
      }
    }
  }
}

// Raises each row's peak to cover these logits, and notes the factor that earlier sums need.
SEQREC_DEVICE void raise_peaks(const float (&logits)[kRowsEach][kColumnsEach],
                               SweepMemory& memory) {
  SEQREC_UNROLL
  for (int i = 0; i < kRowsEach; ++i) {
    float peak = logits[i][0];
    SEQREC_UNROLL
    for (int j = 1; j < kColumnsEach; ++j) peak = fmaxf(peak, logits[i][j]);
    memory.by_lane[band() + kBands * i][lane()] = peak;
  }
  __syncthreads();
  if (const int row = threadIdx.x; row < kTile) {
    float peak = memory.peaks[row];
    for (int other = 0; other < kLanes; ++other) peak = fmaxf(peak, memory.by_lane[row][other]);
    memory.rescales[row] = expf(memory.peaks[row] - peak);
    memory.peaks[row] = peak;
  }
  __syncthreads();
}

template <int kSlab>
__global__ void __launch_bounds__(kTileThreads) sweep_items(const Problem problem) {
  SweepMemory& memory = *shared_memory<SweepMemory>();
  const int64_t first_query = int64_t{blockIdx.x} * kTile;
  float sums[kRowsEach][kSlab] = {};
  float totals[kRowsEach] = {};
  if (threadIdx.x < kTile) memory.peaks[threadIdx.x] = -FLT_MAX;

  for (int64_t item = problem.item_runs.first(); item < problem.item_runs.end(); item += kTile) {
    float logits[kRowsEach][kColumnsEach];
    multiply_tile(logits, problem.queries, first_query, problem.items, item, memory.stage);
    SEQREC_UNROLL
    for (int j = 0; j < kColumnsEach; ++j) {
      if (item + lane() + kLanes * j < problem.items.rows) continue;
      SEQREC_UNROLL
      for (int i = 0; i < kRowsEach; ++i) logits[i][j] = -INFINITY;
    }
    raise_peaks(logits, memory);
    SEQREC_UNROLL
    for (int i = 0; i < kRowsEach; ++i) {
      const int row = band() + kBands * i;
      const float peak = memory.peaks[row], rescale = memory.rescales[row];
      totals[i] *= rescale;
      SEQREC_UNROLL
      for (int j = 0; j < kSlab; ++j) sums[i][j] *= rescale;
      SEQREC_UNROLL
      for (int j = 0; j < kColumnsEach; ++j) {
        const float weight = expf(logits[i][j] - peak);
        memory.weights[row * kWeightStride + lane() + kLanes * j] = weight;
        totals[i] += weight;
      }
    }
    if (problem.grad_queries) add_weighted_rows(sums, problem.items, item, memory);
  }

  if (problem.grad_queries) store_sums(sums, problem.queries, problem.item_sums);
  SEQREC_UNROLL
  for (int i = 0; i < kRowsEach; ++i) memory.by_lane[band() + kBands * i][lane()] = totals[i];
  __syncthreads();
  const int64_t query = first_query + threadIdx.x;
  if (threadIdx.x < kTile && query < problem.queries.rows && blockIdx.z == 0) {
    Softmax softmax{memory.peaks[threadIdx.x], 0};
    for (int other = 0; other < kLanes; ++other) {
      softmax.total += memory.by_lane[threadIdx.x][other];
    }
    problem.run_softmaxes[blockIdx.y * problem.queries.rows + query] = softmax;
  }
}

// A thread for each element of grad_queries or, with no gradients, for each query.
__global__ void __launch_bounds__(kJoinThreads) join_item_runs(const Problem problem) {
  const int64_t batch = problem.queries.rows, width = problem.queries.width;
  const int64_t element = thread_in_grid(), columns = problem.grad_queries ? width : 1;
  const int64_t query = element / columns, column = element % columns;
  if (query >= batch) return;

  const int64_t runs = problem.item_runs.count();
  Softmax whole{-FLT_MAX, 0};
  for (int64_t run = 0; run < runs; ++run) {
    whole.peak = fmaxf(whole.peak, problem.run_softmaxes[run * batch + query].peak);
  }
  float sum = 0;
  for (int64_t run = 0; run < runs; ++run) {
    const Softmax part = problem.run_softmaxes[run * batch + query];
    const float rescale = expf(part.peak - whole.peak);
    whole.total += rescale * part.total;
    if (problem.grad_queries) sum += rescale * problem.item_sums[run * batch * width + element];
  }

  // Nothing has checked the targets: one out of range gives NaN.
  const int64_t target = problem.targets[query];
  const bool is_item = 0 <= target && target < problem.items.rows;
  if (problem.grad_queries) {
    const float own = is_item ? problem.items.values[target * width + column] : NAN;
    problem.grad_queries[element] = sum / whole.total - own;
  }
  if (column == 0) {
    const float own = is_item ? dot(problem.queries, query, problem.items, target) : NAN;
    problem.losses[query] = (whole.peak - own) + logf(whole.total);
    problem.softmaxes[query] = whole;
  }
}

template <int kSlab>
__global__ void __launch_bounds__(kTileThreads) sweep_queries(const Problem problem) {
  SweepMemory& memory = *shared_memory<SweepMemory>();
  const int64_t first_item = int64_t{blockIdx.x} * kTile;
  float sums[kRowsEach][kSlab] = {};

  const Split& runs = problem.query_runs;
  for (int64_t first_query = runs.first(); first_query < runs.end(); first_query += kTile) {
    float logits[kRowsEach][kColumnsEach];
    multiply_tile(logits, problem.items, first_item, problem.queries, first_query, memory.stage);
    SEQREC_UNROLL
    for (int j = 0; j < kColumnsEach; ++j) {
      const int column = lane() + kLanes * j;
      const bool is_query = first_query + column < problem.queries.rows;
      const int64_t query = is_query ? first_query + column : first_query;
      const Softmax softmax = problem.softmaxes[query];
      const float share = 1 / softmax.total;
      const int64_t target_row = problem.targets[query] - first_item;
      SEQREC_UNROLL
      for (int i = 0; i < kRowsEach; ++i) {
        const int row = band() + kBands * i;
        const float gradient = expf(logits[i][j] - softmax.peak) * share - (row == target_row);
        memory.weights[row * kWeightStride + column] = is_query ? gradient : 0;
      }
    }
    add_weighted_rows(sums, problem.queries, first_query, memory);
  }
  store_sums(sums, problem.items, problem.query_sums);
}

__global__ void __launch_bounds__(kJoinThreads) join_query_runs(const Problem problem) {
  const int64_t element = thread_in_grid(), size = problem.items.rows * problem.items.width;
  if (element >= size) return;
  float sum = 0;
  for (int64_t run = 0; run < problem.query_runs.count(); ++run) {
    sum += problem.query_sums[run * size + element];
  }
  problem.grad_items[element] = sum;
}

template <int kSlab>
int64_t solve(Problem problem, Scratch scratch, void* stream) {
  constexpr int kBlocksPerMultiprocessor = 6;
  const bool gradients = problem.grad_queries;
  const int64_t batch = problem.queries.rows, count = problem.items.rows;
  const int64_t columns = gradients ? problem.items.width : 1;
  const int64_t slabs = ceil_div(columns, kLanes * kSlab);
  const int64_t query_tiles = ceil_div(batch, kTile), item_tiles = ceil_div(count, kTile);
  const int64_t blocks = kBlocksPerMultiprocessor * limits().multiprocessors / slabs;
  problem.item_runs = Split::into(blocks / query_tiles, count);
  problem.query_runs = Split::into(blocks / item_tiles, batch);
  const int64_t item_runs = problem.item_runs.count(), query_runs = problem.query_runs.count();

  problem.run_softmaxes = scratch.take<Softmax>(item_runs * batch);
  problem.softmaxes = scratch.take<Softmax>(batch);
  if (gradients) {
    problem.item_sums = scratch.take<float>(item_runs * batch * columns);
    problem.query_sums =
        query_runs > 1 ? scratch.take<float>(query_runs * count * columns) : problem.grad_items;
  }
  if (scratch.is_measuring()) return scratch.bytes();

  const auto sweep = [&](int64_t tiles, int64_t runs) {
    return Launch{{tiles, runs, slabs}, kTileThreads, sizeof(SweepMemory), stream};
  };
  const auto join = [&](int64_t rows) {
    return Launch{{ceil_div(rows * columns, kJoinThreads)}, kJoinThreads, 0, stream};
  };
  run(sweep_items<kSlab>, sweep(query_tiles, item_runs), problem);
  run(join_item_runs, join(batch), problem);
  if (gradients) {
    run(sweep_queries<kSlab>, sweep(item_tiles, query_runs), problem);
    if (query_runs > 1) run(join_query_runs, join(count), problem);
  }
  return 0;
}

}  // namespace

int64_t cross_entropy(const float* queries, const float* items, const int64_t* targets,
                      float* losses, float* grad_queries, float* grad_items, int64_t batch,
                      int64_t count, int64_t width, char* scratch, void* stream) {
  Problem problem{};
  problem.queries = {queries, batch, width};
  problem.items = {items, count, width};
  problem.targets = targets;
  problem.losses = losses;
  problem.grad_queries = grad_queries;
  problem.grad_items = grad_items;
  // Slabs of 5 and 9 suit the usual widths with one more column for a bias.
  if (!grad_queries || width <= 4 * kLanes) return solve<4>(problem, Scratch(scratch), stream);
  if (width <= 5 * kLanes) return solve<5>(problem, Scratch(scratch), stream);
  return solve<kWidestSlab>(problem, Scratch(scratch), stream);
}

}  // namespace seqrec::cuda
