#include "model/parts.h"

// clang-format off
const PartInfo PARTS[PART_COUNT] = {
    /*                            name                   block            role         rows             columns          stacked */
    [PART_EMBEDDING]           = {"embedding",           BLOCK_ENTRY,     ROLE_MATRIX, AXIS_VOCABULARY, AXIS_HIDDEN,     false},
    [PART_POSITIONS]           = {"positions",           BLOCK_ENTRY,     ROLE_LOOKUP, AXIS_POSITIONS,  AXIS_HIDDEN,     false},
    [PART_EMBEDDING_NORM]      = {"embedding_norm",      BLOCK_ENTRY,     ROLE_NORM,   AXIS_HIDDEN,     AXIS_NONE,       false},
    [PART_FINAL_NORM]          = {"final_norm",          BLOCK_EXIT,      ROLE_NORM,   AXIS_HIDDEN,     AXIS_NONE,       false},
    [PART_HEAD]                = {"head",                BLOCK_EXIT,      ROLE_MATRIX, AXIS_VOCABULARY, AXIS_HIDDEN,     false},

    [PART_ATTENTION_NORM]      = {"attention_norm",      BLOCK_LAYER,     ROLE_NORM,   AXIS_HIDDEN,     AXIS_NONE,       false},
    [PART_MIXED_NORM]          = {"mixed_norm",          BLOCK_LAYER,     ROLE_NORM,   AXIS_HIDDEN,     AXIS_NONE,       false},
    [PART_MLP_NORM]            = {"mlp_norm",            BLOCK_LAYER,     ROLE_NORM,   AXIS_HIDDEN,     AXIS_NONE,       false},
    [PART_FED_NORM]            = {"fed_norm",            BLOCK_LAYER,     ROLE_NORM,   AXIS_HIDDEN,     AXIS_NONE,       false},
    [PART_LAYER_SCALE]         = {"layer_scale",         BLOCK_LAYER,     ROLE_VECTOR, AXIS_NONE,       AXIS_NONE,       false},

    [PART_QUERY]               = {"query",               BLOCK_ATTENTION, ROLE_MATRIX, AXIS_QUERIES,    AXIS_HIDDEN,     false},
    [PART_KEY]                 = {"key",                 BLOCK_ATTENTION, ROLE_MATRIX, AXIS_KEYS,       AXIS_HIDDEN,     true},
    [PART_VALUE]               = {"value",               BLOCK_ATTENTION, ROLE_MATRIX, AXIS_KEYS,       AXIS_HIDDEN,     true},
    [PART_QUERY_NORM]          = {"query_norm",          BLOCK_ATTENTION, ROLE_NORM,   AXIS_HEAD,       AXIS_NONE,       false},
    [PART_KEY_NORM]            = {"key_norm",            BLOCK_ATTENTION, ROLE_NORM,   AXIS_HEAD,       AXIS_NONE,       false},
    [PART_WIDE_QUERY_NORM]     = {"wide_query_norm",     BLOCK_ATTENTION, ROLE_NORM,   AXIS_QUERIES,    AXIS_NONE,       false},
    [PART_WIDE_KEY_NORM]       = {"wide_key_norm",       BLOCK_ATTENTION, ROLE_NORM,   AXIS_KEYS,       AXIS_NONE,       false},
    [PART_SINKS]               = {"sinks",               BLOCK_ATTENTION, ROLE_VECTOR, AXIS_HEADS,      AXIS_NONE,       false},
    [PART_OUTPUT]              = {"output",              BLOCK_ATTENTION, ROLE_MATRIX, AXIS_HIDDEN,     AXIS_QUERIES,    false},

    [PART_GATE]                = {"gate",                BLOCK_MLP,       ROLE_MATRIX, AXIS_MLP,        AXIS_HIDDEN,     false},
    [PART_UP]                  = {"up",                  BLOCK_MLP,       ROLE_MATRIX, AXIS_MLP,        AXIS_HIDDEN,     true},
    [PART_DOWN]                = {"down",                BLOCK_MLP,       ROLE_MATRIX, AXIS_HIDDEN,     AXIS_MLP,        false},
    [PART_MLP_OUTPUT_NORM]     = {"mlp_output_norm",     BLOCK_MLP,       ROLE_NORM,   AXIS_HIDDEN,     AXIS_NONE,       false},

    [PART_ROUTER_NORM]         = {"router_norm",         BLOCK_EXPERTS,   ROLE_VECTOR, AXIS_HIDDEN,     AXIS_NONE,       false},
    [PART_ROUTER]              = {"router",              BLOCK_EXPERTS,   ROLE_ROUTER, AXIS_EXPERTS,    AXIS_HIDDEN,     false},
    [PART_ROUTER_CORRECTION]   = {"router_correction",   BLOCK_EXPERTS,   ROLE_VECTOR, AXIS_EXPERTS,    AXIS_NONE,       false},
    [PART_ROUTER_SCALES]       = {"router_scales",       BLOCK_EXPERTS,   ROLE_VECTOR, AXIS_EXPERTS,    AXIS_NONE,       false},
    [PART_EXPERTS_NORM]        = {"experts_norm",        BLOCK_EXPERTS,   ROLE_NORM,   AXIS_HIDDEN,     AXIS_NONE,       false},
    [PART_EXPERT_GATE]         = {"expert_gate",         BLOCK_EXPERTS,   ROLE_MATRIX, AXIS_EXPERT_MLP, AXIS_HIDDEN,     false},
    [PART_EXPERT_UP]           = {"expert_up",           BLOCK_EXPERTS,   ROLE_MATRIX, AXIS_EXPERT_MLP, AXIS_HIDDEN,     true},
    [PART_EXPERT_DOWN]         = {"expert_down",         BLOCK_EXPERTS,   ROLE_MATRIX, AXIS_HIDDEN,     AXIS_EXPERT_MLP, false},
    [PART_EXPERTS_OUTPUT_NORM] = {"experts_output_norm", BLOCK_EXPERTS,   ROLE_NORM,   AXIS_HIDDEN,     AXIS_NONE,       false},
};
// clang-format on

Range part_stack(Part part) {
    int first = (int)part, end = first + 1;
    while (PARTS[first].stacked)
        first--;
    while (end < PART_COUNT && PARTS[end].stacked)
        end++;
    return (Range){first, end - first};
}
