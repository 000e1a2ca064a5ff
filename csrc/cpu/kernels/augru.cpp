// The recurrence. A thread takes a tile of sequences of similar length through all their steps, so
// that each step is a small matrix product on data in cache. A first step has a zero state, and
// needs no product in either direction.
#include <numeric>
#include <vector>

#include "common/cell.h"
#include "cpu/kernels/partial_sums.h"

namespace seqrec::SEQREC_ISA {
namespace {

constexpr int64_t kTileSequences = 48;
// The weight's gradient is a product over this many tokens or more at a time.
constexpr int64_t kPendingTokens = 96;
constexpr int64_t kRowsAhead = 8;

struct Sequence {
  int64_t start, length;
};

// Sequences from longest to shortest: those running at any step are a prefix.
struct Tile {
  const Sequence* sequences;
  int64_t count;

  int64_t steps() const { return sequences[0].length; }
  int64_t token(int64_t row, int64_t step) const { return sequences[row].start + step; }
  // Calls body(row, token, a later token to prefetch). A step's tokens lie too far apart for the
  // hardware prefetcher.
  template <class Body>
  void for_each_token(int64_t rows, int64_t step, Body body) const {
    for (int64_t row = 0; row < rows; ++row) {
      body(row, token(row, step), token(std::min(row + kRowsAhead, rows - 1), step));
    }
  }

  int64_t running(int64_t step) const {
    const auto runs = [step](const Sequence& sequence) { return sequence.length > step; };
    return std::partition_point(sequences, sequences + count, runs) - sequences;
  }
};

// Assigns the sequences, longest first, to whichever part has the fewest tokens.
std::vector<std::vector<Sequence>> deal(const int64_t* offsets, int64_t sequences, int parts) {
  const auto length = [&](int64_t index) { return offsets[index + 1] - offsets[index]; };
  int64_t longest = 0;
  for (int64_t index = 0; index < sequences; ++index) longest = std::max(longest, length(index));
  std::vector<int64_t> places(longest + 2);
  for (int64_t index = 0; index < sequences; ++index) ++places[longest - length(index) + 1];
  std::partial_sum(places.begin(), places.end(), places.begin());
  std::vector<Sequence> sorted(sequences);
  for (int64_t index = 0; index < sequences; ++index) {
    sorted[places[longest - length(index)]++] = {offsets[index], length(index)};
  }

  std::vector<std::vector<Sequence>> hands(parts);
  std::vector<int64_t> tokens(parts);
  for (const Sequence& sequence : sorted) {
    if (sequence.length == 0) break;
    const auto part = std::min_element(tokens.begin(), tokens.end()) - tokens.begin();
    hands[part].push_back(sequence);
    tokens[part] += sequence.length;
  }
  return hands;
}

template <class Worker>
void run_tiles(Worker& worker, const std::vector<Sequence>& hand) {
  const int64_t count = hand.size();
  for (int64_t first = 0; first < count; first += kTileSequences) {
    worker.run({hand.data() + first, std::min(kTileSequences, count - first)});
  }
}

struct ForwardCall {
  Input gates, gate_weight, candidate_weight;  // The weights are transposed.
  const float* attention;
  Output states, activations;
  int64_t width;
};

class Forward : ForwardCall {
 public:
  explicit Forward(const ForwardCall& call)
      : ForwardCall(call),
        state_(kTileSequences, width),
        product_(kTileSequences, width),
        gate_sums_(kTileSequences, 2 * width),
        candidate_sums_(kTileSequences, width) {}

  void run(Tile tile) {
    tile.for_each_token(tile.count, 0, [&](int64_t row, int64_t token, int64_t later) {
      if (activations.data) std::fill_n(activations[token], width, 0.0f);
      advance<true>(row, token, later);
    });
    for (int64_t step = 1; step < tile.steps(); ++step) {
      const int64_t rows = tile.running(step);
      multiply(gate_sums_, kZero, plain(state_), gate_weight, {rows, width, 2 * width});
      tile.for_each_token(rows, step, [&](auto... place) { apply_reset(place...); });
      multiply(candidate_sums_, kZero, plain(product_), candidate_weight, {rows, width, width});
      tile.for_each_token(rows, step, [&](auto... place) { advance<false>(place...); });
    }
  }

