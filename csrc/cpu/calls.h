// The calls that every instruction set provides. To add one, declare it here and define it in a
// file under kernels/.
//
// Python passes tensors by these names. common/bind.h checks each against its type and its shape,
// OF(...), and fills in the sizes. Arrays are contiguous and row-major, and outputs need no
// clearing. Each call ends with the number of threads, where a CUDA call has its stream.
//
// There is no include guard: module.cpp reads this list once for each meaning of SEQREC_CALL.
// clang-format off

// activations may be null if no backward pass follows. One of `weight` and `transposed` is null.
// The latter saves rearranging the weight on each call, and needs a width that is a multiple of 16.
SEQREC_CALL(void, augru_forward,
            const float* gates OF(tokens, 3 * width),
            const int64_t* offsets OF(sequences + 1),
            const float* weight OF(3 * width, width) OR_NULL,
            const float* transposed OF(width, 3 * width) OR_NULL,
            const float* attention OF(tokens) OR_NULL,
            float* states OF(tokens, width),
            float* activations OF(tokens, 3 * width) OR_NULL,
            int64_t sequences, int64_t tokens, int64_t width, int threads)

// attention and grad_attention are null together.
SEQREC_CALL(void, augru_backward,
            const float* grad_states OF(tokens, width),
            const int64_t* offsets OF(sequences + 1),
            const float* weight OF(3 * width, width),
            const float* attention OF(tokens) OR_NULL,
            const float* states OF(tokens, width),
            const float* activations OF(tokens, 3 * width),
            float* grad_gates OF(tokens, 3 * width),
            float* grad_weight OF(3 * width, width),
            float* grad_attention OF(tokens) OR_NULL,
            int64_t sequences, int64_t tokens, int64_t width, int threads)

// A loss for each query, and the gradients of their sum unless both are null.
SEQREC_CALL(void, cross_entropy,
            const float* queries OF(batch, width),
            const float* items OF(count, width),
            const int64_t* targets OF(batch),
            float* losses OF(batch),
            float* grad_queries OF(batch, width) OR_NULL,
            float* grad_items OF(count, width) OR_NULL,
            int64_t batch, int64_t count, int64_t width, int threads)

SEQREC_CALL(void, linear_forward,
            const float* inputs OF(rows, in_width),
            const float* weight OF(out_width, in_width),
            const float* bias OF(out_width) OR_NULL,
            float* outputs OF(rows, out_width),
            int64_t rows, int64_t in_width, int64_t out_width, int threads)

// results = left * right, plus a bias per row or per column.
SEQREC_CALL(void, matmul,
            const float* left OF(rows, depth),
            const float* right OF(depth, columns),
            const float* row_bias OF(rows) OR_NULL,
            const float* column_bias OF(columns) OR_NULL,
            float* results OF(rows, columns),
            int64_t rows, int64_t depth, int64_t columns, int threads)

// grad_weight and grad_bias are null together.
SEQREC_CALL(void, linear_backward,
            const float* grad_outputs OF(rows, out_width),
            const float* inputs OF(rows, in_width),
            const float* weight OF(out_width, in_width),
            float* grad_inputs OF(rows, in_width) OR_NULL,
            float* grad_weight OF(out_width, in_width) OR_NULL,
            float* grad_bias OF(out_width) OR_NULL,
            int64_t rows, int64_t in_width, int64_t out_width, int threads)

// The bytes of a catalogue's int8 copy, which `encode` writes and `topn` and `rank` screen with.
SEQREC_CALL(int64_t, code_bytes, int64_t count, int64_t width, int threads)

SEQREC_CALL(void, encode,
            const float* items OF(count, width),
            uint8_t* codes OF(bytes),
            int64_t count, int64_t width, int threads)

// Columns rise within each row of adjust.
SEQREC_CALL(void, topn,
            const float* items OF(count, width),
            const uint8_t* codes OF(bytes) OR_NULL,
            const float* queries OF(batch, width),
            const int64_t* adjust_offsets OF(batch + 1) OR_NULL,
            const int64_t* adjust_columns OF(entries) OR_NULL,
            const float* adjust_values OF(entries) OR_NULL,
            const uint8_t* allowed OF(count) OR_NULL,
            int64_t count, int64_t width, int64_t batch, int64_t k,
            float* scores OF(batch, k),
            int64_t* ids OF(batch, k), int threads)

