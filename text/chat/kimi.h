/* What Kimi's tokenizer does to a request's tools before the model's chat template sees them. */
#pragma once

#include "text/template/template.h"

/* The variable in which Kimi K2.5's template looks for the tools, before it falls back on writing JSON. */
#define KIMI_DECLARATIONS "tools_ts_str"

/* Sorts the keys of every object in the `tools` of `variables`, in place. */
bool kimi_sort_tools(json_t *variables, Error *err);

/* Sets KIMI_DECLARATIONS to what `writer`, which is supplied_kimi_tools, makes of the sorted tools. It stays
 * as it is where the request has set it, or where a schema cannot be written so. */
bool kimi_declare_tools(const Template *writer, json_t *variables, TemplateLimits limits, Error *err);
