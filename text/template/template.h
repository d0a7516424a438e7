/* The part of Jinja that chat templates use, set up as transformers sets it up; docs/chat.md lists it.
 * Variables are only ever data. A template never changes once parsed, so threads may share it. */
#pragma once

#include "text/buffer.h"
#include "text/template/limits.h"
#include "json/json.h"

#define TEMPLATE_MAX_SOURCE_BYTES (1 * MIB)

typedef struct Template Template;

/* Keeps nothing of `source`. */
Template *template_parse(Span source, Error *err);

/* Accepts NULL. */
void template_free(Template *template);

/* Appends UTF-8 to `out`. `variables` is a JSON object. */
bool template_render(const Template *template, const json_t *variables, TemplateLimits limits,
                     ByteBuffer *out, Error *err);

/* The same, and takes the steps that it used from `limits`, so that several renderings can share them. */
bool template_render_within(const Template *template, const json_t *variables, TemplateLimits *limits,
                            ByteBuffer *out, Error *err);

/* Appends `json` as the filter tojson writes it. */
bool template_write_json(const json_t *json, ByteBuffer *out, Error *err);
