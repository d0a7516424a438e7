/* From a folder to an index. The input takes the place of one file of a checkpoint that is otherwise sound.
 */
#include "checkpoint/checkpoint.h"
#include "common/file.h"
#include "tests/fuzz/fuzz.h"

#include <dirent.h>
#include <ftw.h>
#include <string.h>
#include <sys/stat.h>

/* The first whose mark is in the input counts. */
static const struct {
    const char *mark, *fixture, *file;
} CASES[] = {
    {"checkpoints", "deepspeed-bloom/fp16-tp8-v0.7.2", "BLOOM-176B_ds-inference_config.json"},
    {"weight_map", "torch/bins", "pytorch_model.bin.index.json"},
    {"n_layers", "torch/meta", "params.json"},
    {"\"bloom\"", "torch/megatron-deepspeed", "config.json"},
    {"weight_scale_2", "minifloats/modelopt_fp4_qwen3_moe", "model.safetensors"},
    {"quant_algo", "minifloats/modelopt_fp4_qwen3_moe", "config.json"},
    {"block_structure", "minifloats/ct_fp8_qwen3", "config.json"},
    {"\"mixtral\"", "minifloats/fp8_stacked_mixtral", "config.json"},
    {"\"gpt_oss\"", "minifloats/mxfp4_gpt_oss", "config.json"},
    {"model_type", "torch/meta", "config.json"},
    {"", "torch/megatron-legacy", "mp_rank_00/model_optim_rng.pt"},
};

static char root[] = "fuzz-checkpoint-XXXXXX";
static Path folders[COUNT_OF(CASES)];

static void must(bool ok) {
    if (!ok)
        abort();
}

static Path join(const char *folder, const char *name) {
    Path path;
    Error err;
    must(path_join(&path, folder, name, &err));
    return path;
}

static int remove_entry(const char *path, const struct stat *status, int kind, struct FTW *place) {
    (void)status, (void)kind, (void)place;
    return remove(path);
}

static void remove_root(void) {
    nftw(root, remove_entry, 8, FTW_DEPTH | FTW_PHYS);
}

/* A Megatron-LM checkpoint of one rank is only its file, which holds the config too. */
static void make_folder(size_t number, const char *input) {
    folders[number] = join(root, (char[]){(char)('a' + number), '\0'});
    const char *folder = folders[number].text;
    bool alone = !CASES[number].mark[0];
    must(mkdir(folder, S_IRWXU) == 0 && (!alone || mkdir(join(folder, "mp_rank_00").text, S_IRWXU) == 0) &&
         symlink(input, join(folder, CASES[number].file).text) == 0);
    if (alone)
        return;
    Path fixture = join(FIXTURES, CASES[number].fixture);
    DIR *entries = opendir(fixture.text);
    if (!entries)
        abort();
    for (const struct dirent *entry; (entry = readdir(entries));) {
        Path link = join(folder, entry->d_name);
        must(file_exists(link.text) || symlink(join(fixture.text, entry->d_name).text, link.text) == 0);
    }
    closedir(entries);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    const char *input = fuzz_file(data, size);
    if (!folders[0].text[0]) {
        must(mkdtemp(root) && atexit(remove_root) == 0);
        for (size_t i = 0; i < COUNT_OF(CASES); i++)
            make_folder(i, input);
    }
    size_t number = 0;
    while (CASES[number].mark[0] && !memmem(data, size, CASES[number].mark, strlen(CASES[number].mark)))
        number++;
    Error err = {0};
    Checkpoint *checkpoint = checkpoint_open(folders[number].text, &err);
    fuzz_check(checkpoint, &err);
    checkpoint_close(checkpoint);
    return 0;
}
