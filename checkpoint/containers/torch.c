#include "checkpoint/containers/torch.h"

#include "checkpoint/containers/torch_values.h"
#include "checkpoint/containers/zip.h"
#include "common/file.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static bool refuse_large_pickle(const WeightFile *file, Error *err) {
    return weight_file_damaged(file, err, "its pickle is over the limit of %s",
                               size_text(PICKLE_MAX_BYTES).text);
}

static bool refuse_storage(const WeightFile *file, const char *tensor, Error *err) {
    return weight_file_damaged(file, err, "the storage of %s is missing or has the wrong size", tensor);
}

static bool refuse_big_endian(const WeightFile *file, Error *err) {
    return error_input(err, "%s is big-endian. Load it with torch on a little-endian host, and save it again",
                       file->path);
}

static bool locate_in_zip(const void *context, const TorchStorage *storage, const char *tensor,
                          uint64_t *offset, Error *err) {
    const Zip *zip = context;
    char name[sizeof "data/" + sizeof storage->key];
    snprintf(name, sizeof name, "data/%s", storage->key.text);
    const ZipMember *member = zip_find(zip, name);
    if (!member || member->size < storage->bytes)
        return refuse_storage(zip->file, tensor, err);
    return zip_locate(zip, member, offset, err) &&
           (member->size > TORCH_ALWAYS_VERIFIED || zip_verify_member(zip, member, tensor, err));
}

static bool walk_zip(const Zip *zip, TorchWalk *walk, Error *err) {
    const ZipMember *member = zip_find(zip, "data.pkl"), *order = zip_find(zip, "byteorder");
    uint64_t offset;
    if (!member)
        return error_input(err, "%s is a zip archive, but not one that torch.save wrote. Unpack it",
                           zip->file->path);
    if (order && order->size == strlen("big"))
        return refuse_big_endian(zip->file, err);
    if (member->size > PICKLE_MAX_BYTES)
        return refuse_large_pickle(zip->file, err);
    if (!zip_verify_member(zip, member, "its pickle", err) || !zip_locate(zip, member, &offset, err))
        return false;
    if (walk->facts)
        json_object_set_new(walk->facts, TORCH_SAVED_AS,
                            json_string(stored_text(zip->folder, strlen(zip->folder)).text));
    char *data = weight_file_load(zip->file, offset, member->size, err);
    if (!data)
        return false;
    walk->locate = locate_in_zip;
    walk->context = zip;
    Pickle pickle;
    bool ok = pickle_read(data, member->size, &pickle, err) ? torch_values_walk(walk, pickle.root, err)
                                                            : weight_file_blame(zip->file, err);
    pickle_free(&pickle);
    free(data);
    return ok;
}

static bool scan_zip(TorchWalk walk, Error *err) {
    Zip zip;
    bool ok = zip_open(walk.file, &zip, err) && walk_zip(&zip, &walk, err);
    zip_close(&zip);
    return ok;
}

enum { LEGACY_MAGIC, LEGACY_VERSION, LEGACY_SYSTEM, LEGACY_OBJECT, LEGACY_KEYS, LEGACY_PICKLES };

typedef struct {
    const WeightFile *file;
    char *header;
    Pickle pickles[LEGACY_PICKLES];
    uint64_t data_offset;
    json_t *storages; /* key -> [element size, bytes, and the offset once it is known] */
} Legacy;

/* The magic number follows the protocol, and from protocol 4 a frame's length. */
static bool is_legacy(const WeightFile *file) {
    static const char MAGIC[] = "\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19";
    return file->start[0] == '\x80' && memmem(file->start, sizeof file->start, MAGIC, sizeof MAGIC - 1);
}

static void free_header(Legacy *legacy) {
    for (int i = 0; i < LEGACY_PICKLES; i++)
        pickle_free(&legacy->pickles[i]);
    free(legacy->header);
    legacy->header = NULL;
}

static bool parse_header(Legacy *legacy, size_t size, bool *ran_out, Error *err) {
    legacy->data_offset = 0;
    for (int i = 0; i < LEGACY_PICKLES; i++) {
        Pickle *pickle = &legacy->pickles[i];
        bool ok = pickle_read(legacy->header + legacy->data_offset, size - legacy->data_offset, pickle, err);
        *ran_out = pickle->ran_out;
        if (!ok)
            return weight_file_blame(legacy->file, err);
        legacy->data_offset += pickle->size;
        if (i < LEGACY_SYSTEM)
            pickle_free(pickle);
    }
    return true;
}

/* Nothing says how long the pickles are, so this tries ever more of the file. */
static bool read_header(Legacy *legacy, Error *err) {
    const WeightFile *file = legacy->file;
    for (size_t most = PICKLE_MAX_BYTES >> 8; most <= PICKLE_MAX_BYTES; most <<= 2) {
        size_t size = MIN(file->size, most);
        free_header(legacy);
        legacy->header = weight_file_load(file, 0, size, err);
        bool ran_out = false;
        if (legacy->header && parse_header(legacy, size, &ran_out, err))
            return true;
        if (!ran_out)
            return false;
        if (size == file->size)
            return error_input(err, "%s ends inside its header. The copy is incomplete; copy it again",
                               file->path);
    }
    return refuse_large_pickle(file, err);
}