SEQREC_CALL(void, rank,
            const float* items OF(count, width),
            const uint8_t* codes OF(bytes) OR_NULL,
            const float* queries OF(batch, width),
            const int64_t* adjust_offsets OF(batch + 1) OR_NULL,
            const int64_t* adjust_columns OF(entries) OR_NULL,
            const float* adjust_values OF(entries) OR_NULL,
            const uint8_t* allowed OF(count) OR_NULL,
            int64_t count, int64_t width, int64_t batch,
            const int64_t* targets OF(batch),
            int64_t* ranks OF(batch), int threads)

// The rest are the operations of sparse_sums.py and ragged.py, in seqrec_cli/kernels. Bag b is the
// tokens from bag_offsets[b] up to bag_offsets[b + 1]. These calls check the bags' offsets and ids
// themselves. A matrix with null arrays is the identity.

// Returns the number of entries written.
SEQREC_CALL(int64_t, sum_rows,
            const int64_t* matrix_offsets OF(row_count + 1) OR_NULL,
            const int32_t* matrix_columns OF(entries) OR_NULL,
            const float* matrix_values OF(entries, planes) OR_NULL,
            const int64_t* rows OF(tokens),
            const float* weights OF(tokens, planes),
            const int64_t* bag_offsets OF(batch + 1),
            int64_t* offsets OF(batch + 1),
            int64_t* columns OF(room),
            float* values OF(room),
            int64_t row_count, int64_t column_count, int64_t planes, int64_t longest_row,
            int64_t tokens, int64_t batch, int64_t room, int threads)

SEQREC_CALL(void, sum_rows_at,
            const int64_t* matrix_offsets OF(row_count + 1) OR_NULL,
            const int32_t* matrix_columns OF(entries) OR_NULL,
            const float* matrix_values OF(entries, planes) OR_NULL,
            const int64_t* rows OF(tokens),
            const float* weights OF(tokens, channels),
            const int64_t* bag_offsets OF(batch + 1),
            const int64_t* probe_offsets OF(probe_count + 1) OR_NULL,
            const int32_t* probe_columns OF(probe_entries) OR_NULL,
            const float* probe_values OF(probe_entries, probe_planes) OR_NULL,
            const int64_t* at OF(batch, size),
            float* results OF(planes, channels, batch, size),
            int64_t row_count, int64_t column_count, int64_t planes, int64_t probe_count,
            int64_t tokens, int64_t channels, int64_t batch, int64_t size, int threads)

// Null `from` arrays stand for empty rows. Returns the number of entries written.
SEQREC_CALL(int64_t, exclude_columns,
            const int64_t* from_offsets OF(batch + 1) OR_NULL,
            const int64_t* from_columns OF(entries) OR_NULL,
            const float* from_values OF(entries) OR_NULL,
            const int64_t* excluded OF(tokens),
            const int64_t* bag_offsets OF(batch + 1),
            int64_t* offsets OF(batch + 1),
            int64_t* columns OF(room),
            float* values OF(room),
            int64_t column_count, int64_t tokens, int64_t batch, int64_t room, int threads)

// With null offsets and columns, the values are a dense matrix.
SEQREC_CALL(void, top_columns,
            const int64_t* offsets OF(batch + 1) OR_NULL,
            const int64_t* columns OF(entries) OR_NULL,
            const float* values OF(entries),
            int64_t* results OF(batch, k),
            int64_t entries, int64_t batch, int64_t k, int threads)

SEQREC_CALL(void, count_below,
            const int64_t* offsets OF(row_count + 1),
            const int64_t* values OF(entries),
            const int64_t* rows OF(batch, size),
            const int64_t* cuts OF(batch, cut_count),
            float* results OF(cut_count, batch, size),
            int64_t row_count, int64_t batch, int64_t size, int64_t cut_count, int threads)

SEQREC_CALL(void, gathered_dots,
            const float* vectors OF(tokens, width),
            const int64_t* bag_offsets OF(batch + 1),
            const float* table OF(row_count, width),
            const int64_t* rows OF(batch, size),
            float* results OF(tokens, size),
            int64_t tokens, int64_t batch, int64_t row_count, int64_t width, int64_t size,
            int threads)

// Null weights ask for the maximum.
SEQREC_CALL(void, reduce_bags,
            const float* vectors OF(tokens, width),
            const float* weights OF(tokens, channels) OR_NULL,
            const int64_t* bag_offsets OF(batch + 1),
            float* results OF(channels, batch, width),
            int64_t tokens, int64_t batch, int64_t width, int64_t channels, int threads)
