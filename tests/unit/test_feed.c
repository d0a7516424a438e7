/* A model that is read through another host's catalogue, without MPI. The two hosts are two working folders:
 * paths are relative, and name something only in the feeder's. */
#include "checkpoint/checkpoint.h"
#include "checkpoint/feed/recorder.h"
#include "checkpoint/feed/remote.h"
#include "tests/unit/unit.h"

#include <stdio.h>
#include <unistd.h>

#define ELSEWHERE "/dev"

typedef struct {
    const char *home; /* the feeder's working folder */
    ModelPaths paths;
    Catalogue recorded, received;
    RemoteVolume remote;
    size_t requests, bytes;
} Pair;

static void enter(const char *folder) {
    assert_int_equal(chdir(folder), 0);
}

static bool fetch(void *context, uint64_t entry, Stripes stripes, char *out, Error *err) {
    Pair *pair = context;
    pair->requests++;
    pair->bytes += stripes.length * stripes.count;
    enter(pair->home);
    bool ok = recorded_read(&pair->recorded, entry, stripes, out, err);
    enter(ELSEWHERE);
    return ok;
}

static void start_recording(Pair *pair, Recorder *recorder) {
    Error err;
    enter(pair->home);
    assert_ok(recorder_start(recorder, &pair->recorded, &err), err);
}

static void hand_over(Pair *pair, Recorder *recorder) {
    Error err;
    Bytes packed;
    assert_ok(recorder_stop(recorder, &err) && catalogue_pack(&pair->recorded, &packed, &err) &&
                  catalogue_unpack(packed, &pair->received, &err),
              err);
    free(packed.data);
    enter(ELSEWHERE);
    pair->remote = (RemoteVolume){.catalogue = &pair->received,
                                  .fetcher = {pair, fetch},
                                  .paths = &pair->paths,
                                  .lack = model_paths_lack(&pair->paths)};
    assert_ok(remote_mount(&pair->remote, &err), err);
}

static Checkpoint *open_fed(Pair *pair, const char *base, const char *adapter) {
    Error err;
    Recorder recorder;
    snprintf(pair->paths.base.text, sizeof pair->paths.base.text, "%s", base);
    snprintf(pair->paths.adapter.text, sizeof pair->paths.adapter.text, "%s", adapter);
    start_recording(pair, &recorder);
    Checkpoint *checkpoint = checkpoint_open_adapted(&pair->paths, &err);
    assert_ok(checkpoint, err);
    checkpoint_close(checkpoint);
    hand_over(pair, &recorder);
    assert_ok(checkpoint = checkpoint_open_adapted(&pair->paths, &err), err);
    catalogue_forget_excerpts(&pair->received);
    return checkpoint;
}

static void part(Pair *pair) {
    volume_unmount(&pair->remote.volume);
    catalogue_free(&pair->recorded);
    catalogue_free(&pair->received);
}

static void compare(const Checkpoint *fed, const Checkpoint *local, TensorId tensor, Rect rect) {
    size_t count = (size_t)rect.rows.count * (size_t)rect.columns.count;
    float *values = calloc(2 * count, sizeof *values);
    Error err;
    require(values);
    assert_ok(checkpoint_read(fed, tensor, rect, values, &err) &&
                  checkpoint_read(local, tensor, rect, values + count, &err),
              err);
    assert_memory_equal(values, values + count, count * sizeof *values);
    free(values);
}

static Path fixture_path(const char *name) {
    Path path = {""};
    Error err;
    assert_ok(!name[0] || path_join(&path, FIXTURES, name, &err), err);
    return path;
}

/* Whole tensors, and strips of columns as ranks take them. */
static void check_fixture(const char *base, const char *adapter) {
    Pair pair = {.home = FIXTURES};
    Error err;
    Checkpoint *fed = open_fed(&pair, base, adapter);
    Checkpoint *local =
        checkpoint_open_adapted(&(ModelPaths){fixture_path(base), fixture_path(adapter)}, &err);
    assert_ok(local, err);
    if (pair.requests > (size_t)checkpoint_layout(local).files)
        fail_msg("opening %s took %zu requests", base, pair.requests);
    assert_int_equal(checkpoint_fingerprint(fed), checkpoint_fingerprint(local));
    const Model *model = checkpoint_model(local);
    for (int slot = 0; slot < model_tensor_slots(model); slot++) {
        TensorId tensor = model_slot_tensor(model, slot);
        if (!model_has(model, tensor))
            continue;
        Rect rect = model_rect(model, tensor);
        compare(fed, local, tensor, rect);
        rect.columns = (Range){rect.columns.count / 2, rect.columns.count - rect.columns.count / 2};
        compare(fed, local, tensor, rect);
    }
    assert_true(pair.bytes > 0);
    checkpoint_close(fed);
    checkpoint_close(local);
    part(&pair);
}

static void every_layout_and_encoding_reads_as_it_does_locally(void **state) {
    static const char *const NAMES[] = {"models/llama3",
                                        "models/gpt2",
                                        "models/mixtral",
                                        "gguf/every_type",
                                        "gguf/q4_k_m/model-00001-of-00003.gguf",
                                        "deepspeed-bloom/int8-tp8",
                                        "torch/bins",
                                        "torch/legacy-bin",
                                        "torch/views",
                                        "torch/megatron-core",
                                        "torch/megatron-deepspeed",
                                        "torch/megatron-legacy",
                                        "torch/meta",
                                        "shards-v2/every_type",
                                        "shards-v2/ct_fp4_llama",
                                        "quantized/awq_llama",
                                        "quantized/gptq4_act_order_mistral",
                                        "quantized/bnb_nf4_double_gpt2",
                                        "quantized/ct_int4_qwen3",
                                        "minifloats/mxfp4_gpt_oss",
                                        "minifloats/fp8_stacked_mixtral"};
    for (size_t i = 0; i < COUNT_OF(NAMES); i++)
        check_fixture(NAMES[i], "");
    check_fixture("models/llama", "adapters/plain");
}

