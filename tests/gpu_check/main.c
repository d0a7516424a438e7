/* The program behind tests/gpu-check.sh and `llm-cluster doctor --gpu-check`. */
#include "common/clock.h"
#include "tests/gpu_check/agenda.h"
#include "tests/gpu_check/compare.h"
#include "tests/gpu_check/facts.h"
#include "tests/gpu_check/ranks.h"
#include "tests/gpu_check/results.h"
#include "tests/gpu_check/script.h"
#include "tests/gpu_check/speed.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

static const char USAGE[] =
    "Usage: gpu-check [OPTION...] [ops[:CHECK]] [speed] [nccl] [torch] [serve]\n"
    "\n"
    "Checks and times the CUDA backend on this host's GPUs. With no part named, it runs them all.\n"
    "\n"
    "  --output FILE      add the results to this JSON file\n"
    "  --seconds N        the limit of each part (default: 0, for none)\n"
    "  --spent N          take so many seconds from the first part's limit\n"
    "  --only WORDS       run only the cases whose names have all these words; may be repeated\n"
    "  --list             name the cases, and run none\n"
    "  --small            use sizes that a simulator has time for\n"
    "  --layers N         give models at most so many layers, at their real widths\n"
    "  --once             run each case once on the GPU, with no warm-up and no repeat\n"
    "  --python PROGRAM   for torch and serve (default: python3)\n"
    "  --programs FOLDER  where serve finds llm-cluster (default: beside this, or on PATH)\n";

static const struct {
    const char *name;
    bool (*run)(bool small);
} CHECKS[] = {
    {"matmul", check_matmul},   {"rows", check_rows},           {"attention", check_attention},
    {"experts", check_experts}, {"recurrent", check_recurrent}, {"entries", check_entries},
    {"heads", check_heads},     {"streams", check_streams},     {"sampling", check_sampling},
    {"forward", check_forward}, {"weights", check_weights},
};

/* Shared with the children. */
typedef struct {
    unsigned parts, checks; /* a bit for each that was named */
    int seconds, spent;
    Script script;
    HostFacts host;
    Meeting meeting;
} Job;

/* ---- The parts ---- */

static Outcome find_gpus(void *context, int rank) {
    (void)rank;
    Job *job = context;
    job->host = report_host();
    job->host.gpus = MIN(job->host.gpus, MOST_CHILDREN);
    return OUTCOME_PASSED;
}

static Outcome check_operations(void *context, int rank) {
    (void)rank;
    const Job *job = context;
    bool passed = true;
    for (size_t i = 0; i < COUNT_OF(CHECKS); i++)
        if (!job->checks || job->checks & 1u << i)
            passed = CHECKS[i].run(agenda.small) && passed;
    return !passed ? OUTCOME_FAILED : agenda.matches ? OUTCOME_PASSED : OUTCOME_NO_SUCH_CASE;
}

static Outcome time_kernels(void *context, int rank) {
    (void)context, (void)rank;
    report_speed();
    return agenda.matches ? OUTCOME_PASSED : OUTCOME_NO_SUCH_CASE;
}

static Outcome check_nccl(void *context, int rank) {
    Job *job = context;
    return check_rank(&job->meeting, rank, job->host.gpus, agenda.small) ? OUTCOME_PASSED : OUTCOME_SKIPPED;
}

static Outcome run_script(void *context, int rank) {
    (void)rank;
    const Job *job = context;
    Script script = job->script;
    script.gpus = job->host.gpus;
    return script_run(&script);
}

typedef struct {
    const char *name;
    Work *work;
} CheckPart;

static const CheckPart CHECK_PARTS[] = {{"ops", check_operations},
                                        {"speed", time_kernels},
                                        {"nccl", check_nccl},
                                        {"torch", run_script},
                                        {"serve", run_script}};

static Outcome run_part(Job *job, const CheckPart *part) {
    bool has_ranks = part->work == check_nccl;
    if (has_ranks && !agenda_wants(part->name))
        return OUTCOME_NO_SUCH_CASE;
    if (has_ranks && agenda.lists) {
        puts(part->name);
        return OUTCOME_PASSED;
    }
    agenda.matches = 0;
    double start = clock_seconds();
    agenda.deadline = job->seconds ? start + MAX(job->seconds - job->spent, 1) : 0;
    job->spent = 0;
    job->script.name = part->name;
    results_set_part(part->name);
    if (!agenda.lists)
        printf("\n== %s\n", part->name);
    Outcome outcome = children_run(part->work, job, has_ranks ? count_ranks(job->host.gpus) : 1);
    Result result = result_begin("the whole part", outcome == OUTCOME_PASSED   ? "ok"
                                                   : outcome == OUTCOME_FAILED ? "failed"
                                                                               : "skipped");
    result_number(&result, "seconds", clock_seconds() - start);
    result_save(&result);
    return outcome;
}

