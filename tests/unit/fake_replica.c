/* A replica with no model, on the real link. It answers by repeating the prompt's ids, one a step.
 *
 * The log-probability at position p is -p / 8, and alternative k is id k at -k. Id EOS_ID, or --end-id, ends
 * an answer, and a prompt that starts with FAILING_ID fails, and POISON_ID kills the replica that would give
 * it. The whole pages of a prompt count as cached. It prints each command that it gets. SIGTERM stops it,
 * SIGUSR1 ends
 * --hold, and SIGUSR2 makes it fail. */
#include "tests/unit/fake_replica.h"

#include "common/log.h"
#include "worker/link.h"

#include <getopt.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { MAX_RUNNING = 256, IDLE_MS = 100 };

typedef struct {
    Request request; /* owns its tokens */
    int generated;
} Running;

static Link *the_link;
static Running running[MAX_RUNNING];
static int running_count, step_ms;
static int pause_at = INT_MAX; /* no answer gets more tokens */
static int gather;             /* no step is taken with fewer requests */
static bool holds;
static uint64_t weights_digest;
static volatile sig_atomic_t caught;

static int32_t end_id = EOS_ID;
static LinkRank ranks[] = {{"node-a", 0, 0, 3, {0, 5}, {0, 7}, 1000, 200},
                           {"node-b", 42, 1, 4, {5, 6}, {1, 2}, 5000000000, 300}};
static LinkReplica replica = {.traits = {.items = {{"activation", "silu"}}, .count = 1},
                              .family = "echo",
                              .dtype = "fp16",
                              .device = "cpu",
                              .end_tokens = &end_id,
                              .end_token_count = 1,
                              .limits = {FAKE_VOCABULARY, FAKE_CONTEXT, FAKE_CONTEXT, 64, 8, 9},
                              .tp = 1,
                              .pp = 2,
                              .ranks = ranks,
                              .rank_count = COUNT_OF(ranks)};

static void report_token(const Request *request, RequestEventKind kind, int position) {
    TokenLogprob top[MAX_TOP_LOGPROBS];
    for (int k = 0; k < request->top_logprobs; k++)
        top[k] = (TokenLogprob){k, (float)-k};
    TokenLogprob token = {request->tokens[position % request->prompt_count], (float)-position / 8};
    int cached = request->no_cache ? 0 : request->prompt_count / 16 * 16;
    link_report_event(the_link, &(RequestEvent){request->id, kind, position, token, top,
                                                request->top_logprobs, cached, NULL});
}

static void drop(int index) {
    free((void *)running[index].request.tokens);
    memmove(&running[index], &running[index + 1], (size_t)(--running_count - index) * sizeof *running);
}

static void print_steering(const Request *request, Span grammar) {
    printf(
        "  min_p=%g min_tokens=%d priority=%d cache_space=%llx grammar=%zu biases=", request->sampling.min_p,
        request->min_tokens, request->priority, (unsigned long long)request->cache_space, grammar.size);
    for (int i = 0; i < request->bias_count; i++)
        printf("%s%d:%g", i ? "," : "", request->biases[i].token, request->biases[i].amount);
    puts(",");
}

static void submit(Request request, Span grammar) {
    const Sampling *sampling = &request.sampling;
    printf("submit seed=%llu choice=%u top_k=%d temperature=%g top_p=%g penalties=%g,%g,%g\n"
           "  typical_p=%g max_tokens=%d client=%llx\n",
           (unsigned long long)sampling->seed, sampling->choice, sampling->top_k, sampling->temperature,
           sampling->top_p, sampling->repetition_penalty, sampling->frequency_penalty,
           sampling->presence_penalty, sampling->typical_p, request.max_tokens,
           (unsigned long long)request.client);
    print_steering(&request, grammar);
    if (request.tokens[0] == FAILING_ID) {
        Error error = {ERROR_RUNTIME, "the logits are not finite"};
        link_report_event(the_link, &(RequestEvent){.id = request.id, .kind = EVENT_FAILED, .error = &error});
        return;
    }
    size_t size = (size_t)request.token_count * sizeof *request.tokens;
    void *tokens = malloc(size);
    if (!tokens || running_count == MAX_RUNNING)
        abort();
    request.tokens = memcpy(tokens, request.tokens, size);
    if (request.max_tokens < 0)
        request.max_tokens = replica.limits.max_context - request.prompt_count;
    for (int position = 1; request.prompt_logprobs && position < request.prompt_count; position++)
        report_token(&request, EVENT_PROMPT_TOKEN, position);
    running[running_count++] = (Running){request, request.token_count - request.prompt_count};
}

static void cancel(uint64_t id) {
    puts("cancel");
    for (int i = running_count - 1; i >= 0; i--)
        if (running[i].request.id == id)
            drop(i);
}

