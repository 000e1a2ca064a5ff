// The AUGRU's whole time loop, in one launch each way.
//
// A step has two phases with a barrier after each. A phase starts its loads from global memory
// before its products, which hide their latency.
#include "cuda/api.h"
#include "cuda/kernels/recurrence.cuh"

namespace seqrec::cuda {
namespace {

constexpr int kPackThreads = 256;

struct Forward {
  enum Vector { kState, kResetState, kUpdateGate, kVectors };
  static constexpr bool kTransposesWeights = false;

  Recurrence recurrence;
  const float* gates;
  const float* attention;
  float* states;
  float* activations;

  template <int kSequences>
  SEQREC_DEVICE void all_steps(const Block<kSequences, kVectors>& block) const {
    for (int step = 0; step < block.longest; ++step) {
      for (int column = threadIdx.x; column < recurrence.width; column += blockDim.x) {
        open_gates(block, step, column);
      }
      __syncthreads();
      for (int column = threadIdx.x; column < recurrence.width; column += blockDim.x) {
        move_state(block, step, column);
      }
      __syncthreads();
    }
  }

  template <int kSequences>
  SEQREC_DEVICE void open_gates(const Block<kSequences, kVectors>& block, int step,
                                int column) const {
    float reset_inputs[kSequences] = {}, update_inputs[kSequences] = {};
    SEQREC_UNROLL
    for (int s = 0; s < kSequences; ++s) {
      if (!block.runs(s, step)) continue;
      reset_inputs[s] = gates[recurrence.place(block.token(s, step), kReset, column)];
      update_inputs[s] = gates[recurrence.place(block.token(s, step), kUpdate, column)];
    }
    float reset_sums[kSequences], update_sums[kSequences];
    block.multiply(reset_sums, kReset, kState, column);
    block.multiply(update_sums, kUpdate, kState, column);
    SEQREC_UNROLL
    for (int s = 0; s < kSequences; ++s) {
      const float reset = cell::gate(reset_inputs[s] + reset_sums[s]);
      const float update = cell::gate(update_inputs[s] + update_sums[s]);
      block.at(kResetState, s, column) = reset * block.at(kState, s, column);
      block.at(kUpdateGate, s, column) = update;
      if (!activations || !block.runs(s, step)) continue;
      activations[recurrence.place(block.token(s, step), kReset, column)] = reset;
      activations[recurrence.place(block.token(s, step), kUpdate, column)] = update;
    }
  }

  template <int kSequences>
  SEQREC_DEVICE void move_state(const Block<kSequences, kVectors>& block, int step,
                                int column) const {
    float inputs[kSequences] = {}, factors[kSequences] = {};
    SEQREC_UNROLL
    for (int s = 0; s < kSequences; ++s) {
      if (!block.runs(s, step)) continue;
      inputs[s] = gates[recurrence.place(block.token(s, step), kCandidate, column)];
      factors[s] = attention ? attention[block.token(s, step)] : 1;
    }
    float sums[kSequences];
    block.multiply(sums, kCandidate, kResetState, column);
    SEQREC_UNROLL
    for (int s = 0; s < kSequences; ++s) {
      const float candidate = cell::candidate(inputs[s] + sums[s]);
      float& state = block.at(kState, s, column);
      state = cell::state(state, block.at(kUpdateGate, s, column), candidate, factors[s]);
      if (!block.runs(s, step)) continue;
      const int64_t token = block.token(s, step);
      states[token * recurrence.width + column] = state;
      if (activations) activations[recurrence.place(token, kCandidate, column)] = candidate;
    }
  }
};

// A sequence's vectors stay zero until the loop, which runs backwards, reaches its last token.
struct Backward {
  // kCarried is the gradient of the state, less the part that passes through the reset gate's sum.
  enum Vector { kCarried, kGradReset, kGradUpdate, kGradCandidate, kGradAttention, kVectors };
  static constexpr bool kTransposesWeights = true;

  Recurrence recurrence;
  const float* grad_states;
  const float* attention;
  const float* states;
  const float* activations;
  float* grad_gates;
  float* operands;
  float* grad_attention;