 private:
  void apply_reset(int64_t row, int64_t token, int64_t later) {
    prefetch(gates[later], width);
    if (activations.data) prefetch(activations[later], width);
    const float *inputs = gates[token], *sums = gate_sums_[row], *previous = state_[row];
    float* product = product_[row];
    float* saved = activations.data ? activations[token] : nullptr;
    for_each_vector(width, [=](int64_t at, int lanes) {
      const Floats reset = cell::gate(load(inputs + at, lanes) + load(sums + at, lanes));
      store(product + at, reset * load(previous + at));
      if (saved) store(saved + at, reset, lanes);
    });
  }

  template <bool kFirst>
  void advance(int64_t row, int64_t token, int64_t later) {
    const int64_t d = width;
    prefetch(gates[later] + d, 2 * d);
    prefetch(states[later], d);
    if (activations.data) prefetch(activations[later] + d, 2 * d);
    const float* inputs = gates[token];
    const float *update_sums = gate_sums_[row] + d, *candidate_sums = candidate_sums_[row];
    float *state = state_[row], *output = states[token];
    float* saved = activations.data ? activations[token] : nullptr;
    const float factor = attention ? attention[token] : 1.0f;
    for_each_vector(d, [=](int64_t at, int lanes) {
      const auto carried = [=](const float* row) {
        return kFirst ? Floats{} : load(row + at, lanes);
      };
      const Floats update = cell::gate(load(inputs + d + at, lanes) + carried(update_sums));
      const Floats candidate =
          cell::candidate(load(inputs + 2 * d + at, lanes) + carried(candidate_sums));
      const Floats next = cell::state(carried(state), update, candidate, factor);
      store(state + at, next);
      store(output + at, next, lanes);
      if (saved) {
        store(saved + d + at, update, lanes);
        store(saved + 2 * d + at, candidate, lanes);
      }
    });
  }

  Matrix state_, product_, gate_sums_, candidate_sums_;
};

struct BackwardCall {
  Input grad_states, weight, states, activations;
  const float* attention;
  Output grad_gates;
  float* grad_attention;
  int64_t width;
};

class Backward : BackwardCall {
 public:
  Backward(const BackwardCall& call, Output grad_weight)
      : BackwardCall(call),
        grad_weight_(grad_weight),
        carry_(kTileSequences, width),
        grad_product_(kTileSequences, width),
        grad_sums_(kPendingTokens + kTileSequences, 3 * width),
        previous_(kPendingTokens + kTileSequences, width),
        product_(kPendingTokens + kTileSequences, width) {}

  void run(Tile tile) {
    carry_.clear();
    for (int64_t step = tile.steps() - 1; step > 0; --step) {
      const int64_t rows = tile.running(step);
      tile.for_each_token(rows, step, [&](auto... place) { through_state<false>(place...); });
      multiply(grad_product_, kZero, plain(grad_sums_.from(pending_, 2 * width)),
               weight.from(2 * width), {rows, width, width});
      tile.for_each_token(rows, step, [&](auto... place) { through_reset(place...); });
      multiply(carry_, carry_, plain(grad_sums_.from(pending_)), weight, {rows, 2 * width, width});
      pending_ += rows;
      if (pending_ >= kPendingTokens) flush();
    }
    tile.for_each_token(tile.count, 0, [&](int64_t row, int64_t token, int64_t later) {
      std::fill_n(grad_gates[token], width, 0.0f);
      through_state<true>(row, token, later);
    });
  }

  // Adds the pending tokens to the weight's gradient.
  void flush() {
    multiply(grad_weight_, grad_weight_, transposed(grad_sums_), previous_,
             {2 * width, pending_, width});
    const Output candidate_part = grad_weight_.from(2 * width);
    multiply(candidate_part, candidate_part, transposed(grad_sums_.from(0, 2 * width)), product_,
             {width, pending_, width});
    pending_ = 0;
  }

