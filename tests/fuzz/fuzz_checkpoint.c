/* From one file to an index: a Megatron-LM checkpoint has its config and its weights in the same pickle. */
#include "checkpoint/checkpoint.h"
#include "common/file.h"
#include "tests/fuzz/fuzz.h"

#include <sys/stat.h>

static char folder[] = "fuzz-checkpoint-XXXXXX";
static Path rank, file;

static void remove_folder(void) {
    unlink(file.text);
    rmdir(rank.text);
    rmdir(folder);
}

static void make_folder(const char *input) {
    Error err;
    if (!mkdtemp(folder) || !path_join(&rank, folder, "mp_rank_00", &err) ||
        !path_join(&file, rank.text, "model_optim_rng.pt", &err) || mkdir(rank.text, S_IRWXU) != 0 ||
        symlink(input, file.text) != 0 || atexit(remove_folder) != 0)
        abort();
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    const char *input = fuzz_file(data, size);
    if (!file.text[0])
        make_folder(input);
    Error err = {0};
    Checkpoint *checkpoint = checkpoint_open(folder, &err);
    fuzz_check(checkpoint, &err);
    checkpoint_close(checkpoint);
    return 0;
}
