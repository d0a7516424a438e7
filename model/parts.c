#include "model/parts.h"

// clang-format off
const PartInfo PARTS[PART_COUNT] = {
    /*                        name              place          role         rows             columns       stacked */
    [PART_EMBEDDING]      = {"embedding",      BEFORE_LAYERS, ROLE_MATRIX, AXIS_VOCABULARY, AXIS_HIDDEN,  false},
    [PART_POSITIONS]      = {"positions",      BEFORE_LAYERS, ROLE_LOOKUP, AXIS_POSITIONS,  AXIS_HIDDEN,  false},
    [PART_EMBEDDING_NORM] = {"embedding_norm", BEFORE_LAYERS, ROLE_NORM,   AXIS_HIDDEN,     AXIS_NONE,    false},
    [PART_FINAL_NORM]     = {"final_norm",     AFTER_LAYERS,  ROLE_NORM,   AXIS_HIDDEN,     AXIS_NONE,    false},
    [PART_HEAD]           = {"head",           AFTER_LAYERS,  ROLE_MATRIX, AXIS_VOCABULARY, AXIS_HIDDEN,  false},

    [PART_ATTENTION_NORM] = {"attention_norm", IN_LAYER,      ROLE_NORM,   AXIS_HIDDEN,     AXIS_NONE,    false},
    [PART_QUERY]          = {"query",          IN_LAYER,      ROLE_MATRIX, AXIS_QUERIES,    AXIS_HIDDEN,  false},
    [PART_KEY]            = {"key",            IN_LAYER,      ROLE_MATRIX, AXIS_KEYS,       AXIS_HIDDEN,  true},
    [PART_VALUE]          = {"value",          IN_LAYER,      ROLE_MATRIX, AXIS_KEYS,       AXIS_HIDDEN,  true},
    [PART_QUERY_NORM]     = {"query_norm",     IN_LAYER,      ROLE_NORM,   AXIS_HEAD,       AXIS_NONE,    false},
    [PART_KEY_NORM]       = {"key_norm",       IN_LAYER,      ROLE_NORM,   AXIS_HEAD,       AXIS_NONE,    false},
    [PART_OUTPUT]         = {"output",         IN_LAYER,      ROLE_MATRIX, AXIS_HIDDEN,     AXIS_QUERIES, false},

    [PART_MLP_NORM]       = {"mlp_norm",       IN_LAYER,      ROLE_NORM,   AXIS_HIDDEN,     AXIS_NONE,    false},
    [PART_GATE]           = {"gate",           IN_LAYER,      ROLE_MATRIX, AXIS_MLP,        AXIS_HIDDEN,  false},
    [PART_UP]             = {"up",             IN_LAYER,      ROLE_MATRIX, AXIS_MLP,        AXIS_HIDDEN,  true},
    [PART_DOWN]           = {"down",           IN_LAYER,      ROLE_MATRIX, AXIS_HIDDEN,     AXIS_MLP,     false},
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