static bool check_byte_order(const Legacy *legacy, Error *err) {
    const PickleValue *system = legacy->pickles[LEGACY_SYSTEM].root;
    for (size_t i = 0; pickle_item(system, i + 1); i += 2)
        if (pickle_is_text(system->items[i], "little_endian") &&
            pickle_is(system->items[i + 1], PICKLE_BOOLEAN) && !system->items[i + 1]->integer)
            return refuse_big_endian(legacy->file, err);
    return true;
}

enum { PLACE_ELEMENT_SIZE, PLACE_BYTES, PLACE_OFFSET };

static uint64_t place_number(const json_t *place, size_t which) {
    return (uint64_t)json_integer_value(json_array_get(place, which));
}

static bool list_storages(Legacy *legacy, Error *err) {
    for (const PickleValue *value = legacy->pickles[LEGACY_OBJECT].newest; value; value = value->older) {
        TorchStorage storage;
        if (!torch_storage_read(value, &storage))
            continue;
        if (json_object_size(legacy->storages) == TORCH_MAX_NAMES)
            return weight_file_damaged(legacy->file, err, "it is over the limit of %d storages",
                                       TORCH_MAX_NAMES);
        json_t *place = json_pack("[II]", (json_int_t)storage.element_size, (json_int_t)storage.bytes);
        if (json_object_set_new(legacy->storages, storage.key.text, place) != 0)
            return error_no_memory(err);
    }
    return true;
}

/* Each storage is its count of elements and then their bytes, in the order of the list of keys. */
static bool place_storages(Legacy *legacy, Error *err) {
    const WeightFile *file = legacy->file;
    uint64_t offset = legacy->data_offset, count;
    const PickleValue *key;
    for (size_t i = 0; pickle_is(key = pickle_item(legacy->pickles[LEGACY_KEYS].root, i), PICKLE_TEXT); i++) {
        StoredText name = stored_text(key->text, key->count);
        json_t *place = json_object_get(legacy->storages, name.text);
        uint64_t bytes = place_number(place, PLACE_BYTES);
        if (!weight_file_read(file, offset, sizeof count, &count, err))
            return false;
        if (json_array_size(place) != PLACE_OFFSET ||
            count * place_number(place, PLACE_ELEMENT_SIZE) != bytes)
            return weight_file_damaged(file, err, "the storage %s is unknown or has the wrong size",
                                       name.text);
        offset += sizeof count;
        if (!weight_file_holds(file, offset, bytes, err))
            return false;
        if (json_array_append_new(place, json_integer((json_int_t)offset)) != 0)
            return error_no_memory(err);
        offset += bytes;
    }
    return true;
}

static bool locate_in_legacy(const void *context, const TorchStorage *storage, const char *tensor,
                             uint64_t *offset, Error *err) {
    const Legacy *legacy = context;
    const json_t *place = json_object_get(legacy->storages, storage->key.text);
    *offset = place_number(place, PLACE_OFFSET);
    return (*offset && place_number(place, PLACE_BYTES) >= storage->bytes) ||
           refuse_storage(legacy->file, tensor, err);
}

static bool scan_legacy(TorchWalk walk, Error *err) {
    Legacy legacy = {.file = walk.file, .storages = json_object()};
    walk.locate = locate_in_legacy;
    walk.context = &legacy;
    bool ok = read_header(&legacy, err) && check_byte_order(&legacy, err) && list_storages(&legacy, err) &&
              place_storages(&legacy, err) &&
              torch_values_walk(&walk, legacy.pickles[LEGACY_OBJECT].root, err);
    free_header(&legacy);
    json_decref(legacy.storages);
    return ok;
}

bool torch_scan(const char *path, int shard, Store *store, json_t *facts, Error *err) {
    WeightFile file;
    if (!store_add_file(store, path, shard, err) || !weight_file_open(path, &file, err))
        return false;
    TorchWalk walk = {.file = &file, .store = store, .shard = shard, .facts = facts};
    bool ok = zip_detect(&file) ? scan_zip(walk, err)
              : is_legacy(&file)
                  ? scan_legacy(walk, err)
                  : weight_file_damaged(&file, err, "it does not start as torch.save's files do");
    weight_file_close(&file);
    return ok;
}

bool torch_verify(const char *path, Error *err) {
    WeightFile file;
    if (!weight_file_open(path, &file, err))
        return false;
    Zip zip = {0};
    bool ok = !zip_detect(&file) || (zip_open(&file, &zip, err) && zip_verify(&zip, err));
    zip_close(&zip);
    weight_file_close(&file);
    return ok;
}
