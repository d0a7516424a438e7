#include "coordinator/wishes.h"

#include "common/tensor/sampling.h"

#include <sodium/crypto_hash_sha256.h>
#include <stdlib.h>

_Static_assert((int)CALLS_OFF == WIRE__CALLING__UNREAD && (int)CALLS_NONE == WIRE__CALLING__FORBIDDEN &&
                   (int)CALLS_AUTO == WIRE__CALLING__ALLOWED &&
                   (int)CALLS_REQUIRED == WIRE__CALLING__REQUIRED,
               "same values");

static bool check(const Wire__Submit *submit, Error *err) {
    const Wire__Wishes *wishes = submit->wishes;
    if ((unsigned)wishes->calling > WIRE__CALLING__REQUIRED ||
        (unsigned)wishes->thoughts > WIRE__THOUGHTS__APART_UNLESS_TAGGED)
        return error_input(err, "the request has an unknown tool choice, or an unknown place for thoughts");
    if (!submit->has_messages && (wishes->calling || wishes->thoughts))
        return error_input(err, "tool calls and thoughts are read only in the answers to messages; give "
                                "messages in place of the prompt");
    if (wishes->n_allowed_tools > CALLS_MAX_TOOLS)
        return error_input(err, "the request allows %zu tools and the limit is %d", wishes->n_allowed_tools,
                           CALLS_MAX_TOOLS);
    if (wishes->n_allowed_tools > 0 && wishes->calling < WIRE__CALLING__ALLOWED)
        return error_input(err, "the request lists tools to allow, but its tool choice allows no call");
    for (size_t i = 0; i < wishes->n_allowed_tools; i++)
        if (wishes->allowed_tools[i].len > CALLS_MAX_NAME_BYTES)
            return error_input(err, "a tool's name may have %d bytes at most", CALLS_MAX_NAME_BYTES);
    if (wishes->has_constraint && wishes->constraint.len == 0)
        return error_input(err, "the constraint is empty; leave it out");
    if (wishes->has_cache_salt && wishes->cache_salt.len == 0)
        return error_input(err, "cache_salt is empty; give some text, or leave it out");
    if (wishes->biases && wishes->biases->n_ids != wishes->biases->n_amounts)
        return error_input(err, "the biases have %zu ids, but %zu amounts", wishes->biases->n_ids,
                           wishes->biases->n_amounts);
    return true;
}

/* A tenant must not be able to find a salt that leads to another's space, or to 0. */
static uint64_t space_of(ProtobufCBinaryData salt) {
    if (salt.len == 0)
        return 0;
    unsigned char digest[crypto_hash_sha256_BYTES];
    crypto_hash_sha256(digest, salt.data, salt.len);
    uint64_t space;
    memcpy(&space, digest, sizeof space);
    return MAX(space, 1);
}

/* Copies to `*end`, and moves that on. */
static void *place(char **end, const void *data, size_t size) {
    char *start = *end;
    if (size > 0)
        *end = mempcpy(start, data, size);
    return start;
}

static Span place_text(char **end, ProtobufCBinaryData text) {
    return (Span){place(end, text.data, text.len), text.len};
}

/* One block holds the struct, the list of names, the biases and the texts, in that order. */
JobWishes *wishes_create(const Wire__Submit *submit, Error *err) {
    if (!check(submit, err))
        return NULL;
    const Wire__Wishes *given = submit->wishes;
    const Wire__Biases *biases = given->biases ? given->biases : &(Wire__Biases)WIRE__BIASES__INIT;
    size_t bytes =
        sizeof(JobWishes) + biases->n_ids * (sizeof(int32_t) + sizeof(float)) + given->constraint.len;
    for (size_t i = 0; i < given->n_allowed_tools; i++)
        bytes += sizeof(Span) + given->allowed_tools[i].len;
    JobWishes *wishes = malloc(bytes);
    if (!wishes) {
        error_no_memory(err);
        return NULL;
    }
    Span *names = (Span *)(wishes + 1);
    *wishes = (JobWishes){.turn = {.mode = (CallMode)given->calling,
                                   .allowed = names,
                                   .allowed_count = given->n_allowed_tools,
                                   .is_serial = given->is_serial,
                                   .separates_thoughts = given->thoughts != WIRE__THOUGHTS__INLINE,
                                   .keeps_special = submit->keep_special_tokens,
                                   .may_adapt = given->may_adapt},
                          .keeps_tagged_thoughts = given->thoughts == WIRE__THOUGHTS__APART_UNLESS_TAGGED,
                          .biases = WIRE__BIASES__INIT,
                          .cache_space = space_of(given->cache_salt),
                          .caps_max_tokens = given->caps_max_tokens,
                          .bytes = bytes,
                          .references = 1};
    char *end = (char *)(names + given->n_allowed_tools);
    wishes->biases.n_ids = wishes->biases.n_amounts = biases->n_ids;
    wishes->biases.ids = place(&end, biases->ids, biases->n_ids * sizeof(int32_t));
    wishes->biases.amounts = place(&end, biases->amounts, biases->n_ids * sizeof(float));
    wishes->turn.constraint = place_text(&end, given->constraint);
    for (size_t i = 0; i < given->n_allowed_tools; i++)
        names[i] = place_text(&end, given->allowed_tools[i]);
    return wishes;
}

JobWishes *wishes_retain(JobWishes *wishes) {
    if (wishes)
        wishes->references++;
    return wishes;
}

void wishes_release(JobWishes *wishes) {
    if (wishes && --wishes->references == 0)
        free(wishes);
}

bool wishes_check_biases(const JobWishes *wishes, int vocabulary, Error *err) {
    TokenBias biases[MAX_TOKEN_BIASES];
    for (size_t i = 0; i < wishes->biases.n_ids; i++)
        biases[i] = (TokenBias){wishes->biases.ids[i], wishes->biases.amounts[i]};
    return sampling_check_biases(biases, wishes->biases.n_ids, vocabulary, err);
}

TurnWishes wishes_for_turn(const JobWishes *wishes, const Dialect *dialect, Span conversation) {
    TurnWishes turn = wishes->turn;
    turn.conversation = conversation;
    if (wishes->keeps_tagged_thoughts && dialect_thoughts(dialect) != THOUGHTS_OTHER)
        turn.separates_thoughts = false;
    return turn;
}

Span wishes_grammar(const JobWishes *wishes, const Turn *turn) {
    return turn ? turn_grammar(turn) : wishes ? wishes->turn.constraint : (Span){0};
}
