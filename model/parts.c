#include "model/parts.h"

// clang-format off
const PartInfo PARTS[PART_COUNT] = {
    /*                             name                   block             role         rows                 columns               flags */
    [PART_EMBEDDING]            = {"embedding",           BLOCK_ENTRY,      ROLE_MATRIX, AXIS_VOCABULARY,     AXIS_HIDDEN,          0},
    [PART_POSITIONS]            = {"positions",           BLOCK_ENTRY,      ROLE_LOOKUP, AXIS_POSITIONS,      AXIS_HIDDEN,          0},
    [PART_EMBEDDING_NORM]       = {"embedding_norm",      BLOCK_ENTRY,      ROLE_NORM,   AXIS_HIDDEN,         AXIS_NONE,            0},
    [PART_FINAL_NORM]           = {"final_norm",          BLOCK_EXIT,       ROLE_NORM,   AXIS_HIDDEN,         AXIS_NONE,            0},
    [PART_HEAD]                 = {"head",                BLOCK_EXIT,       ROLE_MATRIX, AXIS_VOCABULARY,     AXIS_HIDDEN,          0},
    [PART_FINAL_STREAMS]        = {"final_streams",       BLOCK_EXIT,       ROLE_ROUTER, AXIS_STREAMS,        AXIS_STREAM_CHANNELS, BARE},
    [PART_FINAL_STREAM_BIASES]  = {"final_stream_biases", BLOCK_EXIT,       ROLE_VECTOR, AXIS_STREAMS,        AXIS_NONE,            0},
    [PART_FINAL_STREAM_SCALE]   = {"final_stream_scale",  BLOCK_EXIT,       ROLE_VECTOR, AXIS_NONE,           AXIS_NONE,            0},

    [PART_ATTENTION_NORM]       = {"attention_norm",      BLOCK_LAYER,      ROLE_NORM,   AXIS_HIDDEN,         AXIS_NONE,            0},
    [PART_MIXED_NORM]           = {"mixed_norm",          BLOCK_LAYER,      ROLE_NORM,   AXIS_HIDDEN,         AXIS_NONE,            0},
    [PART_MLP_NORM]             = {"mlp_norm",            BLOCK_LAYER,      ROLE_NORM,   AXIS_HIDDEN,         AXIS_NONE,            0},
    [PART_FED_NORM]             = {"fed_norm",            BLOCK_LAYER,      ROLE_NORM,   AXIS_HIDDEN,         AXIS_NONE,            0},
    [PART_LAYER_SCALE]          = {"layer_scale",         BLOCK_LAYER,      ROLE_VECTOR, AXIS_NONE,           AXIS_NONE,            0},
    [PART_MIXER_STREAMS]        = {"mixer_streams",       BLOCK_LAYER,      ROLE_ROUTER, AXIS_STREAM_MIX,     AXIS_STREAM_CHANNELS, BARE},
    [PART_MIXER_STREAM_BIASES]  = {"mixer_stream_biases", BLOCK_LAYER,      ROLE_VECTOR, AXIS_STREAM_MIX,     AXIS_NONE,            0},
    [PART_MIXER_STREAM_SCALES]  = {"mixer_stream_scales", BLOCK_LAYER,      ROLE_VECTOR, AXIS_STREAM_SCALES,  AXIS_NONE,            0},
    [PART_MLP_STREAMS]          = {"mlp_streams",         BLOCK_LAYER,      ROLE_ROUTER, AXIS_STREAM_MIX,     AXIS_STREAM_CHANNELS, BARE},
    [PART_MLP_STREAM_BIASES]    = {"mlp_stream_biases",   BLOCK_LAYER,      ROLE_VECTOR, AXIS_STREAM_MIX,     AXIS_NONE,            0},
    [PART_MLP_STREAM_SCALES]    = {"mlp_stream_scales",   BLOCK_LAYER,      ROLE_VECTOR, AXIS_STREAM_SCALES,  AXIS_NONE,            0},

    [PART_QUERY]                = {"query",               BLOCK_ATTENTION,  ROLE_MATRIX, AXIS_QUERIES,        AXIS_HIDDEN,          0},
    [PART_KEY]                  = {"key",                 BLOCK_ATTENTION,  ROLE_MATRIX, AXIS_KEYS,           AXIS_HIDDEN,          STACKED},
    [PART_VALUE]                = {"value",               BLOCK_ATTENTION,  ROLE_MATRIX, AXIS_KEYS,           AXIS_HIDDEN,          STACKED},
    [PART_QUERY_NORM]           = {"query_norm",          BLOCK_ATTENTION,  ROLE_NORM,   AXIS_HEAD,           AXIS_NONE,            0},
    [PART_KEY_NORM]             = {"key_norm",            BLOCK_ATTENTION,  ROLE_NORM,   AXIS_HEAD,           AXIS_NONE,            0},
    [PART_WIDE_QUERY_NORM]      = {"wide_query_norm",     BLOCK_ATTENTION,  ROLE_NORM,   AXIS_QUERIES,        AXIS_NONE,            0},
    [PART_WIDE_KEY_NORM]        = {"wide_key_norm",       BLOCK_ATTENTION,  ROLE_NORM,   AXIS_KEYS,           AXIS_NONE,            0},
    [PART_SINKS]                = {"sinks",               BLOCK_ATTENTION,  ROLE_VECTOR, AXIS_HEADS,          AXIS_NONE,            0},
    [PART_ATTENTION_GATE]       = {"attention_gate",      BLOCK_ATTENTION,  ROLE_MATRIX, AXIS_QUERIES,        AXIS_HIDDEN,          0},
    [PART_OUTPUT]               = {"output",              BLOCK_ATTENTION,  ROLE_MATRIX, AXIS_HIDDEN,         AXIS_QUERIES,         0},

    [PART_RECURRENT_QUERY]      = {"recurrent_query",     BLOCK_RECURRENT,  ROLE_MATRIX, AXIS_RECURRENT_KEYS, AXIS_HIDDEN,          0},
    [PART_RECURRENT_KEY]        = {"recurrent_key",       BLOCK_RECURRENT,  ROLE_MATRIX, AXIS_RECURRENT_KEYS, AXIS_HIDDEN,          STACKED},
    [PART_RECURRENT_VALUE]      = {"recurrent_value",     BLOCK_RECURRENT,  ROLE_MATRIX, AXIS_QUERIES,        AXIS_HIDDEN,          STACKED},
    [PART_RECURRENT_GATE]       = {"recurrent_gate",      BLOCK_RECURRENT,  ROLE_MATRIX, AXIS_QUERIES,        AXIS_HIDDEN,          STACKED},
    [PART_RECURRENT_STRENGTH]   = {"recurrent_strength",  BLOCK_RECURRENT,  ROLE_MATRIX, AXIS_HEADS,          AXIS_HIDDEN,          STACKED | DELICATE},
    [PART_RECURRENT_STEP]       = {"recurrent_step",      BLOCK_RECURRENT,  ROLE_MATRIX, AXIS_HEADS,          AXIS_HIDDEN,          STACKED | DELICATE},
    [PART_QUERY_TAPS]           = {"query_taps",          BLOCK_RECURRENT,  ROLE_NARROW, AXIS_RECURRENT_KEYS, AXIS_TAPS,            0},
    [PART_KEY_TAPS]             = {"key_taps",            BLOCK_RECURRENT,  ROLE_NARROW, AXIS_RECURRENT_KEYS, AXIS_TAPS,            STACKED},
    [PART_VALUE_TAPS]           = {"value_taps",          BLOCK_RECURRENT,  ROLE_NARROW, AXIS_QUERIES,        AXIS_TAPS,            STACKED},
    [PART_LOG_RATES]            = {"log_rates",           BLOCK_RECURRENT,  ROLE_VECTOR, AXIS_HEADS,          AXIS_NONE,            0},
    [PART_STEP_BIASES]          = {"step_biases",         BLOCK_RECURRENT,  ROLE_VECTOR, AXIS_HEADS,          AXIS_NONE,            0},
    [PART_SKIPS]                = {"skips",               BLOCK_RECURRENT,  ROLE_VECTOR, AXIS_HEADS,          AXIS_NONE,            0},
    [PART_RECURRENT_HEAD_NORM]  = {"recurrent_head_norm", BLOCK_RECURRENT,  ROLE_VECTOR, AXIS_HEAD,           AXIS_NONE,            0},
    [PART_RECURRENT_GROUP_NORM] = {"recurrent_group_norm",BLOCK_RECURRENT,  ROLE_NORM,   AXIS_QUERIES,        AXIS_NONE,            0},
    [PART_RECURRENT_OUTPUT]     = {"recurrent_output",    BLOCK_RECURRENT,  ROLE_MATRIX, AXIS_HIDDEN,         AXIS_QUERIES,         0},

    [PART_QUERY_DOWN]           = {"query_down",          BLOCK_LATENT,     ROLE_MATRIX, AXIS_QUERY_INPUT,    AXIS_HIDDEN,          0},
    [PART_LATENT_DOWN]          = {"latent_down",         BLOCK_LATENT,     ROLE_MATRIX, AXIS_ENTRY,          AXIS_HIDDEN,          STACKED},
    [PART_QUERY_DOWN_NORM]      = {"query_down_norm",     BLOCK_LATENT,     ROLE_NORM,   AXIS_QUERY_INPUT,    AXIS_NONE,            0},
    [PART_LATENT_NORM]          = {"latent_norm",         BLOCK_LATENT,     ROLE_NORM,   AXIS_LATENT,         AXIS_NONE,            0},
    [PART_QUERY_UP]             = {"query_up",            BLOCK_LATENT,     ROLE_MATRIX, AXIS_QUERIES,        AXIS_QUERY_INPUT,     0},
    [PART_KEY_UP]               = {"key_up",              BLOCK_LATENT,     ROLE_MATRIX, AXIS_STILL_QUERIES,  AXIS_LATENT,          BY_BUNDLE | TRANSPOSED},
    [PART_VALUE_UP]             = {"value_up",            BLOCK_LATENT,     ROLE_MATRIX, AXIS_VALUES,         AXIS_BUNDLE_LATENTS,  BY_BUNDLE},
    [PART_LATENT_OUTPUT]        = {"latent_output",       BLOCK_LATENT,     ROLE_MATRIX, AXIS_HIDDEN,         AXIS_VALUES,          0},
    [PART_LATENT_SINKS]         = {"latent_sinks",        BLOCK_LATENT,     ROLE_VECTOR, AXIS_HEADS,          AXIS_NONE,            0},

    [PART_POOLED_VALUE]         = {"pooled_value",        BLOCK_COMPRESSOR, ROLE_MATRIX, AXIS_POOLED,         AXIS_HIDDEN,          0},
    [PART_POOLED_GATE]          = {"pooled_gate",         BLOCK_COMPRESSOR, ROLE_MATRIX, AXIS_POOLED,         AXIS_HIDDEN,          STACKED},
    [PART_POOLED_POSITIONS]     = {"pooled_positions",    BLOCK_COMPRESSOR, ROLE_LOOKUP, AXIS_GROUP,          AXIS_POOLED,          BARE},
    [PART_POOLED_NORM]          = {"pooled_norm",         BLOCK_COMPRESSOR, ROLE_NORM,   AXIS_LATENT,         AXIS_NONE,            0},

    [PART_INDEX_QUERY]          = {"index_query",         BLOCK_INDEXER,    ROLE_MATRIX, AXIS_INDEX_QUERIES,  AXIS_QUERY_INPUT,     0},
    [PART_INDEX_KEY]            = {"index_key",           BLOCK_INDEXER,    ROLE_MATRIX, AXIS_INDEX_KEY,      AXIS_HIDDEN,          0},
    [PART_INDEX_GATE]           = {"index_gate",          BLOCK_INDEXER,    ROLE_MATRIX, AXIS_INDEX_KEY,      AXIS_HIDDEN,          STACKED},
    [PART_INDEX_WEIGHTS]        = {"index_weights",       BLOCK_INDEXER,    ROLE_MATRIX, AXIS_INDEX_HEADS,    AXIS_HIDDEN,          STACKED | DELICATE},
    [PART_INDEX_POSITIONS]      = {"index_positions",     BLOCK_INDEXER,    ROLE_LOOKUP, AXIS_GROUP,          AXIS_INDEX_KEY,       BARE},
    [PART_INDEX_NORM]           = {"index_norm",          BLOCK_INDEXER,    ROLE_NORM,   AXIS_INDEX_HEAD,     AXIS_NONE,            0},

    [PART_GATE]                 = {"gate",                BLOCK_MLP,        ROLE_MATRIX, AXIS_MLP,            AXIS_HIDDEN,          0},
    [PART_UP]                   = {"up",                  BLOCK_MLP,        ROLE_MATRIX, AXIS_MLP,            AXIS_HIDDEN,          STACKED},
    [PART_DOWN]                 = {"down",                BLOCK_MLP,        ROLE_MATRIX, AXIS_HIDDEN,         AXIS_MLP,             0},
    [PART_MLP_WEIGHT]           = {"mlp_weight",          BLOCK_MLP,        ROLE_MATRIX, AXIS_NONE,           AXIS_HIDDEN,          DELICATE},
    [PART_MLP_OUTPUT_NORM]      = {"mlp_output_norm",     BLOCK_MLP,        ROLE_NORM,   AXIS_HIDDEN,         AXIS_NONE,            0},

    [PART_ROUTER_NORM]          = {"router_norm",         BLOCK_EXPERTS,    ROLE_VECTOR, AXIS_HIDDEN,         AXIS_NONE,            0},
    [PART_ROUTER]               = {"router",              BLOCK_EXPERTS,    ROLE_ROUTER, AXIS_EXPERTS,        AXIS_HIDDEN,          0},
    [PART_ROUTER_CORRECTION]    = {"router_correction",   BLOCK_EXPERTS,    ROLE_VECTOR, AXIS_EXPERTS,        AXIS_NONE,            0},
    [PART_ROUTER_SCALES]        = {"router_scales",       BLOCK_EXPERTS,    ROLE_VECTOR, AXIS_EXPERTS,        AXIS_NONE,            0},
    [PART_ROUTER_TABLE]         = {"router_table",        BLOCK_EXPERTS,    ROLE_NARROW, AXIS_TOKENS,         AXIS_CHOSEN,          BARE},
    [PART_EXPERTS_NORM]         = {"experts_norm",        BLOCK_EXPERTS,    ROLE_NORM,   AXIS_HIDDEN,         AXIS_NONE,            0},
    [PART_EXPERTS_INPUT]        = {"experts_input",       BLOCK_EXPERTS,    ROLE_MATRIX, AXIS_EXPERT_INPUT,   AXIS_HIDDEN,          0},
    [PART_EXPERT_GATE]          = {"expert_gate",         BLOCK_EXPERTS,    ROLE_MATRIX, AXIS_EXPERT_MLP,     AXIS_EXPERT_INPUT,    0},
    [PART_EXPERT_UP]            = {"expert_up",           BLOCK_EXPERTS,    ROLE_MATRIX, AXIS_EXPERT_MLP,     AXIS_EXPERT_INPUT,    STACKED},
    [PART_EXPERT_DOWN]          = {"expert_down",         BLOCK_EXPERTS,    ROLE_MATRIX, AXIS_EXPERT_INPUT,   AXIS_EXPERT_MLP,      0},
    [PART_EXPERTS_OUTPUT]       = {"experts_output",      BLOCK_EXPERTS,    ROLE_MATRIX, AXIS_HIDDEN,         AXIS_EXPERT_LATENT,   0},
    [PART_EXPERTS_OUTPUT_NORM]  = {"experts_output_norm", BLOCK_EXPERTS,    ROLE_NORM,   AXIS_HIDDEN,         AXIS_NONE,            0},
};
// clang-format on

Range part_stack(Part part) {
    int first = (int)part, end = first + 1;
    while (part_is((Part)first, STACKED))
        first--;
    while (end < PART_COUNT && part_is((Part)end, STACKED))
        end++;
    return (Range){first, end - first};
}
