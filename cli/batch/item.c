#include "cli/batch/item.h"

#include "cli/output.h"

void item_take_event(BatchItem *item, const LlmEvent *event) {
    PrintedAnswer *answer = &item->answer;
    if (!item->openai.url) {
        answer_add(answer, event);
        return;
    }
    answer->ended = true;
    if (event->kind == LLM_EVENT_FAILED)
        session_error(event->error, &answer->failure);
    else
        openai_reply_read(event->http_status, (Span){event->text, event->text_size}, &item->reply,
                          &answer->failure);
}

void item_reset(BatchItem *item) {
    answer_free(&item->answer);
    openai_line_free(&item->openai);
    json_decref(item->reply.body);
    item->reply = (OpenaiReply){0};
}

static json_t *describe_own(BatchItem *item, const char *stamp) {
    json_t *described = answer_describe(&item->answer);
    if (!stamp)
        return described;
    json_t *line = json_pack("{s:s, s:i}", STAMP_KEY, stamp, "line", item->answer.line);
    if (json_object_update(line, described) != 0) {
        json_decref(line);
        line = NULL;
    }
    json_decref(described);
    return line;
}

bool item_describe(BatchItem *item, ResultStamp stamp, bool is_saved, Bytes *out, Error *err) {
    StampText text = stamp_text(stamp);
    json_t *line = item->openai.url
                       ? openai_result(&item->openai, text.text, item->reply, &item->answer.failure)
                       : describe_own(item, is_saved ? text.text : NULL);
    FILE *stream = line ? open_memstream(&out->data, &out->size) : NULL;
    bool ok = stream && output_write_json(stream, line, "id", item->answer.id);
    json_decref(line);
    return (stream && fclose(stream) == 0 && ok) || error_no_memory(err);
}

void item_free(BatchItem *item) {
    item_reset(item);
    *item = (BatchItem){0};
}
