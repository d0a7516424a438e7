/* What the kernels that multiply by matrices share. */
#pragma once

#include "kernels/cuda/device/fine_formats.cuh"
#include "kernels/cuda/product_kernels.h"

enum { TILE_TOKENS = 8 };

/* Adds a slab's products, for PANELS adjacent panels and `tiles` tiles of 8 tokens. `input(tile, vector)`
 * gives 8 columns of the lane's token. */
template <typename Format, int PANELS, int TILES, typename Input>
DEVICE void multiply_slab(const PackedMatrix &matrix, int row, int column,
                          const typename Format::Slab (&slabs)[PANELS], Input input, int tiles,
                          float (&sums)[PANELS][TILES][4]) {
    UNROLLED(v, Format::VECTORS) {
        RowPair weights[PANELS];
        UNROLLED(p, PANELS) {
            weights[p] = Format::weights(matrix, row + p * PANEL_ROWS, column, slabs[p], v);
        }
        UNROLLED(tile, TILES) {
            if (tile >= tiles)
                break;
            uint4 x = input(tile, v);
            UNROLLED(p, PANELS) {
                uint4 a = weights[p].upper, b = weights[p].lower;
                mma<Format::PRODUCT>(sums[p][tile], make_uint4(a.x, b.x, a.y, b.y), x.x, x.y);
                mma<Format::PRODUCT>(sums[p][tile], make_uint4(a.z, b.z, a.w, b.w), x.z, x.w);
            }
        }
    }
}
