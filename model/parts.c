#include "model/parts.h"

// clang-format off
const PartInfo PARTS[PART_COUNT] = {
    /*                        name              block            role         rows             columns       stacked */
    [PART_EMBEDDING]      = {"embedding",      BLOCK_ENTRY,     ROLE_MATRIX, AXIS_VOCABULARY, AXIS_HIDDEN,  false},
    [PART_POSITIONS]      = {"positions",      BLOCK_ENTRY,     ROLE_LOOKUP, AXIS_POSITIONS,  AXIS_HIDDEN,  false},
    [PART_EMBEDDING_NORM] = {"embedding_norm", BLOCK_ENTRY,     ROLE_NORM,   AXIS_HIDDEN,     AXIS_NONE,    false},
    [PART_FINAL_NORM]     = {"final_norm",     BLOCK_EXIT,      ROLE_NORM,   AXIS_HIDDEN,     AXIS_NONE,    false},
    [PART_HEAD]           = {"head",           BLOCK_EXIT,      ROLE_MATRIX, AXIS_VOCABULARY, AXIS_HIDDEN,  false},

    [PART_ATTENTION_NORM] = {"attention_norm", BLOCK_ATTENTION, ROLE_NORM,   AXIS_HIDDEN,     AXIS_NONE,    false},
    [PART_QUERY]          = {"query",          BLOCK_ATTENTION, ROLE_MATRIX, AXIS_QUERIES,    AXIS_HIDDEN,  false},
    [PART_KEY]            = {"key",            BLOCK_ATTENTION, ROLE_MATRIX, AXIS_KEYS,       AXIS_HIDDEN,  true},
    [PART_VALUE]          = {"value",          BLOCK_ATTENTION, ROLE_MATRIX, AXIS_KEYS,       AXIS_HIDDEN,  true},
    [PART_QUERY_NORM]     = {"query_norm",     BLOCK_ATTENTION, ROLE_NORM,   AXIS_HEAD,       AXIS_NONE,    false},
    [PART_KEY_NORM]       = {"key_norm",       BLOCK_ATTENTION, ROLE_NORM,   AXIS_HEAD,       AXIS_NONE,    false},
    [PART_OUTPUT]         = {"output",         BLOCK_ATTENTION, ROLE_MATRIX, AXIS_HIDDEN,     AXIS_QUERIES, false},

    [PART_MLP_NORM]       = {"mlp_norm",       BLOCK_MLP,       ROLE_NORM,   AXIS_HIDDEN,     AXIS_NONE,    false},
    [PART_GATE]           = {"gate",           BLOCK_MLP,       ROLE_MATRIX, AXIS_MLP,        AXIS_HIDDEN,  false},
    [PART_UP]             = {"up",             BLOCK_MLP,       ROLE_MATRIX, AXIS_MLP,        AXIS_HIDDEN,  true},
    [PART_DOWN]           = {"down",           BLOCK_MLP,       ROLE_MATRIX, AXIS_HIDDEN,     AXIS_MLP,     false},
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
