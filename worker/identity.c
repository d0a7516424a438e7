#include "worker/identity.h"

#include "text/adapted.h"
#include "text/chat/chat.h"

#include <stdio.h>
#include <string.h>

bool identity_check_copy(const World *world, const Checkpoint *checkpoint, const char *folder,
                         const char *host, Error *err) {
    struct {
        Traits traits;
        char host[sizeof world->host_name];
    } own = {.traits = traits_of_maths(checkpoint_model(checkpoint))}, first;
    traits_add_digest(&own.traits, "sample of the weights", checkpoint_fingerprint(checkpoint));
    snprintf(own.host, sizeof own.host, "%s", host);
    first = own;
    MPI_Bcast(&first, sizeof first, MPI_BYTE, 0, world->all);
    for (int i = 0; i < own.traits.count; i++) {
        const Trait *here = &own.traits.items[i], *there = &first.traits.items[i];
        if (strcmp(here->value, there->value) != 0)
            return error_input(err,
                               "%s is not the same model on %s as on %s (%s: %s against %s). Copy it again",
                               folder, own.host, first.host, here->name, here->value, there->value);
    }
    return true;
}

/* A chat fine-tune often names its end of turn in the tokenizer's files alone. */
static bool add_tokenizers_eos(Model *model, const Tokenizer *tokenizer, Error *err) {
    return model_add_eos(model, tokenizer_eos(tokenizer)) ||
           error_input(err, "with the tokenizer's eos_token, over %d ids end an answer", MODEL_MAX_EOS);
}

/* The coordinator would find a damaged tokenizer too, but it may not start until the weights have loaded. */
Tokenizer *identity_describe(const ModelPaths *paths, Model *model, TextFiles *files, Traits *out,
                             Error *err) {
    if (!text_files_read_adapted(paths->base.text, paths->adapter.text, files, err))
        return NULL;
    Tokenizer *tokenizer = tokenizer_create(files, err);
    Chat *chat = tokenizer ? chat_create(tokenizer, files, err) : NULL;
    bool ok = chat && add_tokenizers_eos(model, tokenizer, err);
    if (ok) {
        *out = traits_of_maths(model);
        traits_add_end_tokens(out, model);
        traits_add_digest(out, "tokenizer", tokenizer_digest(tokenizer));
        traits_add_digest(out, "chat template", chat_digest(chat));
    }
    chat_free(chat);
    if (ok)
        return tokenizer;
    tokenizer_free(tokenizer);
    error_add_context(err, "%s", model_paths_name(paths));
    return NULL;
}
