#include "checkpoint/saved/save.h"

#include "checkpoint/saved/config_file.h"
#include "checkpoint/saved/shard_file.h"
#include "model/plan.h"

#include <stdlib.h>

typedef struct {
    const Saving *saving;
    Plan plan;
    ShardFile *files; /* one a rank */
    Destination destination;
} Saver;

static bool make_plan(const Saving *saving, Plan *out, Error *err) {
    int tp = MAX(saving->tp, 1), pp = MAX(saving->pp, 1), hosts[SAVED_MAX_FILES] = {0};
    if (tp > SAVED_MAX_FILES / pp)
        return error_input(err, "--tp %d with --pp %d is over the limit of %d shards", tp, pp,
                           SAVED_MAX_FILES);
    PlanInput input = {.ranks = tp * pp, .hosts = hosts, .pp = pp, .dtype = saving->dtype};
    return plan_make(saving->model, &input, out, err);
}

/* What several ranks hold is saved once, by the first of them. */
static bool add_tensor(Saver *saver, TensorId tensor, Error *err) {
    const Model *model = saver->saving->model;
    for (int rank = 0; rank < saver->plan.ranks; rank++) {
        const Shard *shard = &saver->plan.shards[rank];
        Rect rect = plan_own_rect(model, &saver->plan, rank, tensor);
        if (rect.rows.count == 0 || rect.columns.count == 0)
            continue;
        MatrixShape shape = shard_shape(model, shard, tensor, saver->saving->dtype);
        shape.rows = rect.rows.count;
        if (!shard_file_add(&saver->files[rank], tensor, rect, &shape, err))
            return false;
    }
    return true;
}

static bool create_files(Saver *saver, Error *err) {
    const Model *model = saver->saving->model;
    saver->files = calloc((size_t)saver->plan.ranks, sizeof *saver->files);
    bool ok = saver->files || error_no_memory(err);
    for (int slot = 0; ok && slot < model_tensor_slots(model); slot++)
        ok = add_tensor(saver, model_slot_tensor(model, slot), err);
    for (int rank = 0; ok && rank < saver->plan.ranks; rank++) {
        saver->files[rank].number = rank;
        ok = shard_file_create(&saver->files[rank], &saver->destination, err);
    }
    return ok;
}

/* Tensor by tensor rather than file by file, so that the input is read about once. */
static bool write_weights(Saver *saver, Error *err) {
    const Saving *saving = saver->saving;
    Shard whole = shard_of_everything(saving->model);
    Stream stream = {.source = saving->source,
                     .progress = saving->progress,
                     .pool = saving->pool,
                     .buffer_bytes = STREAM_MAX_BYTES};
    bool ok = stream_open(&stream, shard_weight_bytes(saving->model, &whole, saving->dtype), err);
    for (int slot = 0; ok && slot < model_tensor_slots(saving->model); slot++)
        for (int rank = 0; ok && rank < saver->plan.ranks; rank++)
            ok = shard_file_write(&saver->files[rank], &saver->destination,
                                  model_slot_tensor(saving->model, slot), &stream, err);
    stream_close(&stream);
    return ok;
}

/* A part's form is that of its first layer. A layer that differs has one under its own name. The version is
 * the first that holds them all. */
static bool add_forms(const Saving *saving, json_t *manifest, Error *err) {
    json_t *forms = json_object_get(manifest, "forms"), *version = json_object_get(manifest, "version");
    Shard whole = shard_of_everything(saving->model);
    for (int slot = 0; slot < model_tensor_slots(saving->model); slot++) {
        TensorId tensor = model_slot_tensor(saving->model, slot);
        if (!model_has(saving->model, tensor) || !tensor_is_matrix(tensor) || tensor.expert > 0)
            continue;
        MatrixShape shape = shard_shape(saving->model, &whole, tensor, saving->dtype);
        json_integer_set(version, MAX(json_integer_value(version), saved_version_of(&shape)));
        SavedName own = saved_tensor_name(tensor);
        json_t *form = saved_form_to_json(&shape), *usual = json_object_get(forms, PARTS[tensor.part].name);
        if (json_equal(form, usual))
            json_decref(form);
        else if (json_object_set_new(forms, usual ? own.text : PARTS[tensor.part].name, form))
            return error_no_memory(err);
    }
    return true;
}

static bool finish_files(const Saver *saver, json_t *entries, Error *err) {
    for (int rank = 0; rank < saver->plan.ranks; rank++) {
        json_t *entry = shard_file_finish(&saver->files[rank], &saver->destination, err);
        if (!entry)
            return false;
        if (json_array_append_new(entries, entry))
            return error_no_memory(err);
    }
    return true;
}

static bool finish(Saver *saver, Error *err) {
    json_t *manifest = json_pack("{s:s, s:i, s:i, s:i, s:{}, s:[]}", "format", SAVED_FORMAT, "version", 1,
                                 "tp", saver->plan.tp, "pp", saver->plan.pp, "forms", "files");
    SavedName checksum;
    Bytes text = {0};
    bool ok =
        (manifest || error_no_memory(err)) && add_forms(saver->saving, manifest, err) &&
        finish_files(saver, json_object_get(manifest, "files"), err) &&
        saved_manifest_checksum(manifest, &checksum, err) &&
        (!json_object_set_new(manifest, "checksum", json_string(checksum.text)) || error_no_memory(err)) &&
        saved_json_text(manifest, &text, err) && destination_finish(&saver->destination, text, err);
    free(text.data);
    json_decref(manifest);
    return ok;
}

bool shards_save(const Saving *saving, Error *err) {
    static const DestinationKind KIND = {.mark = SAVED_UNFINISHED,
                                         .last = SAVED_MANIFEST,
                                         .files = SAVED_FILE_PREFIX "[0-9][0-9][0-9][0-9].safetensors"};
    Saver saver = {.saving = saving, .destination.mark = -1};
    bool ok =
        make_plan(saving, &saver.plan, err) && destination_open(saving->to, &KIND, &saver.destination, err) &&
        destination_copy_companions(&saver.destination, saving->from, saving->adapter, err) &&
        destination_put_companions(&saver.destination, saving->companions, saving->companion_count, err) &&
        config_file_save(saving->model, saving->from, NULL, &saver.destination, err) &&
        create_files(&saver, err) && write_weights(&saver, err) && finish(&saver, err);
    destination_close(&saver.destination);
    for (int rank = 0; saver.files && rank < saver.plan.ranks; rank++)
        shard_file_free(&saver.files[rank]);
    free(saver.files);
    plan_free(&saver.plan);
    return ok;
}