 private:
  template <bool kFirst>
  void through_state(int64_t row, int64_t token, int64_t later) {
    const int64_t d = width;
    prefetch(grad_states[later], d);
    prefetch(activations[later] + d, 2 * d);
    prefetch(grad_gates[later] + d, 2 * d);
    if (!kFirst) prefetch(states[later - 1], d);
    const float *incoming = grad_states[token], *saved = activations[token];
    const float* earlier = kFirst ? nullptr : states[token - 1];
    float *carry = carry_[row], *output = grad_gates[token];
    float *sums = grad_sums_[pending_ + row], *kept = previous_[pending_ + row];
    const float factor = attention ? attention[token] : 1.0f;
    Floats grad_factor{};
    for_each_vector(d, [=, &grad_factor](int64_t at, int lanes) {
      const Floats previous = kFirst ? Floats{} : load(earlier + at, lanes);
      const auto grads = cell::state_backward(load(incoming + at, lanes) + load(carry + at, lanes),
                                              previous, load(saved + d + at, lanes),
                                              load(saved + 2 * d + at, lanes), factor);
      store(output + d + at, grads.update_sum, lanes);
      store(output + 2 * d + at, grads.candidate_sum, lanes);
      grad_factor += grads.attention;
      if (kFirst) return;
      store(sums + d + at, grads.update_sum, lanes);
      store(sums + 2 * d + at, grads.candidate_sum, lanes);
      store(carry + at, grads.previous);
      store(kept + at, previous);
    });
    if (grad_attention) grad_attention[token] = sum_of(grad_factor);
  }

  void through_reset(int64_t row, int64_t token, int64_t later) {
    prefetch(activations[later], width);
    prefetch(grad_gates[later], width);
    const float *saved = activations[token], *grad_product = grad_product_[row];
    const float* kept = previous_[pending_ + row];
    float *carry = carry_[row], *output = grad_gates[token];
    float *sums = grad_sums_[pending_ + row], *product = product_[pending_ + row];
    for_each_vector(width, [=](int64_t at, int lanes) {
      const Floats previous = load(kept + at), reset = load(saved + at, lanes);
      const auto grads = cell::reset_backward(load(grad_product + at, lanes), previous, reset);
      store(output + at, grads.reset_sum, lanes);
      store(sums + at, grads.reset_sum, lanes);
      store(carry + at, load(carry + at) + grads.previous);
      store(product + at, reset * previous);
    });
  }

  Output grad_weight_;
  Matrix carry_, grad_product_;
  Matrix grad_sums_, previous_, product_;  // A row for each pending token.
  int64_t pending_ = 0;
};

}  // namespace

void augru_forward(const float* gates, const int64_t* offsets, const float* weight,
                   const float* transposed, const float* attention, float* states,
                   float* activations, int64_t sequences, int64_t tokens, int64_t width,
                   int threads) {
  prefer_huge_pages(states, tokens * width * sizeof(float));
  prefer_huge_pages(activations, 3 * tokens * width * sizeof(float));
  Matrix gate_weight(transposed ? 0 : width, 2 * width),
      candidate_weight(transposed ? 0 : width, width);
  ForwardCall call{
      {gates, 3 * width},       gate_weight, candidate_weight, attention, {states, width},
      {activations, 3 * width}, width};
  if (transposed) {
    call.gate_weight = {transposed, 3 * width};
    call.candidate_weight = call.gate_weight.from(0, 2 * width);
  } else {
    copy_transposed(gate_weight, {weight, width}, 2 * width, width);
    copy_transposed(candidate_weight, {weight + 2 * width * width, width}, width, width);
  }
  const int parts = parts_for(3.0 * tokens * width * width, threads);
  const auto hands = deal(offsets, sequences, parts);
  for_each_part(parts, threads, [&](int64_t part) {
    Forward worker(call);
    run_tiles(worker, hands[part]);
  });
}

void augru_backward(const float* grad_states, const int64_t* offsets, const float* weight,
                    const float* attention, const float* states, const float* activations,
                    float* grad_gates, float* grad_weight, float* grad_attention, int64_t sequences,
                    int64_t tokens, int64_t width, int threads) {
  prefer_huge_pages(grad_gates, 3 * tokens * width * sizeof(float));
  Matrix padded_weight(3 * width, width);
  copy_padded(padded_weight, {weight, width}, 3 * width, width);
  const BackwardCall call{{grad_states, width},     padded_weight, {states, width},
                          {activations, 3 * width}, attention,     {grad_gates, 3 * width},
                          grad_attention,           width};
  const int parts = parts_for(6.0 * tokens * width * width, threads);
  const auto hands = deal(offsets, sequences, parts);
  PartialSums weight_sums(grad_weight, 3 * width, width, parts);
  for_each_part(parts, threads, [&](int64_t part) {
    Backward worker(call, weight_sums.start(part));
    run_tiles(worker, hands[part]);
    worker.flush();
  });
  weight_sums.finish(threads);
}

}  // namespace seqrec::SEQREC_ISA
