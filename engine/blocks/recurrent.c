/* A mixer that keeps a state of a fixed size in place of a cache: the gated delta rule, or Mamba-2. A rank
 * computes whole key heads with all their value heads, and each value head is a unit of the sum. */
#include "engine/blocks/block.h"

/* The projections stay in fp32 on GPUs too, for the state would carry their rounding from token to token. */
enum { PROJECTED, WORK, OUTPUT };

static BlockNeeds needs(const Model *model, const Layer *layer, LayerShare share) {
    (void)model;
    int heads = share.heads.count, values = heads * layer->head_size;
    int convolved = 2 * share.kv_heads.count * layer->key_size + values;
    int scalars = layer->rule == RULE_DELTA ? 2 * heads : heads;
    return (BlockNeeds){.buffers = {[PROJECTED] = {BUFFER_FLOAT, convolved + values + scalars},
                                    [WORK] = {BUFFER_FLOAT, convolved},
                                    [OUTPUT] = {BUFFER_ACTIVATION, values}},
                        .buffer_count = 3,
                        .widest_input = values,
                        .is_recurrent = true,
                        .recent_floats = (layer->taps - 1) * convolved,
                        .state_floats = heads * recurrent_head_floats(layer->key_size, layer->head_size),
                        .units = layer->heads};
}

static void run(Pass *pass, const LayerBlock *block) {
    const Layer *layer = block->layer;
    const Weight *weights = block->weights->of;
    Buffer *projected = block->buffers[PROJECTED], *output = block->buffers[OUTPUT];
    Part norm = layer->rule == RULE_DELTA ? PART_RECURRENT_HEAD_NORM : PART_RECURRENT_GROUP_NORM;

    pass_multiply(pass, block->weights, PART_RECURRENT_QUERY,
                  (MatmulOp){.input = pass->normed, .output = projected});
    PASS_RUN(pass, recur, RecurOp, .rule = layer->rule, .key_heads = block->share.kv_heads.count,
             .value_heads = block->share.heads.count, .key_size = layer->key_size,
             .value_size = layer->head_size, .projected = projected, .taps = weights[PART_QUERY_TAPS].values,
             .tap_biases = weights[PART_QUERY_TAPS].bias, .log_rates = weights[PART_LOG_RATES].values,
             .step_biases = weights[PART_STEP_BIASES].values, .skips = weights[PART_SKIPS].values,
             .norm = weights[norm].values, .epsilon = pass->model->norm_epsilon, .recent = block->recent,
             .states = block->states, .work = block->buffers[WORK], .output = output);
    if (block->is_last_mixer)
        pass_keep_outputs(pass, output);
    block_contribute(pass, block, output);
}

const BlockType RECURRENT_BLOCK = {
    .last_matrix = PART_RECURRENT_OUTPUT, .output_norm = NO_PART, .needs = needs, .run = run};
