/* The part of a request that becomes a Submit's Wishes. */
#include "client/translate.h"

#include "common/file.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

_Static_assert((int)LLM_TOOLS_UNREAD == WIRE__CALLING__UNREAD &&
                   (int)LLM_TOOLS_NONE == WIRE__CALLING__FORBIDDEN &&
                   (int)LLM_TOOLS_AUTO == WIRE__CALLING__ALLOWED &&
                   (int)LLM_TOOLS_REQUIRED == WIRE__CALLING__REQUIRED,
               "same values");

static ProtobufCBinaryData wire_of_text(const char *text) {
    return (ProtobufCBinaryData){text ? strlen(text) : 0, (uint8_t *)text};
}

static bool check_strings(const char *name, const char *const *strings, size_t count, Error *err) {
    for (size_t i = 0; i < count; i++)
        if (!strings || !strings[i])
            return error_input(err, "the count of %s is %zu, but %s[%zu] is NULL", name, count, name, i);
    return true;
}

/* ---- Constraints, as the descriptions of text/grammar/grammar.h ---- */

static void print_string(const char *text, FILE *out) {
    fputc('"', out);
    for (; *text; text++) {
        if ((unsigned char)*text < ' ' || *text == '"' || *text == '\\')
            fprintf(out, "\\u%04x", *text);
        else
            fputc(*text, out);
    }
    fputc('"', out);
}

static void print_constraint(const LlmRequest *request, FILE *out) {
    if (request->json_schema) {
        fputs("{\"name\":\"json_schema\",\"schema\":", out);
        fputs(request->json_schema + file_mark_size(request->json_schema), out);
    } else if (request->regex) {
        fputs("{\"name\":\"regex\",\"regex\":", out);
        print_string(request->regex, out);
    } else {
        fputs("{\"name\":\"choices\",\"any_of\":[", out);
        for (size_t i = 0; i < request->choice_count; i++) {
            fputs(i ? ",{\"text\":" : "{\"text\":", out);
            print_string(request->choices[i], out);
            fputc('}', out);
        }
        fputc(']', out);
    }
    fputc('}', out);
}

static bool translate_constraint(const LlmRequest *request, Wire__Wishes *wishes, Error *err) {
    int given = (request->json_schema != NULL) + (request->regex != NULL) + (request->choice_count > 0);
    if (given == 0)
        return true;
    if (given > 1)
        return error_input(err,
                           "the request has more than one of a JSON schema, a regex and choices; give one");
    if (!check_strings("choices", request->choices, request->choice_count, err))
        return false;
    char *text = NULL;
    FILE *out = open_memstream(&text, &wishes->constraint.len);
    if (!out)
        return error_no_memory(err);
    print_constraint(request, out);
    bool failed = ferror(out);
    failed |= fclose(out) != 0;
    wishes->has_constraint = true;
    wishes->constraint.data = (uint8_t *)text;
    return !failed || error_no_memory(err);
}

/* ---- The rest ---- */

static int compare_biases(const void *a, const void *b) {
    int32_t left = ((const LlmBias *)a)->id, right = ((const LlmBias *)b)->id;
    return (left > right) - (left < right);
}

static bool translate_biases(const LlmRequest *request, Submission *out, Error *err) {
    size_t count = request->bias_count;
    if (count == 0)
        return true;
    if (!request->biases)
        return error_input(err, "bias_count is %zu, but biases is NULL", count);
    if (count > MAX_TOKEN_BIASES)
        return error_input(err, "the request has %zu biases and the limit is %d", count, MAX_TOKEN_BIASES);
    LlmBias sorted[MAX_TOKEN_BIASES];
    qsort(memcpy(sorted, request->biases, count * sizeof *sorted), count, sizeof *sorted, compare_biases);
    Wire__Biases *biases = out->wishes.biases = &out->biases;
    biases->n_ids = biases->n_amounts = count;
    biases->ids = calloc(count, sizeof *biases->ids);
    biases->amounts = calloc(count, sizeof *biases->amounts);
    if (!biases->ids || !biases->amounts)
        return error_no_memory(err);
    for (size_t i = 0; i < count; i++) {
        biases->ids[i] = sorted[i].id;
        biases->amounts[i] = sorted[i].amount;
    }
    return true;
}

static bool translate_tools(const LlmRequest *request, Wire__Wishes *wishes, Error *err) {
    wishes->has_calling = request->tool_choice != LLM_TOOLS_UNREAD;
    wishes->calling = (Wire__Calling)request->tool_choice;
    wishes->has_is_serial = wishes->is_serial = request->single_call;
    size_t count = request->allowed_tool_count;
    if (count == 0)
        return true;
    if (!check_strings("allowed_tools", request->allowed_tools, count, err))
        return false;
    wishes->allowed_tools = calloc(count, sizeof *wishes->allowed_tools);
    if (!wishes->allowed_tools)
        return error_no_memory(err);
    wishes->n_allowed_tools = count;
    for (size_t i = 0; i < count; i++)
        wishes->allowed_tools[i] = wire_of_text(request->allowed_tools[i]);
    return true;
}

bool translate_wishes(const LlmRequest *request, Submission *out, Error *err) {
    Wire__Wishes *wishes = &out->wishes;
    if (!translate_constraint(request, wishes, err) || !translate_biases(request, out, err) ||
        !translate_tools(request, wishes, err))
        return false;
    wishes->has_cache_salt = request->cache_salt != NULL;
    wishes->cache_salt = wire_of_text(request->cache_salt);
    bool is_sorted =
        request->separate_thoughts || wishes->has_calling || (request->messages && wishes->has_constraint);
    wishes->has_thoughts = wishes->has_may_adapt = wishes->may_adapt = is_sorted;
    wishes->thoughts = is_sorted ? WIRE__THOUGHTS__APART : WIRE__THOUGHTS__INLINE;
    if (wire__wishes__get_packed_size(wishes) > 0)
        out->submit.wishes = wishes;
    return true;
}

void submission_free(Submission *submission) {
    free(submission->wishes.constraint.data);
    free(submission->wishes.allowed_tools);
    free(submission->biases.ids);
    free(submission->biases.amounts);
}
