/* How a panel holds a matrix with fine scales. A segment is
 *     [16 scales][16 minimum scales]      each only if the form has them, and as narrow as it allows
 * and then, for each run of 32 columns,
 *     [fine group][fine, fine minimum][16 rows]
 *     [word][16 rows]                     as many words as a code has bits
 * A word has four bytes for each row, and byte c serves column c of some of the run's eight quads. Codes
 * count from 0, and are cut into a low plane of 8, 4 or 2 bits and a high plane of the rest. In a plane of w
 * bits, quad q is at bit q × w, counted through the plane's words. So two shifts and masks give a quad. */
#pragma once

#include "kernels/cpu/kernels.h"

_Static_assert((int)FINE_RUN_COLUMNS == (int)GROUP_COLUMNS, "a run meets one group of activations");

enum { RUN_QUADS = FINE_RUN_COLUMNS / QUAD };

static inline int fine_low_bits(int bits) {
    return bits == 8 ? 8 : bits >= 4 ? 4 : 2;
}

/* Of one of a segment's two vectors of scales, and of one of a fine group's. */
static inline size_t coarse_vector_bytes(FineType type) {
    return LANES * fine_scale_size(type);
}

static inline size_t fine_vector_bytes(FineType type) {
    return LANES * fine_size(type);
}

/* What comes before a run's words. */
static inline size_t run_scale_bytes(Dtype dtype, FineForm form) {
    return LANES * fine_run_scale_size(dtype, form);
}

static inline size_t run_bytes(Dtype dtype, FineForm form) {
    return LANES * fine_run_size(dtype, form);
}

/* As matrix_pack, for a block whose rows are all in `panel`. */
void fine_pack(const Matrix *matrix, const WeightBlock *block, char *panel);

/* As matrix_unpack_row, for one of a panel's rows. */
void fine_unpack_row(const Matrix *matrix, const char *panel, int lane, double *out);
