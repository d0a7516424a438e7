/* Chooses the kernel for a product's count of tokens. The kernels of each type of product are compiled apart,
 * for they are many. */
#pragma once

#include "kernels/cuda/device/product_narrow.cuh"
#include "kernels/cuda/device/product_tiled.cuh"

/* Larger blocks decode each weight for more tokens, which is worth an eighth more of padding. */
static inline bool prefers_most_tokens(int rows) {
    return 7 * ROUND_UP(rows, MOST_BLOCK_TOKENS) <= 8 * ROUND_UP(rows, USUAL_BLOCK_TOKENS);
}

struct LaunchProduct {
    const Queue *queue;
    const Product &op;

    template <typename Format> cudaError_t with() const {
        int tiles = CEIL_DIV(op.rows, TILE_TOKENS);
        if (op.rows <= NARROW_TOKENS<Format>)
            return launch_narrow<Format>(queue, op);
        if constexpr (Format::COMMON) {
            if (tiles <= 2)
                return launch_tiled<Format, 2>(queue, op);
            if (tiles <= 4)
                return launch_tiled<Format, 4>(queue, op);
            if (prefers_most_tokens(op.rows))
                return launch_tiled<Format, MOST_BLOCK_TOKENS / TILE_TOKENS>(queue, op);
        }
        return launch_tiled<Format, USUAL_BLOCK_TOKENS / TILE_TOKENS>(queue, op);
    }
};
