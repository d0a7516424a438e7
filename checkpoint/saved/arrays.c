#include "checkpoint/saved/arrays.h"

static void *pack_nibbles(const MatrixShape *shape, const WeightBlock *block) {
    int columns = shape->columns;
    const int8_t *codes = block->values;
    uint8_t *out = (uint8_t *)block->scratch;
    for (int row = 0; row < block->rows.count; row++, codes += columns) {
        for (int column = 0; column + 1 < columns; column += 2)
            *out++ = (uint8_t)((codes[column] & 15) | (codes[column + 1] & 15) << 4);
        if (columns % 2)
            *out++ = (uint8_t)(codes[columns - 1] & 15);
    }
    return block->scratch;
}

/* The same for codes of any width, from the lowest bits up. Eight of them fill whole bytes. */
static void *pack_codes(const MatrixShape *shape, const WeightBlock *block) {
    int bits = dtype_bits(shape->dtype);
    const uint8_t *codes = block->values;
    uint8_t *out = (uint8_t *)block->scratch;
    for (int row = 0; row < block->rows.count; row++) {
        for (int left = shape->columns; left > 0; left -= 8) {
            int count = MIN(left, 8);
            uint64_t packed = 0;
            for (int i = 0; i < count; i++)
                packed |= (uint64_t)(*codes++ & ((1 << bits) - 1)) << i * bits;
            for (int byte = 0; byte < CEIL_DIV(count * bits, 8); byte++)
                *out++ = (uint8_t)(packed >> 8 * byte);
        }
    }
    return block->scratch;
}

static void *pack_fine_scales(const MatrixShape *shape, const WeightBlock *block) {
    size_t count = (size_t)block->rows.count * (size_t)matrix_fine_groups(shape),
           size = fine_size(shape->fine.type);
    char *out = (char *)block->scratch;
    for (size_t i = 0; i < count; i++, out += size * (size_t)fine_copies(shape->fine)) {
        fine_store(shape->fine.type, block->fine[i].fine, out);
        if (shape->fine.minimums)
            fine_store(shape->fine.type, block->fine[i].fine_minimum, out + size);
    }
    return block->scratch;
}

static char *put_coarse(FineType type, float scale, char *out) {
    fine_store_scale(type, scale, out);
    return out + fine_scale_size(type);
}

static void *pack_coarse_scales(const MatrixShape *shape, const WeightBlock *block) {
    char *out = (char *)block->scratch;
    const FineScale *scales = block->fine;
    for (int row = 0; row < block->rows.count; row++, scales += matrix_fine_groups(shape)) {
        for (int column = 0; column < shape->columns;
             column += COARSE_COLUMNS - (shape->first_column + column) % COARSE_COLUMNS) {
            const FineScale *scale = scales + matrix_fine_group(shape, column);
            out = put_coarse(shape->fine.type, scale->scale, out);
            if (shape->fine.minimums)
                out = put_coarse(shape->fine.type, scale->minimum_scale, out);
        }
    }
    return block->scratch;
}

void *saved_array_rows(const MatrixShape *shape, const WeightBlock *block, ArrayKind kind) {
    int bits = dtype_bits(shape->dtype);
    switch (kind) {
    case ARRAY_CODES:
        return bits == 8 ? block->values : (bits == 4 ? pack_nibbles : pack_codes)(shape, block);
    case ARRAY_SCALES: return shape->fine.type ? pack_coarse_scales(shape, block) : block->scales;
    case ARRAY_ZEROS: return block->zeros;
    case ARRAY_GROUPS: return block->column_groups;
    case ARRAY_FINE: return pack_fine_scales(shape, block);
    default: return block->values;
    }
}