/* ---- The command line ---- */

static bool choose_part(Job *job, const char *word) {
    for (size_t i = 0; i < COUNT_OF(CHECK_PARTS); i++) {
        if (strcmp(word, CHECK_PARTS[i].name) == 0) {
            job->parts |= 1u << i;
            return true;
        }
    }
    for (size_t i = 0; i < COUNT_OF(CHECKS); i++) {
        if (strncmp(word, "ops:", 4) == 0 && strcmp(word + 4, CHECKS[i].name) == 0) {
            job->checks |= 1u << i;
            job->parts |= 1;
            return true;
        }
    }
    return false;
}

static bool set_switch(const char *word) {
    bool *field = strcmp(word, "--small") == 0  ? &agenda.small
                  : strcmp(word, "--once") == 0 ? &agenda.once
                  : strcmp(word, "--list") == 0 ? &agenda.lists
                                                : NULL;
    return field && (*field = true);
}

static bool set_number(Job *job, const char *word, const char *value) {
    int *field = strcmp(word, "--seconds") == 0  ? &job->seconds
                 : strcmp(word, "--spent") == 0  ? &job->spent
                 : strcmp(word, "--layers") == 0 ? &agenda.layers
                                                 : NULL;
    char *end;
    double number = strtod(value, &end);
    if (!field || end == value || *end || !(number >= 0 && number <= INT32_MAX))
        return false;
    *field = (int)ceil(number);
    return true;
}

static bool set_text(Job *job, const char *word, const char *value) {
    if (strcmp(word, "--only") == 0 && agenda.filter_count < MOST_FILTERS)
        agenda.filters[agenda.filter_count++] = value;
    else if (strcmp(word, "--output") == 0)
        job->script.output = value;
    else if (strcmp(word, "--python") == 0)
        job->script.python = value;
    else if (strcmp(word, "--programs") == 0)
        job->script.programs = value;
    else
        return false;
    return true;
}

static void parse(char **words, Job *job) {
    for (; *words; words++) {
        if (strcmp(*words, "--help") == 0 || strcmp(*words, "-h") == 0) {
            fputs(USAGE, stdout);
            exit(0);
        }
        if (choose_part(job, *words) || set_switch(*words))
            continue;
        if (!words[1] || !(set_number(job, *words, words[1]) || set_text(job, *words, words[1]))) {
            fprintf(stderr, "gpu-check: '%s' is unknown, or lacks a valid value\n\n%s", *words, USAGE);
            exit(ERROR_INPUT);
        }
        words++;
    }
}

/* False if there is no GPU. */
static bool survey_host(Job *job) {
    results_run();
    results_set_part("host");
    if (job->script.output)
        results_open(job->script.output);
    agenda.deadline = job->seconds ? clock_seconds() + job->seconds : 0;
    if (children_run(find_gpus, job, 1) != OUTCOME_PASSED)
        return false;
    agenda.simulated = job->host.simulated;
    return true;
}

int main(int argc, char **argv) {
    setvbuf(stdout, NULL, _IOLBF, 0);
    Job *job = mmap(NULL, sizeof *job, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (job == MAP_FAILED)
        fail("out of memory");
    job->script.python = "python3";
    parse(argv + (argc > 0), job);
    if (!agenda.lists && !survey_host(job))
        return ERROR_INPUT;
    bool passed = true, has_cases = false;
    for (size_t i = 0; i < COUNT_OF(CHECK_PARTS); i++) {
        if (job->parts && !(job->parts & 1u << i))
            continue;
        Outcome outcome = run_part(job, &CHECK_PARTS[i]);
        passed &= outcome != OUTCOME_FAILED;
        has_cases |= outcome != OUTCOME_NO_SUCH_CASE;
    }
    if (!has_cases) {
        fputs("gpu-check: no case has the words of --only. --list names them all\n", stderr);
        return ERROR_INPUT;
    }
    if (!agenda.lists && job->script.output)
        printf("\nThe results are in %s\n", job->script.output);
    if (!agenda.lists)
        puts(passed ? "\nPassed" : "\nFAILED");
    return passed ? 0 : ERROR_RUNTIME;
}
