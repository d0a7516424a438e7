/* Streams one answer. Usage: llm-example [PROMPT [ENDPOINT]] */
#include <llmclient.h>
#include <stdio.h>

static int fail(const LlmError *error) {
    fprintf(stderr, "llm-example: %s\n", error->message);
    return (int)error->kind;
}

int main(int argc, char **argv) {
    LlmError error;
    LlmClient *client = llm_connect(argc > 2 ? argv[2] : NULL, NULL, &error);
    if (!client)
        return fail(&error);
    LlmRequest request = LLM_REQUEST_INIT;
    request.prompt = argc > 1 ? argv[1] : "Once upon a time";
    request.max_tokens = 32;
    int status = llm_submit(client, &request, &error) ? 0 : fail(&error);

    const LlmEvent *event;
    while ((event = llm_next(client, -1))) {
        fwrite(event->text, 1, event->text_size, stdout);
        fflush(stdout);
        if (event->kind == LLM_EVENT_FAILED)
            status = fail(event->error);
    }
    putchar('\n');
    llm_close(client);
    return status;
}
