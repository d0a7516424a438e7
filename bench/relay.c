/* How fast the coordinator alone relays tokens. This program is both a replica, whose tokens cost nothing,
 * and the client that asks for them. The coordinator turns each into text, as for a real model. */
#include "client/llmclient.h"
#include "common/clock.h"
#include "common/log.h"
#include "common/settings/read.h"
#include "common/thread.h"
#include "worker/link.h"

#include <stdatomic.h>

enum { STREAMS = 200, TOKENS = 2500, VOCABULARY = 256, IDLE_MS = 20 };

typedef struct {
    const char *client_key;
} Options;

static const Option OPTIONS[] = {{.name = "client-key",
                                  OPTION_FIELD(Options, client_key),
                                  .kind = OPTION_BORROWED,
                                  .placeholder = "FILE",
                                  .help = "the client's key, where --key-file is the worker's"}};

static const Usage USAGE = {
    .name = "bench-relay",
    .summary = "Measures a coordinator that has no replica. Only the model's tokenizer is read.",
    .example = "llm-coordinator & bench-relay models/tiny",
    .settings = SETTING_BIT(SETTING_MODEL) | SETTINGS_OF_CLIENT,
    .options = OPTIONS,
    .option_count = COUNT_OF(OPTIONS),
};

static atomic_bool finished;

static int32_t token_at(int position) {
    return position * 7 % VOCABULARY;
}

/* Once every stream has come, sends a step's tokens in each message, as a real replica does. */
static void *replicate(void *link) {
    uint64_t ids[STREAMS];
    for (int count = 0; count < STREAMS;) {
        LinkCommand command;
        link_receive(link, IDLE_MS, &command);
        if (command.kind == LINK_FAILED)
            log_failure(&command.error);
        if (finished || command.kind == LINK_FAILED)
            return NULL;
        if (command.kind == LINK_SUBMIT)
            ids[count++] = command.request.id;
    }
    for (int position = 1; position <= TOKENS + 1; position++) {
        RequestEvent event = {.kind = position <= TOKENS ? EVENT_TOKEN : EVENT_LENGTH,
                              .position = position,
                              .token = {token_at(position), -1}};
        for (int i = 0; i < STREAMS; i++) {
            event.id = ids[i];
            link_report_event(link, &event);
        }
        link_flush(link);
    }
    return NULL;
}

static bool ask(LlmClient *client, Error *err) {
    LlmError cause;
    LlmRequest request = LLM_REQUEST_INIT;
    request.prompt_ids = &(int32_t){0};
    request.prompt_id_count = 1;
    for (int i = 0; i < STREAMS; i++)
        if (!llm_submit(client, &request, &cause))
            return error_runtime(err, "%s", cause.message);
    double start = 0;
    int tokens = 0;
    for (const LlmEvent *event; (event = llm_next(client, -1));) {
        if (event->kind == LLM_EVENT_FAILED)
            return error_runtime(err, "%s", event->error->message);
        if (event->kind == LLM_EVENT_TOKEN && event->token.id == token_at(event->position) && tokens++ == 0)
            start = clock_seconds();
    }
    if (tokens != STREAMS * TOKENS)
        return error_runtime(err, "%d right tokens came, not %d", tokens, STREAMS * TOKENS);
    printf("%.0f tokens a second, in %d streams of %d\n", tokens / (clock_seconds() - start), STREAMS,
           TOKENS);
    return true;
}

static bool measure(const Settings *settings, LlmClient *client, Error *err) {
    LinkReplica replica = {.model_folder = settings->model,
                           .family = "none",
                           .dtype = "none",
                           .device = "none",
                           .limits = {.vocabulary = VOCABULARY,
                                      .max_context = TOKENS + 1,
                                      .max_input_tokens = 1,
                                      .max_requests = STREAMS},
                           .ranks = &(LinkRank){.host = "bench-relay"},
                           .rank_count = 1};
    Link *link =
        text_files_read(settings->model, &replica.files, err) ? link_open(settings, &replica, err) : NULL;
    text_files_free(&replica.files);
    if (!link)
        return false;
    link_report_ready(link, 0);
    pthread_t thread;
    bool ok = thread_start(&thread, replicate, link, err);
    if (ok) {
        ok = ask(client, err);
        finished = true;
        pthread_join(thread, NULL);
    }
    link_close(link, NULL);
    return ok;
}

int main(int argc, char **argv) {
    log_set_program(USAGE.name);
    Settings settings;
    Options options = {0};
    Error err;
    if (!settings_read(&USAGE, argc, argv, &settings, &options, &err))
        return log_failure(&err);
    if (settings.help)
        return settings_print_help(&USAGE);
    LlmOptions connecting = LLM_OPTIONS_INIT;
    connecting.key_file = options.client_key;
    LlmError cause;
    LlmClient *client = llm_connect(settings.coordinator, &connecting, &cause);
    LlmStatus *status = client ? llm_status(client, &cause) : NULL;
    bool ok = (status || error_runtime(&err, "%s", cause.message)) &&
              (status->replica_count == 0 ||
               error_input(&err, "that coordinator has replicas. Start one for this measurement alone")) &&
              measure(&settings, client, &err);
    llm_status_free(status);
    llm_close(client);
    return ok ? 0 : log_failure(&err);
}