/* False once the request has ended. */
static bool step(Running *entry) {
    const Request *request = &entry->request;
    RequestEventKind end = EVENT_LENGTH;
    if (entry->generated < request->max_tokens) {
        int position = request->prompt_count + entry->generated++;
        if (request->tokens[position % request->prompt_count] == POISON_ID) {
            printf("poisoned among %d\n", running_count);
            raise(SIGKILL);
        }
        report_token(request, EVENT_TOKEN, position);
        if (request->tokens[position % request->prompt_count] != end_id || request->ignore_eos)
            return true;
        end = EVENT_EOS;
    }
    link_report_event(the_link, &(RequestEvent){.id = request->id, .kind = end});
    return false;
}

static void drop_all(void) {
    while (running_count)
        drop(running_count - 1);
}

static bool can_step(void) {
    return running_count > 0 && running_count >= gather && running[0].generated < pause_at;
}

static bool serve(Error *err) {
    for (LinkCommand command; caught != SIGTERM;) {
        if (caught == SIGUSR2)
            return error_input(err, "the disk caught fire");
        if (holds && caught == SIGUSR1) {
            link_report_ready(the_link, weights_digest);
            holds = false;
        }
        link_receive(the_link, can_step() ? step_ms : IDLE_MS, &command);
        switch (command.kind) {
        case LINK_SUBMIT: submit(command.request, command.grammar); break;
        case LINK_CANCEL: cancel(command.request.id); break;
        case LINK_CANCEL_ALL:
            puts("cancel all");
            drop_all();
            break;
        case LINK_STOP: return true;
        case LINK_FAILED: *err = command.error; return false;
        case LINK_NOTHING:
            for (int i = running_count - 1; can_step() && i >= 0; i--)
                if (!step(&running[i]))
                    drop(i);
        }
        link_flush(the_link);
        link_report_tally(the_link, (Tally){.pages = running_count});
    }
    return true;
}

static Settings settings = {.silence_timeout = 10};

static void read_flags(int argc, char **argv) {
    static const struct option FLAGS[] = {
        {"coordinator", 1, NULL, 'c'},     {"model", 1, NULL, 'm'},    {"dtype", 1, NULL, 'd'},
        {"fingerprint", 1, NULL, 'f'},     {"context", 1, NULL, 'x'},  {"step-ms", 1, NULL, 's'},
        {"pause-at", 1, NULL, 'p'},        {"gather", 1, NULL, 'g'},   {"hold", 0, NULL, 'h'},
        {"silence-timeout", 1, NULL, 't'}, {"key-file", 1, NULL, 'k'}, {"weights", 1, NULL, 'w'},
        {"no-traits", 0, NULL, 'n'},       {"end-id", 1, NULL, 'e'},   {"name", 1, NULL, 'N'},
        {"served-name", 1, NULL, 'S'},     {"version", 1, NULL, 'V'},  {0}};
    for (int flag; (flag = getopt_long(argc, argv, "", FLAGS, NULL)) != -1;)
        switch (flag) {
        case 'c': snprintf(settings.coordinator, sizeof settings.coordinator, "%s", optarg); break;
        case 'k': snprintf(settings.key_file, sizeof settings.key_file, "%s", optarg); break;
        case 't': settings.silence_timeout = strtof(optarg, NULL); break;
        case 'm': replica.model_folder = optarg; break;
        case 'N': replica.name = optarg; break;
        case 'S': replica.served_name = optarg; break;
        case 'V': replica.version = optarg; break;
        case 'd': replica.dtype = optarg; break;
        case 'f': replica.fingerprint = strtoull(optarg, NULL, 10); break;
        case 'w': weights_digest = strtoull(optarg, NULL, 10); break;
        case 'x': replica.limits.max_context = (int)strtol(optarg, NULL, 10); break;
        case 's': step_ms = (int)strtol(optarg, NULL, 10); break;
        case 'p': pause_at = (int)strtol(optarg, NULL, 10); break;
        case 'e': end_id = (int32_t)strtol(optarg, NULL, 10); break;
        case 'g': gather = (int)strtol(optarg, NULL, 10); break;
        case 'n': replica.traits.count = 0; break; /* as version 0.1 */
        case 'h': holds = true; break;
        default: abort();
        }
}

static void catch_signal(int number) {
    caught = number;
}

int main(int argc, char **argv) {
    signal(SIGTERM, catch_signal);
    signal(SIGUSR1, catch_signal);
    signal(SIGUSR2, catch_signal);
    setvbuf(stdout, NULL, _IOLBF, 0);
    log_set_program("fake_replica");
    ranks[0].pid = getpid();
    Error err;
    read_flags(argc, argv);
    if (text_files_read(replica.model_folder, &replica.files, &err))
        the_link = link_open(&settings, &replica, &err);
    text_files_free(&replica.files);
    if (!the_link)
        return log_failure(&err);
    if (holds)
        link_report_progress(the_link, 0.5);
    else
        link_report_ready(the_link, weights_digest);
    puts("started");
    bool ok = serve(&err);
    drop_all();
    link_close(the_link, ok ? NULL : &err);
    return ok ? 0 : log_failure(&err);
}
