#include "engine/blocks/block.h"

const BlockType *block_type(BlockKind kind) {
    static const BlockType *const TYPES[] = {[BLOCK_ATTENTION] = &ATTENTION_BLOCK,
                                             [BLOCK_RECURRENT] = &RECURRENT_BLOCK,
                                             [BLOCK_LATENT] = &LATENT_BLOCK,
                                             [BLOCK_COMPRESSED] = &COMPRESSED_BLOCK,
                                             [BLOCK_MLP] = &MLP_BLOCK,
                                             [BLOCK_EXPERTS] = &EXPERTS_BLOCK};
    return TYPES[kind];
}

const Buffer *block_last_bias(const LayerBlock *block) {
    return block->weights->of[block->type->last_matrix].bias;
}

const Weight *block_output_norm(const LayerBlock *block) {
    Part part = block->type->output_norm;
    return part != NO_PART && block->weights->of[part].values ? &block->weights->of[part] : NULL;
}

void block_contribute(Pass *pass, const LayerBlock *block, const Buffer *input) {
    pass_multiply(pass, block->weights, block->type->last_matrix,
                  (MatmulOp){.input = input,
                             .output = pass->partial,
                             .accumulate = block->accumulates,
                             .total_units = block->total_units});
}
