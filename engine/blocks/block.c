#include "engine/blocks/block.h"

const BlockType *block_type(BlockKind kind) {
    static const BlockType *const TYPES[] = {[BLOCK_ATTENTION] = &ATTENTION_BLOCK, [BLOCK_MLP] = &MLP_BLOCK};
    return TYPES[kind];
}

void block_contribute(Pass *pass, const LayerBlock *block) {
    pass_multiply(pass, block->weights, block->type->last_matrix,
                  (MatmulOp){.input = block->buffers[BLOCK_BUFFERS - 1],
                             .output = pass->partial,
                             .accumulate = block->accumulates,
                             .total_units = block->total_units});
}
