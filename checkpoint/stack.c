#include "checkpoint/stack.h"

#include "checkpoint/encodings/quantized.h"

static Storage storage_of(const Piece *piece) {
    if (piece->divisors || piece->id_count || piece->codes.only_as_floats)
        return (Storage){.dtype = DTYPE_FP32};
    return piece->codes.dtype ? quantized_storage(&piece->codes) : (Storage){.dtype = piece->stored->dtype};
}

bool stack_mixes(const Storage *storage) {
    return storage->dtype != DTYPE_FP8 && !storage->fine.type;
}

static bool can_share(const Storage *a, const Storage *b) {
    if (!stack_mixes(a) || !stack_mixes(b))
        return a->dtype == b->dtype && a->fine.type == b->fine.type && a->fine.minimums == b->fine.minimums;
    for (int i = 0; i < LEVELS; i++)
        if (a->levels[i] != b->levels[i])
            return false;
    return dtype_is_quantized(a->dtype) && dtype_is_quantized(b->dtype) &&
           dtype_has_levels(a->dtype) == dtype_has_levels(b->dtype) &&
           a->scattered_groups == b->scattered_groups;
}

void stack_begin_matrix(Stack *stack) {
    stack->has_map = false;
}

void stack_add(Stack *stack, const Piece *piece) {
    Storage *all = &stack->storage, own = storage_of(piece);
    if (!stack->has_map)
        stack->map_hash = piece->codes.map_hash;
    stack->has_map = true;
    if (all->dtype == DTYPE_AUTO) {
        *all = own;
    } else if (can_share(all, &own) && stack->map_hash == piece->codes.map_hash) {
        all->dtype = own.dtype == DTYPE_INT8 ? DTYPE_INT8 : all->dtype; /* whose codes include int4's */
        all->scale_columns = (int)greatest_divisor(all->scale_columns, own.scale_columns);
        all->zero_points |= own.zero_points;
    } else if (dtype_is_quantized(own.dtype) || all->dtype != own.dtype) {
        *all = (Storage){.dtype = DTYPE_FP32};
    }
}
