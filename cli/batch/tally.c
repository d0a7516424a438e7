#include "cli/batch/tally.h"

#include "cli/progress.h"
#include "common/clock.h"
#include "common/log.h"

#include <inttypes.h>

static void report_repeats(BatchTally *tally) {
    progress_clear();
    if (tally->repeats > 0)
        log_line("%zu more failed in the same way", tally->repeats);
    tally->repeats = 0;
}

static void report_failure(BatchTally *tally, const PrintedAnswer *answer) {
    /* A cluster that dies fails every request alike. */
    if (answer->failure.kind == ERROR_RUNTIME &&
        strcmp(answer->failure.message, tally->last_failure.message) == 0) {
        tally->repeats++;
        return;
    }
    report_repeats(tally);
    tally->last_failure = answer->failure;
    if (answer->line > 0)
        log_line("%s line %d: %s", tally->input, answer->line, answer->failure.message);
    else
        log_failure(&answer->failure);
    if (tally->outcome != ERROR_RUNTIME)
        tally->outcome = answer->failure.kind;
}

void tally_add(BatchTally *tally, const BatchItem *item) {
    if (item_has_failed(item)) {
        tally->failed++;
        report_failure(tally, &item->answer);
        return;
    }
    const json_t *used = json_member(json_member(item->reply.body, "usage"), "completion_tokens");
    tally->tokens += (uint64_t)(used ? json_integer_value(used) : item->answer.done.generated_tokens);
    tally->answered++;
}

static size_t count_ended(const BatchTally *tally) {
    return tally->kept + tally->answered + tally->failed;
}

void tally_show_progress(const BatchTally *tally) {
    if (!tally->is_shown)
        return;
    char text[128];
    snprintf(text, sizeof text, "%zu of %zu answered, %zu failed", tally->kept + tally->answered,
             tally->total, tally->failed);
    progress_show(text, (double)count_ended(tally) / (double)tally->total);
}

void tally_end(BatchTally *tally, const char *output) {
    report_repeats(tally);
    size_t left = tally->total - count_ended(tally);
    if (!tally->is_shown || (left > 0 && count_ended(tally) == tally->kept))
        return;
    char earlier[48] = "";
    if (tally->kept > 0)
        snprintf(earlier, sizeof earlier, " (%zu earlier)", tally->kept);
    log_line("%zu of %zu answered%s, %zu failed; %" PRIu64 " tokens in %.1f s", tally->kept + tally->answered,
             tally->total, earlier, tally->failed, tally->tokens, clock_seconds() - tally->start);
    if (output && left + tally->failed > 0)
        log_line("%s has the answers so far. The same command asks for the other %zu", output,
                 left + tally->failed);
}
