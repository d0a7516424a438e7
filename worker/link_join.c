#include "worker/link_join.h"

#include <stdlib.h>
#include <string.h>

static Wire__Limits describe_limits(const Limits *limits) {
    Wire__Limits out = WIRE__LIMITS__INIT;
    out.vocabulary = limits->vocabulary;
    out.max_context = limits->max_context;
    out.max_input_tokens = limits->max_input_tokens;
    out.max_batch_tokens = limits->max_batch_tokens;
    out.max_requests = limits->max_requests;
    out.kv_pages = limits->kv_pages;
    return out;
}

static Wire__Rank describe_rank(const LinkRank *rank) {
    Wire__Rank out = WIRE__RANK__INIT;
    out.host = (char *)rank->host;
    out.pid = rank->pid;
    out.stage = rank->stage;
    out.threads = rank->threads;
    out.first_layer = rank->layers.begin;
    out.layer_count = rank->layers.count;
    out.first_head = rank->heads.begin;
    out.head_count = rank->heads.count;
    out.weight_bytes = rank->weight_bytes;
    out.kv_bytes = rank->kv_bytes;
    out.has_state_bytes = rank->state_bytes > 0;
    out.state_bytes = rank->state_bytes;
    return out;
}

/* A coordinator of version 0.1 refuses any other name among a Join's `files`. */
static bool every_coordinator_knows(const char *name) {
    static const char *const NAMES[] = {
        "tokenizer.json",          "vocab.json",        "merges.txt",          "tokenizer_config.json",
        "special_tokens_map.json", "added_tokens.json", "chat_template.jinja", "config.json",
        "tokenizer.model"};
    for (size_t i = 0; i < COUNT_OF(NAMES); i++)
        if (strcmp(name, NAMES[i]) == 0)
            return true;
    return false;
}

static bool encode(const LinkReplica *replica, Wire__Rank **ranks, zmq_msg_t *frame, Error *err) {
    Wire__Limits limits = describe_limits(&replica->limits);
    Wire__Description description = WIRE__DESCRIPTION__INIT;
    description.model = (char *)replica->model_folder;
    description.name = (char *)replica->name;
    if (replica->served_name)
        description.served_name = (char *)replica->served_name;
    if (replica->version)
        description.version = (char *)replica->version;
    description.family = (char *)replica->family;
    description.dtype = (char *)replica->dtype;
    description.device = (char *)replica->device;
    description.fingerprint = replica->fingerprint;
    description.limits = &limits;
    description.has_steers = description.steers = true;
    description.tp = replica->tp;
    description.pp = replica->pp;
    description.n_ranks = (size_t)replica->rank_count;
    description.ranks = ranks;

    Wire__Trait traits[MOST_TRAITS], *trait_list[MOST_TRAITS];
    for (int i = 0; i < replica->traits.count; i++) {
        trait_list[i] = &traits[i];
        wire__trait__init(&traits[i]);
        traits[i].name = (char *)replica->traits.items[i].name;
        traits[i].value = (char *)replica->traits.items[i].value;
    }
    description.n_traits = (size_t)replica->traits.count;
    description.traits = trait_list;

    const TextFiles *files = &replica->files;
    Wire__File entries[TEXT_MAX_FILES], *list[TEXT_MAX_FILES], *more[TEXT_MAX_FILES];
    Wire__Join join = WIRE__JOIN__INIT;
    join.description = &description;
    join.files = list;
    join.more_files = more;
    join.end_tokens = (int32_t *)replica->end_tokens;
    join.n_end_tokens = (size_t)replica->end_token_count;
    for (int i = 0; i < files->count; i++) {
        const TextFile *file = &files->files[i];
        wire__file__init(&entries[i]);
        entries[i].name = (char *)file->name;
        entries[i].content = (ProtobufCBinaryData){file->content.size, (uint8_t *)file->content.data};
        if (every_coordinator_knows(file->name))
            join.files[join.n_files++] = &entries[i];
        else
            join.more_files[join.n_more_files++] = &entries[i];
    }
    return wire_encode(WIRE_MESSAGE(JOIN, join, &join), frame, err);
}

bool link_encode_join(const LinkReplica *replica, zmq_msg_t *frame, Error *err) {
    size_t count = (size_t)replica->rank_count;
    Wire__Rank *ranks = calloc(count + 1, sizeof(Wire__Rank));
    Wire__Rank **list = calloc(count + 1, sizeof(Wire__Rank *));
    bool ok = (ranks && list) || error_no_memory(err);
    for (size_t i = 0; ok && i < count; i++) {
        ranks[i] = describe_rank(&replica->ranks[i]);
        list[i] = &ranks[i];
    }
    ok = ok && encode(replica, list, frame, err);
    free(list);
    free(ranks);
    return ok;
}