  template <int kSequences>
  SEQREC_DEVICE void all_steps(const Block<kSequences, kVectors>& block) const {
    for (int step = block.longest - 1; step >= 0; --step) {
      for (int column = threadIdx.x; column < recurrence.width; column += blockDim.x) {
        through_state(block, step, column);
      }
      __syncthreads();
      for (int column = threadIdx.x; column < recurrence.width; column += blockDim.x) {
        through_reset(block, step, column);
      }
      if (grad_attention && threadIdx.x < kSequences) sum_attention(block, step);
      __syncthreads();
    }
  }

  SEQREC_DEVICE float previous_state(int64_t token, int step, int column) const {
    return step > 0 ? states[(token - 1) * recurrence.width + column] : 0;
  }

  template <int kSequences>
  SEQREC_DEVICE void through_state(const Block<kSequences, kVectors>& block, int step,
                                   int column) const {
    struct {
      float grad_state, previous, update, candidate, factor;
    } saved[kSequences] = {};
    SEQREC_UNROLL
    for (int s = 0; s < kSequences; ++s) {
      if (!block.runs(s, step)) continue;
      const int64_t token = block.token(s, step);
      saved[s] = {grad_states[token * recurrence.width + column],
                  previous_state(token, step, column),
                  activations[recurrence.place(token, kUpdate, column)],
                  activations[recurrence.place(token, kCandidate, column)],
                  attention ? attention[token] : 1};
    }
    float from_reset[kSequences];
    block.multiply(from_reset, kReset, kGradReset, column);
    SEQREC_UNROLL
    for (int s = 0; s < kSequences; ++s) {
      if (!block.runs(s, step)) continue;
      const float grad_state = saved[s].grad_state + block.at(kCarried, s, column) + from_reset[s];
      const auto grads = cell::state_backward(grad_state, saved[s].previous, saved[s].update,
                                              saved[s].candidate, saved[s].factor);
      block.at(kCarried, s, column) = grads.previous;
      block.at(kGradUpdate, s, column) = grads.update_sum;
      block.at(kGradCandidate, s, column) = grads.candidate_sum;
      block.at(kGradAttention, s, column) = grads.attention;
      grad_gates[recurrence.place(block.token(s, step), kUpdate, column)] = grads.update_sum;
      grad_gates[recurrence.place(block.token(s, step), kCandidate, column)] = grads.candidate_sum;
    }
  }

  template <int kSequences>
  SEQREC_DEVICE void through_reset(const Block<kSequences, kVectors>& block, int step,
                                   int column) const {
    float previous[kSequences] = {}, resets[kSequences] = {};
    SEQREC_UNROLL
    for (int s = 0; s < kSequences; ++s) {
      if (!block.runs(s, step)) continue;
      previous[s] = previous_state(block.token(s, step), step, column);
      resets[s] = activations[recurrence.place(block.token(s, step), kReset, column)];
    }
    float from_candidate[kSequences], from_update[kSequences];
    block.multiply(from_candidate, kCandidate, kGradCandidate, column);
    block.multiply(from_update, kUpdate, kGradUpdate, column);
    SEQREC_UNROLL
    for (int s = 0; s < kSequences; ++s) {
      if (!block.runs(s, step)) continue;
      const int64_t token = block.token(s, step);
      const auto grads = cell::reset_backward(from_candidate[s], previous[s], resets[s]);
      block.at(kCarried, s, column) += grads.previous + from_update[s];
      block.at(kGradReset, s, column) = grads.reset_sum;
      grad_gates[recurrence.place(token, kReset, column)] = grads.reset_sum;
      operands[2 * token * recurrence.width + column] = previous[s];
      operands[(2 * token + 1) * recurrence.width + column] = resets[s] * previous[s];
    }
  }

