#include "quantizer/state.h"

#include "checkpoint/checksums.h"
#include "checkpoint/store.h"
#include "common/random.h"

#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#define NEXT_FILE STATE_FILE ".next"

/* The residual follows it. */
typedef struct {
    uint64_t job, layers_done, residual_checksum;
    uint64_t checksum; /* of the above */
} Header;

static uint64_t header_checksum(const Header *header) {
    return checksum_of(header, offsetof(Header, checksum), 0);
}

static uint64_t hash_job(const Quantizing *job) {
    uint64_t hash = random_mix(checkpoint_fingerprint(job->checkpoint), (uint64_t)job->group_size);
    return checksum_of(job->tokens, (size_t)job->token_count * sizeof *job->tokens, hash);
}

bool state_load(const Quantizing *job, const Destination *destination, State *out, Error *err) {
    const Model *model = checkpoint_model(job->checkpoint);
    size_t bytes = (size_t)job->token_count * (size_t)model->hidden * sizeof(float);
    *out = (State){.job = hash_job(job), .residual = malloc(bytes), .residual_bytes = bytes};
    Path path;
    if (!out->residual)
        return error_runtime(err, "out of memory: the calibration needs %s. Lower --calibration-tokens",
                             size_text(bytes).text);
    if (!path_join(&path, destination->path.text, STATE_FILE, err))
        return false;
    if (!file_exists(path.text))
        return true;
    OpenFile file;
    if (!volume_open(path.text, &file, err))
        return false;
    Header header;
    Error ignored;
    bool sound = volume_read(&file, 0, sizeof header, &header, &ignored) &&
                 header.checksum == header_checksum(&header);
    bool foreign = sound && header.job != out->job;
    if (sound && !foreign && header.layers_done <= (uint64_t)model->layer_count &&
        volume_read(&file, sizeof header, bytes, out->residual, &ignored) &&
        header.residual_checksum == checksum_of(out->residual, bytes, 0))
        out->layers_done = (int)header.layers_done;
    volume_close(&file);
    return !foreign ||
           error_input(err,
                       "%s holds unfinished work for another model, calibration or group size. Give "
                       "the same ones to go on with it, or remove the folder",
                       destination->path.text);
}

bool state_save(const State *state, const Destination *destination, Error *err) {
    Header header = {.job = state->job,
                     .layers_done = (uint64_t)state->layers_done,
                     .residual_checksum = checksum_of(state->residual, state->residual_bytes, 0)};
    header.checksum = header_checksum(&header);
    Path next, path;
    destination_remove(destination, NEXT_FILE);
    int descriptor = destination_create(destination, NEXT_FILE, &next, err);
    if (descriptor < 0)
        return false;
    Bytes residual = {(char *)state->residual, state->residual_bytes};
    bool ok =
        destination_write(descriptor, next.text, 0, (Bytes){(char *)&header, sizeof header}, err) &&
        destination_write(descriptor, next.text, sizeof header, residual, err) &&
        path_join(&path, destination->path.text, STATE_FILE, err) &&
        ((fsync(descriptor) == 0 && rename(next.text, path.text) == 0) || destination_failed(path.text, err));
    close(descriptor);
    return ok;
}

void state_remove(const Destination *destination) {
    destination_remove(destination, STATE_FILE);
    destination_remove(destination, NEXT_FILE);
}
