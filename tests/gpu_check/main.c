/* The program behind tests/gpu-check.sh. A process that has used CUDA cannot fork, so only children do. */
#include "common/clock.h"
#include "tests/gpu_check/compare.h"
#include "tests/gpu_check/ranks.h"
#include "tests/gpu_check/timing.h"

#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

enum { MOST_GPUS = 64 };

static const struct {
    const char *name;
    bool (*run)(bool small);
} CHECKS[] = {
    {"matmul", check_matmul},   {"rows", check_rows},           {"attention", check_attention},
    {"experts", check_experts}, {"recurrent", check_recurrent}, {"entries", check_entries},
    {"heads", check_heads},     {"streams", check_streams},     {"sampling", check_sampling},
    {"forward", check_forward},
};

/* Shared with the children. */
typedef struct {
    bool small;
    unsigned checks; /* a bit for each that was named */
    double deadline;
    int gpus;
    Meeting meeting;
} Job;

typedef bool Work(Job *job, int rank);

static bool find_gpus(Job *job, int rank) {
    (void)rank;
    int count = cuda_count_gpus(&failure);
    if (count == 0)
        fail("there is no GPU to check: %s", failure.message);
    job->gpus = MIN(count, MOST_GPUS);
    Rig rig = rig_open_gpu(0, DTYPE_FP16, false);
    printf("%d GPU%s; the first is %s\n", count, count == 1 ? "" : "s", rig.backend->name);
    rig_close(&rig);
    return true;
}

static bool check_operations(Job *job, int rank) {
    (void)rank;
    bool passed = true;
    for (size_t i = 0; i < COUNT_OF(CHECKS); i++)
        if (!job->checks || job->checks & 1u << i)
            passed = CHECKS[i].run(job->small) && passed;
    return passed;
}

static bool check_nccl(Job *job, int rank) {
    check_rank(&job->meeting, rank, job->gpus, job->small);
    return true;
}

static bool time_kernels(Job *job, int rank) {
    (void)rank;
    report_speed(job->small);
    report_mixer_speed(job->small);
    return true;
}

static pid_t start(Job *job, Work *work, int rank) {
    pid_t child = fork();
    if (child < 0)
        fail("cannot fork: %s", strerror(errno));
    if (child > 0)
        return child;
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    if (job->deadline > 0)
        alarm((unsigned)MAX(job->deadline - clock_seconds(), 1));
    exit(work(job, rank) ? 0 : ERROR_RUNTIME);
}

/* The first child to fail ends the others. */
static bool run(Job *job, Work *work, int processes) {
    pid_t children[MOST_GPUS];
    for (int rank = 0; rank < processes; rank++)
        children[rank] = start(job, work, rank);
    bool passed = true;
    int status;
    for (pid_t ended; (ended = wait(&status)) > 0;) {
        if (passed && WIFSIGNALED(status))
            printf("\nFAILED: %s\n",
                   WTERMSIG(status) == SIGALRM ? "out of time" : strsignal(WTERMSIG(status)));
        passed &= status == 0;
        for (int rank = 0; rank < processes; rank++) {
            if (children[rank] == ended)
                children[rank] = 0;
            else if (children[rank] && !passed)
                kill(children[rank], SIGKILL);
        }
    }
    return passed;
}

static const struct {
    const char *name;
    Work *work;
} PARTS[] = {{"ops", check_operations}, {"speed", time_kernels}, {"nccl", check_nccl}};

static bool choose_check(Job *job, const char *word) {
    for (size_t i = 0; i < COUNT_OF(CHECKS); i++) {
        if (strncmp(word, "ops:", 4) == 0 && strcmp(word + 4, CHECKS[i].name) == 0) {
            job->checks |= 1u << i;
            return true;
        }
    }
    return false;
}

/* A bit for each part that is wanted, or 0 for bad usage. */
static unsigned parse(char **words, Job *job) {
    unsigned parts = 0;
    for (; *words; words++) {
        size_t part = 0;
        while (part < COUNT_OF(PARTS) && strcmp(*words, PARTS[part].name) != 0)
            part++;
        if (part < COUNT_OF(PARTS))
            parts |= 1u << part;
        else if (choose_check(job, *words))
            parts |= 1;
        else if (strcmp(*words, "--small") == 0)
            job->small = true;
        else if (strcmp(*words, "--seconds") == 0 && words[1])
            job->deadline = clock_seconds() + strtod(*++words, NULL);
        else
            return 0;
    }
    return parts ? parts : ~0u;
}

int main(int argc, char **argv) {
    setvbuf(stdout, NULL, _IOLBF, 0);
    Job *job = mmap(NULL, sizeof *job, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (job == MAP_FAILED)
        fail("out of memory");
    unsigned parts = parse(argv + (argc > 0), job);
    if (!parts) {
        fputs("Usage: gpu-check [--small] [--seconds LIMIT] [ops[:CHECK]] [speed] [nccl]\n", stderr);
        return ERROR_INPUT;
    }
    if (!run(job, find_gpus, 1))
        return ERROR_INPUT;
    bool passed = true;
    for (size_t part = 0; part < COUNT_OF(PARTS); part++) {
        if (parts & 1u << part) {
            putchar('\n');
            passed =
                run(job, PARTS[part].work, PARTS[part].work == check_nccl ? count_ranks(job->gpus) : 1) &&
                passed;
        }
    }
    puts(passed ? "\nPassed" : "\nFAILED");
    return passed ? 0 : ERROR_RUNTIME;
}
