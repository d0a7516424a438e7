#include "coordinator/defaults.h"

#include "json/json.h"

#include <limits.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

#define FILE_NAME "generation_config.json"

static const struct {
    const char *name;
    double min, max;
    bool is_whole;
} KEYS[DEFAULT_COUNT] = {
    [DEFAULT_DO_SAMPLE] = {"do_sample", 0, 1, true},
    [DEFAULT_TEMPERATURE] = {"temperature", 0, 1e6, false},
    [DEFAULT_TOP_K] = {"top_k", -1, INT_MAX, true},
    [DEFAULT_TOP_P] = {"top_p", 1e-30, 1, false},
    [DEFAULT_MIN_P] = {"min_p", 0, 1, false},
    [DEFAULT_TYPICAL_P] = {"typical_p", 1e-30, 1, false},
    [DEFAULT_REPETITION_PENALTY] = {"repetition_penalty", 0.01, 100, false},
    [DEFAULT_MAX_NEW_TOKENS] = {"max_new_tokens", 1, INT_MAX, true},
};

/* What else changes transformers' answers, and the number that turns each off. */
static const struct {
    const char *name;
    double off;
} UNBUILT[] = {{"epsilon_cutoff", 0},        {"eta_cutoff", 0},       {"num_beams", 1},
               {"penalty_alpha", 0},         {"min_length", 0},       {"min_new_tokens", 0},
               {"no_repeat_ngram_size", 0},  {"bad_words_ids", 0},    {"suppress_tokens", 0},
               {"begin_suppress_tokens", 0}, {"sequence_bias", 0},    {"stop_strings", 0},
               {"presence_penalty", 0},      {"frequency_penalty", 0}};

static bool read_value(const json_t *config, DefaultId id, double *out, Error *err) {
    const json_t *value = json_member(config, KEYS[id].name);
    if (!value)
        return true;
    if (id == DEFAULT_DO_SAMPLE) {
        *out = json_is_true(value);
        return json_is_boolean(value) || error_input(err, FILE_NAME ": do_sample must be true or false");
    }
    *out = json_number_value(value);
    bool is_whole = KEYS[id].is_whole;
    if (!json_is_number(value) || *out < KEYS[id].min || *out > KEYS[id].max ||
        (is_whole && *out != trunc(*out)))
        return error_input(err, FILE_NAME ": %s must be a %snumber from %.10g to %.10g", KEYS[id].name,
                           is_whole ? "whole " : "", KEYS[id].min, KEYS[id].max);
    return true;
}

static void list_unbuilt(const json_t *config, Defaults *out) {
    for (size_t i = 0; i < COUNT_OF(UNBUILT); i++) {
        const json_t *value = json_member(config, UNBUILT[i].name);
        bool is_off = json_is_number(value)  ? json_number_value(value) == UNBUILT[i].off
                      : json_is_array(value) ? json_array_size(value) == 0
                                             : !value;
        size_t used = strlen(out->unbuilt);
        if (!is_off)
            snprintf(out->unbuilt + used, sizeof out->unbuilt - used, "%s%s", used ? ", " : "",
                     UNBUILT[i].name);
    }
}

bool defaults_read(const Wire__Join *join, Defaults *out, Error *err) {
    *out = (Defaults){0};
    for (DefaultId id = 0; id < DEFAULT_COUNT; id++)
        out->values[id] = NAN;
    size_t at = 0;
    while (at < join->n_more_files && strcmp(join->more_files[at]->name, FILE_NAME) != 0)
        at++;
    if (at == join->n_more_files)
        return true;
    ProtobufCBinaryData text = join->more_files[at]->content;
    json_t *config = json_parse((const char *)text.data, text.len, FILE_NAME, err);
    bool ok = config != NULL;
    for (DefaultId id = 0; ok && id < DEFAULT_COUNT; id++)
        ok = read_value(config, id, &out->values[id], err);
    list_unbuilt(config, out);
    json_decref(config);
    return ok;
}

DefaultsText defaults_text(const Defaults *defaults) {
    DefaultsText out = {""};
    for (DefaultId id = 0; id < DEFAULT_COUNT; id++) {
        double value = defaults->values[id];
        size_t used = strlen(out.text);
        if (isnan(value))
            continue;
        if (id == DEFAULT_DO_SAMPLE)
            snprintf(out.text, sizeof out.text, "do_sample %s", value != 0 ? "true" : "false");
        else
            snprintf(out.text + used, sizeof out.text - used, "%s%s %.10g", used ? ", " : "", KEYS[id].name,
                     value);
    }
    return out;
}

bool defaults_check_same(const Defaults *served, const Defaults *offered, Error *err) {
    DefaultsText wanted = defaults_text(served), own = defaults_text(offered);
    return strcmp(wanted.text, own.text) == 0 ||
           error_input(err,
                       "its model is not the one being served: they differ in sampling defaults (%s against "
                       "%s). Give them one " FILE_NAME ", or use --sampling-defaults api",
                       own.text[0] ? own.text : "none", wanted.text[0] ? wanted.text : "none");
}

/* `own` unless the request leaves the option out and the model has a value for it. */
static double choose(const Defaults *defaults, DefaultId id, uint32_t is_left_out, double own) {
    return is_left_out && !isnan(defaults->values[id]) ? defaults->values[id] : own;
}

void defaults_apply(const Defaults *defaults, uint32_t left_out, int room, Wire__Options *options) {
    bool has_temperature = !isnan(defaults->values[DEFAULT_TEMPERATURE]);
    uint32_t leaves_sampling = left_out & WIRE__LEFT_OUT__DO_SAMPLE;
    /* A file that has a temperature and no do_sample means it to be used. */
    bool usually_samples = options->temperature > 0 || (leaves_sampling && has_temperature);
    if (choose(defaults, DEFAULT_DO_SAMPLE, leaves_sampling, usually_samples) == 0)
        options->temperature = 0;
    else
        options->temperature =
            (float)choose(defaults, DEFAULT_TEMPERATURE, left_out & WIRE__LEFT_OUT__TEMPERATURE,
                          options->temperature > 0 ? options->temperature : 1);
    options->top_k =
        (int32_t)fmax(choose(defaults, DEFAULT_TOP_K, left_out & WIRE__LEFT_OUT__TOP_K, options->top_k), 0);
    options->top_p = (float)choose(defaults, DEFAULT_TOP_P, left_out & WIRE__LEFT_OUT__TOP_P, options->top_p);
    options->min_p = (float)choose(defaults, DEFAULT_MIN_P, left_out & WIRE__LEFT_OUT__MIN_P, options->min_p);
    options->typical_p =
        (float)choose(defaults, DEFAULT_TYPICAL_P, left_out & WIRE__LEFT_OUT__TYPICAL_P, options->typical_p);
    options->has_typical_p = true;
    options->repetition_penalty =
        (float)choose(defaults, DEFAULT_REPETITION_PENALTY, left_out & WIRE__LEFT_OUT__REPETITION_PENALTY,
                      options->repetition_penalty);
    double length = choose(defaults, DEFAULT_MAX_NEW_TOKENS, left_out & WIRE__LEFT_OUT__MAX_TOKENS, NAN);
    if (!isnan(length))
        options->max_tokens = length < room ? (int32_t)length : -1;
}
