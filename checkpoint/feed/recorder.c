#include "checkpoint/feed/recorder.h"

#include "checkpoint/stamp.h"

#include <stdlib.h>
#include <string.h>

/* NULL if memory runs out. */
static CatalogueEntry *note(const Volume *volume, const char *path) {
    Recorder *recorder = (Recorder *)volume;
    CatalogueEntry *entry = catalogue_find(recorder->catalogue, path);
    if (!entry)
        entry = catalogue_add(recorder->catalogue, path, LOCAL_VOLUME.look(&LOCAL_VOLUME, path));
    recorder->ran_out |= !entry;
    return entry;
}

static bool holds_all(const Volume *volume, const char *path) {
    (void)volume, (void)path;
    return true;
}

static PathFacts record_look(const Volume *volume, const char *path) {
    note(volume, path);
    return LOCAL_VOLUME.look(&LOCAL_VOLUME, path);
}

static Bytes record_list(const Volume *volume, const char *folder) {
    CatalogueEntry *entry = note(volume, folder);
    if (entry && !entry->names.data)
        entry->names = LOCAL_VOLUME.list(&LOCAL_VOLUME, folder);
    return LOCAL_VOLUME.list(&LOCAL_VOLUME, folder);
}

static int record_open(const Volume *volume, OpenFile *file) {
    CatalogueEntry *entry = note(volume, file->path);
    int failure = LOCAL_VOLUME.open(&LOCAL_VOLUME, file);
    if (entry)
        entry->open_failure = failure;
    return failure;
}

static bool record_read(const OpenFile *file, uint64_t offset, size_t size, void *out, Error *err) {
    Catalogue *catalogue = ((const Recorder *)file->volume)->catalogue;
    const CatalogueEntry *entry = catalogue_find(catalogue, file->path);
    if (!LOCAL_VOLUME.read(file, offset, size, out, err))
        return false;
    if (entry)
        catalogue_keep(catalogue, (size_t)(entry - catalogue->entries), offset, out, size);
    return true;
}

bool recorder_start(Recorder *recorder, Catalogue *catalogue, Error *err) {
    *recorder = (Recorder){.volume = {.holds = holds_all,
                                      .look = record_look,
                                      .list = record_list,
                                      .open = record_open,
                                      .read = record_read,
                                      .stamp = LOCAL_VOLUME.stamp,
                                      .close = LOCAL_VOLUME.close},
                           .catalogue = catalogue};
    return volume_mount(&recorder->volume, err);
}

bool recorder_stop(Recorder *recorder, Error *err) {
    volume_unmount(&recorder->volume);
    return !recorder->ran_out || error_no_memory(err);
}

bool stripes_are_within(Stripes stripes, uint64_t size) {
    if (stripes.length == 0 || stripes.count == 0 || stripes.count > FEED_MAX_BYTES / stripes.length ||
        stripes.offset > size || stripes.length > size - stripes.offset)
        return false;
    uint64_t after_first = size - stripes.offset - stripes.length;
    return stripes.count == 1 || stripes.stride <= after_first / (stripes.count - 1);
}

bool recorded_read(const Catalogue *catalogue, uint64_t number, Stripes stripes, char *out, Error *err) {
    const CatalogueEntry *entry = number < catalogue->count ? &catalogue->entries[number] : NULL;
    if (!entry || entry->open_failure || !stripes_are_within(stripes, entry->facts.stamp.size))
        return error_runtime(err, "it was asked for bytes that are no part of the model");
    OpenFile file;
    if (!volume_open_on(&LOCAL_VOLUME, entry->path, &file, err))
        return false;
    bool ok = true;
    for (uint64_t i = 0; ok && i < stripes.count; i++)
        ok = volume_read(&file, stripes.offset + i * stripes.stride, stripes.length, out + i * stripes.length,
                         err);
    /* Afterwards, so that a change during the read counts. It also explains a read that failed. */
    ok = stamp_check(entry->path, entry->facts.stamp, volume_stamp(&file), err) && ok;
    volume_close(&file);
    return ok;
}