  // Thread s sums for sequence s. Indexing arrays by s would spill them from registers.
  template <int kSequences>
  SEQREC_DEVICE void sum_attention(const Block<kSequences, kVectors>& block, int step) const {
    const float total = block.sum(kGradAttention, threadIdx.x);
    int64_t token = -1;
    SEQREC_UNROLL
    for (int s = 0; s < kSequences; ++s) {
      token = s == int(threadIdx.x) && block.runs(s, step) ? block.token(s, step) : token;
    }
    if (token >= 0) grad_attention[token] = total;
  }
};

template <int kSequences, class Pass>
__global__ void __launch_bounds__(kMostRecurrenceThreads, 1) recur(const Pass pass) {
  pass.all_steps(Block<kSequences, Pass::kVectors>(pass.recurrence));
}

struct Packing {
  Recurrence recurrence;
  const float* weight;
  bool transposes;
};

// A thread for each element of `Recurrence::weights`.
__global__ void __launch_bounds__(kPackThreads) pack_weights(const Packing packing) {
  const Recurrence& recurrence = packing.recurrence;
  const int64_t element = thread_in_grid(), width = recurrence.width;
  const int64_t gate = element / 4 / recurrence.gate_quads();
  if (gate >= kGates) return;
  const int64_t column = element / 4 % width;
  const int64_t term = element / 4 / width % recurrence.quads * 4 + element % 4;
  const int64_t source = packing.transposes ? term * width + column : column * width + term;
  reinterpret_cast<float*>(recurrence.weights)[element] =
      term < width ? packing.weight[gate * width * width + source] : 0;
}

template <class Pass>
int64_t run_pass(Pass pass, const float* weight, Scratch scratch, void* stream) {
  Recurrence& recurrence = pass.recurrence;
  const Limits device = limits();
  const int64_t gate_bytes = recurrence.gate_quads() * sizeof(float4);
  const int64_t sequence_quads = int64_t{Pass::kVectors} * recurrence.quads;
  const int64_t sequence_bytes = sequence_quads * sizeof(float4);

  // Once every multiprocessor is busy, more sequences per block save reads of the weights.
  int each = 8;
  while (each > 2 && recurrence.sequences <= each / 2 * device.multiprocessors) each /= 2;
  while (each > 1 && each * sequence_bytes > device.shared_bytes) each /= 2;
  const int64_t vector_bytes = each > 1 ? each * sequence_bytes : 0;
  recurrence.resident_gates =
      least<int64_t>(kGates, (device.shared_bytes - vector_bytes) / gate_bytes);

  recurrence.weights = scratch.take<float4>(kGates * recurrence.gate_quads());
  if (each == 1) {
    recurrence.outside_vectors = scratch.take<float4>(recurrence.sequences * sequence_quads);
  }
  if (scratch.is_measuring()) return scratch.bytes();
  if (recurrence.tokens == 0 || recurrence.sequences == 0) return 0;

  const int64_t pack_blocks = ceil_div(kGates * recurrence.gate_quads() * 4, kPackThreads);
  run(pack_weights, {{pack_blocks}, kPackThreads, 0, stream},
      Packing{recurrence, weight, Pass::kTransposesWeights});
  const int threads = least<int64_t>(round_up(recurrence.width, 32), kMostRecurrenceThreads);
  const Launch launch{{ceil_div(recurrence.sequences, each)},
                      threads,
                      vector_bytes + recurrence.resident_gates * gate_bytes,
                      stream};
  if (each == 1) run(recur<1, Pass>, launch, pass);
  if (each == 2) run(recur<2, Pass>, launch, pass);
  if (each == 4) run(recur<4, Pass>, launch, pass);
  if (each == 8) run(recur<8, Pass>, launch, pass);
  return 0;
}

Recurrence describe(const int64_t* offsets, int64_t sequences, int64_t tokens, int64_t width) {
  const int quads = ceil_div(width, 4);
  return {offsets, sequences, tokens, static_cast<int>(width), quads};
}

}  // namespace

int64_t augru_forward(const float* gates, const int64_t* offsets, const float* weight,
                      const float* attention, float* states, float* activations, int64_t sequences,
                      int64_t tokens, int64_t width, char* scratch, void* stream) {
  const Forward pass{describe(offsets, sequences, tokens, width), gates, attention, states,
                     activations};
  return run_pass(pass, weight, Scratch(scratch), stream);
}

int64_t augru_backward(const float* grad_states, const int64_t* offsets, const float* weight,
                       const float* attention, const float* states, const float* activations,
                       float* grad_gates, float* operands, float* grad_attention, int64_t sequences,
                       int64_t tokens, int64_t width, char* scratch, void* stream) {
  const Recurrence recurrence = describe(offsets, sequences, tokens, width);
  const Backward pass{recurrence,  grad_states, attention, states,
                      activations, grad_gates,  operands,  grad_attention};
  return run_pass(pass, weight, Scratch(scratch), stream);
}

}  // namespace seqrec::cuda
