// The calls of `_cuda`. They follow cpu/calls.h, and queue their work on `stream` without waiting.
//
// None allocates. Called with a null `scratch`, each launches nothing and returns the bytes of
// device memory that it needs there.
// clang-format off

SEQREC_CALL(int64_t, augru_forward,
            const float* gates OF(tokens, 3 * width),
            const int64_t* offsets OF(sequences + 1),
            const float* weight OF(3 * width, width),
            const float* attention OF(tokens) OR_NULL,
            float* states OF(tokens, width),
            float* activations OF(tokens, 3 * width) OR_NULL,
            int64_t sequences, int64_t tokens, int64_t width, char* scratch, void* stream)

// operands receives what the weight multiplied: the previous state, and that state after the reset
// gate. The weight's gradient is their product with grad_gates.
SEQREC_CALL(int64_t, augru_backward,
            const float* grad_states OF(tokens, width),
            const int64_t* offsets OF(sequences + 1),
            const float* weight OF(3 * width, width),
            const float* attention OF(tokens) OR_NULL,
            const float* states OF(tokens, width),
            const float* activations OF(tokens, 3 * width),
            float* grad_gates OF(tokens, 3 * width),
            float* operands OF(tokens, 2 * width),
            float* grad_attention OF(tokens) OR_NULL,
            int64_t sequences, int64_t tokens, int64_t width, char* scratch, void* stream)

SEQREC_CALL(int64_t, cross_entropy,
            const float* queries OF(batch, width),
            const float* items OF(count, width),
            const int64_t* targets OF(batch),
            float* losses OF(batch),
            float* grad_queries OF(batch, width) OR_NULL,
            float* grad_items OF(count, width) OR_NULL,
            int64_t batch, int64_t count, int64_t width, char* scratch, void* stream)

SEQREC_CALL(int64_t, topn,
            const float* items OF(count, width),
            const float* queries OF(batch, width),
            const int64_t* adjust_offsets OF(batch + 1) OR_NULL,
            const int64_t* adjust_columns OF(entries) OR_NULL,
            const float* adjust_values OF(entries) OR_NULL,
            const uint8_t* allowed OF(count) OR_NULL,
            int64_t count, int64_t width, int64_t batch, int64_t k,
            float* scores OF(batch, k),
            int64_t* ids OF(batch, k), char* scratch, void* stream)

SEQREC_CALL(int64_t, rank,
            const float* items OF(count, width),
            const float* queries OF(batch, width),
            const int64_t* adjust_offsets OF(batch + 1) OR_NULL,
            const int64_t* adjust_columns OF(entries) OR_NULL,
            const float* adjust_values OF(entries) OR_NULL,
            const uint8_t* allowed OF(count) OR_NULL,
            int64_t count, int64_t width, int64_t batch,
            const int64_t* targets OF(batch),
            int64_t* ranks OF(batch), char* scratch, void* stream)
