#include "cli/doctor/gpu_check.h"

#include "cli/launch/words.h"
#include "common/file.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { PART_SECONDS = 470 };

/* It lies beside us in a build and in the bundle, and in libexec/ once installed. */
static bool find_check(Path *out, Error *err) {
    static const char *const PLACES[] = {"gpu-check", "../libexec/gpu-check"};
    Path own;
    if (!realpath("/proc/self/exe", own.text))
        return error_runtime(err, "cannot find my own folder through /proc: %s", strerror(errno));
    *strrchr(own.text, '/') = '\0';
    for (size_t i = 0; i < COUNT_OF(PLACES); i++) {
        if (!path_join(out, own.text, PLACES[i], err))
            return false;
        if (file_exists(out->text))
            return true;
    }
    return error_input(
        err,
        "this copy has no GPU check: gpu-check is not in %.400s, nor in ../libexec. Build with the "
        "CUDA Toolkit, or make the bundle with --cuda",
        own.text);
}

bool gpu_check_become(const OptionList *parts, const char *output, Error *err) {
    Path check;
    if (!find_check(&check, err))
        return false;
    Words command = {0};
    words_add(&command, "%s", check.text);
    words_add(&command, "--seconds");
    words_add(&command, "%d", PART_SECONDS);
    words_add(&command, "--output");
    words_add(&command, "%s", output ? output : "gpu-check.json");
    for (size_t i = 0; i < parts->count; i++)
        words_add(&command, "%s", parts->items[i]);
    if (command.incomplete) {
        error_no_memory(err);
    } else {
        execv(check.text, command.items);
        error_runtime(err, "cannot run %.400s: %s", check.text, strerror(errno));
    }
    words_free(&command);
    return false;
}
