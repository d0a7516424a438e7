#include "tests/gpu_check/script.h"

#include "common/clock.h"
#include "common/file.h"
#include "tests/gpu_check/agenda.h"
#include "tests/gpu_check/results.h"
#include "tests/gpu_check/rig.h"

#include <errno.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <unistd.h>

typedef struct {
    char *words[16 + MOST_FILTERS];
    int count;
} CommandLine;

PRINTF_LIKE(2) static void add_word(CommandLine *line, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    int length = vasprintf(&line->words[line->count++], format, arguments);
    va_end(arguments);
    if (length < 0)
        fail("out of memory");
}

Outcome script_run(const Script *script) {
    Path self;
    if (!realpath("/proc/self/exe", self.text))
        fail("cannot find my own folder through /proc: %s", strerror(errno));
    int folder_length = (int)(strrchr(self.text, '/') - self.text);
    CommandLine line = {0};
    add_word(&line, "%s", script->python);
    add_word(&line, "-uB"); /* no buffering, and nothing written beside the scripts */
    add_word(&line, "%.*s/../share/llm-cluster/gpu-check/%s_part.py", folder_length, self.text, script->name);
    add_word(&line, "--check=%s", self.text);
    add_word(&line, "--run=%s", results_run());
    add_word(&line, "--gpus=%d", script->gpus);
    add_word(&line, "--layers=%d", agenda.layers);
    if (agenda.deadline > 0)
        add_word(&line, "--seconds=%f", agenda.deadline - clock_seconds());
    if (script->output)
        add_word(&line, "--output=%s", script->output);
    if (script->programs)
        add_word(&line, "--programs=%s", script->programs);
    if (agenda.small)
        add_word(&line, "--small");
    if (agenda.simulated)
        add_word(&line, "--simulated");
    if (agenda.lists)
        add_word(&line, "--list");
    for (int i = 0; i < agenda.filter_count; i++)
        add_word(&line, "--only=%s", agenda.filters[i]);
    prctl(PR_SET_PDEATHSIG, SIGTERM); /* so that it can remove its files */
    execvp(script->python, line.words);
    result_skip(script->name, "cannot run %.200s: %s. Name a Python with --python", script->python,
                strerror(errno));
    for (int i = 0; i < line.count; i++)
        free(line.words[i]);
    return OUTCOME_SKIPPED;
}
