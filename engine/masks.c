#include "engine/masks.h"

#include <stdlib.h>
#include <string.h>

static bool is_too_early_to_end(const Request *request, int position) {
    return position - request->prompt_count < request->min_tokens;
}

bool masks_apply_at(const Request *request, int position) {
    return request->constraint || is_too_early_to_end(request, position);
}

static uint32_t *words_at(const Masks *masks, int place) {
    return masks->words + (size_t)place * (size_t)mask_words(masks->model->vocabulary);
}

const uint32_t *masks_at(const Masks *masks, int place) {
    return words_at(masks, place);
}

static bool reserve(Masks *masks, int room, Error *err) {
    if (room <= masks->room)
        return true;
    size_t count = (size_t)room * (size_t)mask_words(masks->model->vocabulary);
    uint32_t *words = realloc(masks->words, count * sizeof *words);
    if (!words)
        return error_no_memory(err);
    masks->words = words;
    masks->room = room;
    return true;
}

static void allow_all(uint32_t *mask, int vocabulary) {
    memset(mask, 0xff, (size_t)mask_words(vocabulary) * sizeof *mask);
    if (vocabulary % 32)
        mask[vocabulary / 32] = ((uint32_t)1 << vocabulary % 32) - 1;
}

static void forbid(uint32_t *mask, int vocabulary, const int32_t *tokens, int count) {
    for (const int32_t *token = tokens; token < tokens + count; token++)
        if (*token >= 0 && *token < vocabulary)
            mask[*token / 32] &= ~((uint32_t)1 << *token % 32);
}

static bool fill(uint32_t *mask, Constraint *constraint, int vocabulary, Error *err) {
    if (!constraint)
        allow_all(mask, vocabulary);
    return !constraint || constraint->mask(constraint, mask, err);
}

bool masks_make(Masks *masks, int place, const Request *request, int position, Error *err) {
    if (!masks_apply_at(request, position))
        return true;
    const Model *model = masks->model;
    if (!reserve(masks, place + 1, err))
        return false;
    uint32_t *mask = words_at(masks, place);
    if (!fill(mask, request->constraint, model->vocabulary, err))
        return false;
    /* Nothing can follow an end token in a grammar, so there ignore_eos puts off the end too. */
    bool is_too_early = is_too_early_to_end(request, position);
    if (!is_too_early && !request->ignore_eos)
        return true;
    forbid(mask, model->vocabulary, model->eos, model->eos_count);
    if (is_too_early)
        forbid(mask, model->vocabulary, request->stop_tokens, request->stop_token_count);
    /* An answer that can only end does so, however short it is. */
    return !mask_allows_none(mask, model->vocabulary) ||
           fill(mask, request->constraint, model->vocabulary, err);
}
