/* This instruction set's kernels. CpuKernels says what they do. */
#pragma once

#include "kernels/cpu/isa/lanes.h"

/* One row's activations for up to 32 columns. */
typedef struct {
    float scale;
    union {
        struct {
            int32_t offset; /* the multiple of the codes' sum that undoes the weights' bias */
            float total;    /* minus the sum of the segment's activations up to here, for the zero points */
        };
        /* For weights with fine scales, one of these for each fine group: */
        int32_t fine_offsets[2]; /* as `offset` */
        float fine_totals[2];    /* if they have minimums: minus the sum of its activations */
    };
    int8_t codes[GROUP_COLUMNS];
} Group;

/* A matmul's rows are shared evenly among as few tiles as hold them, since a last tile of one or two rows
 * would wait for its weights, even from cache. This gives the rows of one. */
INLINE Range tile_share(int rows, int most_a_tile, int tile) {
    int tiles = CEIL_DIV(rows, most_a_tile), least = rows / tiles, larger = rows % tiles;
    return (Range){tile * least + MIN(tile, larger), least + (tile < larger)};
}

/* The groups of one tile's rows lie together, as [group][row]. */
INLINE Group *tile_groups(const MatmulJob *job, int first_row) {
    return (Group *)job->groups + (size_t)first_row * (size_t)job->op->matrix->group_count;
}

/* With fine scales, the byte that a weight gives to a dot product is its level × a factor + a bias. E2M1's
 * levels are whole once they are doubled. */
INLINE float fine_level_factor(Dtype dtype) {
    return dtype == DTYPE_MXFP4 || dtype == DTYPE_NVFP4 ? 2 : 1;
}

INLINE bool fine_fills_bytes(Dtype dtype) {
    return dtype == DTYPE_INT8 || dtype == DTYPE_IQ4;
}

INLINE int fine_operand_bias(Dtype dtype, FineForm form) {
    enum { LARGEST_DOUBLED_E2M1 = 12 };
    return fine_fills_bytes(dtype)   ? QUADS_BIAS
           : dtype_has_levels(dtype) ? LARGEST_DOUBLED_E2M1
                                     : fine_code_bias(dtype, form);
}

/* Writes a segment of one panel in fp32. */
typedef void WidenSegment(const Matrix *matrix, const Segment *segment, const char *panel, float *out);
bool KERNEL(can_widen)(const Matrix *matrix);
void KERNEL(matmul_widened)(const MatmulJob *job, Range task, WidenSegment *widen);

void KERNEL(quantize)(const MatmulJob *job, int tile);
void KERNEL(gather)(const void *quantized, int groups_a_row, const int32_t *rows, int count, void *out);
void KERNEL(matmul_dequantize)(const MatmulJob *job, Range task);
void KERNEL(matmul_integer)(const MatmulJob *job, Range task);
void KERNEL(matmul_fine)(const MatmulJob *job, Range task);
void KERNEL(matmul_fp8)(const MatmulJob *job, Range task);
void KERNEL(matmul_float)(const MatmulJob *job, Range task);
void KERNEL(store)(const StoreOp *op, const RowRun *run);
void KERNEL(attend)(const AttendOp *op, const RowRun *run, int kv_head, int part, int parts, float *scores);
void KERNEL(convolve)(const RecurOp *op, const RecurrentRun *run, Range channels);
void KERNEL(scan)(const RecurOp *op, const RecurrentRun *run, int value_head);
void KERNEL(gate_and_norm)(const RecurOp *op, int row);
void KERNEL(place)(const PlaceOp *op, int row, const RowRun *at);
void KERNEL(compress)(const CompressOp *op, int row, const RowRun *at);
void KERNEL(score_keys)(const ChooseOp *op, int row, const RowRun *at, Range keys, float *scratch,
                        float *scores);
void KERNEL(attend_entries)(const AttendEntriesOp *op, const RowRun *run, Range queries, float *scratch);
void KERNEL(merge)(const MergeOp *op, int row);
void KERNEL(spread)(const SpreadOp *op, int row);
void KERNEL(gate)(const GateOp *op, int row);
void KERNEL(add)(const AddOp *op, int row, int position);
void KERNEL(scale)(const ScaleOp *op, int row);
void KERNEL(norm)(const NormOp *op, int row);
void KERNEL(square_heads)(const WideNormOp *op, int row);
void KERNEL(norm_heads)(const WideNormOp *op, int row);
void KERNEL(activate)(const ActivateOp *op, int row);
float KERNEL(maximum)(const float *values, int count);
WeightSum KERNEL(weigh)(const float *values, int count, float shift, float scale, float *out);
double KERNEL(exponentials)(const float *values, int count, float shift, float scale, float *out);
void KERNEL(sigmoids)(const float *values, int count, float scale, float *out);
void KERNEL(softpluses)(const float *values, int count, float scale, float *out);
float KERNEL(sum_below)(const float *values, int count, float limit);

/* out = in / its root mean square × weight. `weight` may be NULL, and `out` may be `in`. */
void KERNEL(rms_norm)(const float *in, const float *weight, int count, float epsilon, float *out);

/* The same for either kind of norm. The bias may be NULL too. */
void KERNEL(normalize)(NormKind kind, const float *in, const Buffer *weight, const Buffer *bias, int count,
                       float epsilon, float *out);

/* `angles` is a row of an AnglesOp's. `direction` is 1, or -1 to undo a rotation. */
void KERNEL(rotate)(float *head, const float *angles, int pairs, RotaryPairing pairing, float direction);