static void a_local_base_is_not_fetched_with_its_adapter(void **state) {
    Pair pair = {.home = FIXTURES};
    Checkpoint *fed = open_fed(&pair, FIXTURES "/models/llama", "adapters/plain");
    assert_true(volume_of(FIXTURES "/models/llama/model.safetensors") == &LOCAL_VOLUME);
    assert_true(volume_of("adapters/plain/adapter_model.safetensors") == &pair.remote.volume);
    checkpoint_close(fed);
    part(&pair);
}

/* ---- One large file ---- */

enum { WORDS = 1 << 19, FILE_BYTES = WORDS * sizeof(uint32_t) };

/* Each word is its own number. "other" is looked at, but never opened. */
static int make_file(void **state) {
    static char home[32];
    static Pair pair;
    pair = (Pair){.home = mkdtemp(strcpy(home, "/tmp/llm-feed-XXXXXX")), .paths.base.text = "words"};
    require(pair.home);
    enter(home);
    FILE *words = fopen("words", "w");
    require(words && link("words", "other") == 0);
    for (uint32_t i = 0; i < WORDS; i++)
        fwrite(&i, sizeof i, 1, words);
    fclose(words);
    Recorder recorder;
    OpenFile file;
    Error err;
    start_recording(&pair, &recorder);
    assert_ok(volume_open("words", &file, &err) && file_exists("other"), err);
    volume_close(&file);
    hand_over(&pair, &recorder);
    *state = &pair;
    return 0;
}

static int remove_file(void **state) {
    Pair *pair = *state;
    part(pair);
    enter(pair->home);
    return unlink("words") | unlink("other") | chdir(ELSEWHERE) | rmdir(pair->home);
}

static void expected_stripes_come_in_few_requests_and_without_their_gaps(void **state) {
    static const Stripes CASES[] = {
        {400, 100, 1000, 2000}, {0, 4, 4, WORDS}, {8, 700 * KIB, MIB, 2}, {FILE_BYTES - 1600, 1600, 4096, 1}};
    Pair *pair = *state;
    uint32_t *words = malloc(FILE_BYTES);
    require(words);
    for (const Stripes *stripes = CASES; stripes < CASES + COUNT_OF(CASES); stripes++) {
        OpenFile file;
        Error err;
        pair->requests = pair->bytes = 0;
        assert_ok(volume_open("words", &file, &err), err);
        volume_expect(&file, TRACK_VALUES, *stripes);
        for (uint64_t i = 0, offset = stripes->offset; i < stripes->count; i++, offset += stripes->stride) {
            assert_ok(volume_read(&file, offset, stripes->length, words, &err), err);
            for (uint64_t word = 0; word < stripes->length / 4; word++)
                require(words[word] == offset / 4 + word);
        }
        volume_close(&file);
        assert_int_equal(pair->bytes, stripes->length * stripes->count);
        assert_in_range(pair->requests, 1, 4);
    }
    free(words);
}

static void only_bytes_of_files_that_were_opened_are_served(void **state) {
    static const struct {
        uint64_t entry;
        Stripes stripes;
    } REQUESTS[] = {{1, {0, 4, 4, 1}},
                    {2, {0, 4, 4, 1}},
                    {0, {FILE_BYTES - 3, 4, 4, 1}},
                    {0, {0, FEED_MAX_BYTES + 1, 0, 1}},
                    {0, {4, 4, UINT64_MAX, 2}},
                    {0, {0, 1ull << 32, 0, 1ull << 32}}};
    Error err;
    char out[8];
    for (size_t i = 0; i < COUNT_OF(REQUESTS); i++) {
        assert_false(fetch(*state, REQUESTS[i].entry, REQUESTS[i].stripes, out, &err));
        assert_non_null(strstr(err.message, "no part of the model"));
    }
}

static void a_file_that_changes_fails_the_next_read(void **state) {
    Pair *pair = *state;
    OpenFile file;
    Error err;
    uint32_t word;
    assert_ok(volume_open("words", &file, &err) && volume_read(&file, 0, sizeof word, &word, &err), err);
    enter(pair->home);
    assert_int_equal(truncate("words", FILE_BYTES + 1), 0);
    assert_false(volume_read(&file, 0, sizeof word, &word, &err));
    assert_non_null(strstr(err.message, "words changed while"));
    volume_close(&file);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_layout_and_encoding_reads_as_it_does_locally),
        cmocka_unit_test(a_local_base_is_not_fetched_with_its_adapter),
        cmocka_unit_test_setup_teardown(expected_stripes_come_in_few_requests_and_without_their_gaps,
                                        make_file, remove_file),
        cmocka_unit_test_setup_teardown(only_bytes_of_files_that_were_opened_are_served, make_file,
                                        remove_file),
        cmocka_unit_test_setup_teardown(a_file_that_changes_fails_the_next_read, make_file, remove_file),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
