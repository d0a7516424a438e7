/* A file that changes after a checkpoint was opened fails the next read, in every container. */
#include "checkpoint/checkpoint.h"
#include "common/file.h"
#include "tests/unit/unit.h"

#include <dirent.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/sendfile.h>
#include <sys/stat.h>
#include <unistd.h>

typedef void (*Change)(const char *original, const char *path);

/* Leaves the size and the time of modification as the original has them, as `cp -p` would. */
static void write_in_place(const char *original, const char *path) {
    int from = open(original, O_RDONLY), to = open(path, O_WRONLY | O_CREAT, 0600);
    struct stat status;
    require(from >= 0 && to >= 0 && fstat(from, &status) == 0);
    assert_int_equal(sendfile(to, from, NULL, (size_t)status.st_size), status.st_size);
    assert_int_equal(futimens(to, (struct timespec[]){status.st_atim, status.st_mtim}), 0);
    close(from);
    close(to);
}

static void rename_over(const char *original, const char *path) {
    char beside[sizeof(Path) + 8];
    snprintf(beside, sizeof beside, "%s.new", path);
    write_in_place(original, beside);
    assert_int_equal(rename(beside, path), 0);
}

static void cut_short(const char *original, const char *path) {
    assert_int_equal(truncate(path, 16), 0);
}

static void remove_file(const char *original, const char *path) {
    assert_int_equal(unlink(path), 0);
}

static void change_each_file(const char *fixture, const char *copy, Change change) {
    DIR *folder = opendir(fixture);
    require(folder);
    Error err;
    for (struct dirent *entry; (entry = readdir(folder));) {
        Path original, path;
        require(path_join(&original, fixture, entry->d_name, &err) &&
                path_join(&path, copy, entry->d_name, &err));
        if (entry->d_name[0] != '.')
            change(original.text, path.text);
    }
    closedir(folder);
}

static void expect_noticed(const char *fixture, Change change) {
    char copy[] = "/tmp/llm-test-XXXXXX";
    require(mkdtemp(copy));
    change_each_file(fixture, copy, write_in_place);
    Error err;
    Checkpoint *checkpoint = checkpoint_open(copy, &err);
    assert_ok(checkpoint, err);
    const TensorId tensor = {.part = PART_DOWN};
    const Rect corner = {{0, 1}, {0, 4}};
    float values[4];
    assert_ok(checkpoint_read(checkpoint, tensor, corner, values, &err), err);

    usleep(20000); /* A file's times advance only with the kernel's tick. */
    change_each_file(fixture, copy, change);
    assert_false(checkpoint_read(checkpoint, tensor, corner, values, &err));
    assert_non_null(strstr(err.message, "changed while the model was being read"));
    assert_non_null(strstr(err.message, copy));
    checkpoint_close(checkpoint);
    change_each_file(fixture, copy, remove_file);
    assert_int_equal(rmdir(copy), 0);
}

static void a_changed_file_fails_the_read(void **state) {
    static const char *const FOLDERS[] = {FIXTURES "/models/llama3",    FIXTURES "/torch/bins",
                                          FIXTURES "/torch/legacy-bin", FIXTURES "/torch/meta",
                                          FIXTURES "/shards-v1/int4",   FIXTURES "/quantized/awq_llama"};
    static const Change CHANGES[] = {write_in_place, rename_over, cut_short};
    for (size_t i = 0; i < COUNT_OF(FOLDERS) * COUNT_OF(CHANGES); i++)
        expect_noticed(FOLDERS[i / COUNT_OF(CHANGES)], CHANGES[i % COUNT_OF(CHANGES)]);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(a_changed_file_fails_the_read)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
