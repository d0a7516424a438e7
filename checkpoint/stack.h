/* A rank holds a layer's Q, K and V as one matrix, and its gate and up as another. This finds the one form
 * that holds all the pieces of such a stack exactly. Any other part is a stack by itself. */
#pragma once

#include "checkpoint/piece.h"
#include "model/model.h"

/* Starts as {0}. */
typedef struct {
    Storage storage; /* fp32 if no quantized form holds them all */
    bool has_map;
    uint64_t map_hash; /* of the matrix in hand */
} Stack;

/* Whether pieces in this form can be held with those of another. Those in fp8 or with fine scales cannot. */
bool stack_mixes(const Storage *storage);

/* Call before each matrix's pieces. Experts share a form, but each may scatter its groups in its own way. */
void stack_begin_matrix(Stack *stack);

void stack_add(Stack *stack, const Piece *piece);
