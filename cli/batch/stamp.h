/* What a line of results says of where it came from, so that a file needs nothing beside it to be resumed. */
#pragma once

#include "cli/batch/requests.h"
#include "cli/prompt.h"

#define STAMP_KEY "stamp" /* the first of a line in our own format */

/* The first three are digests. */
typedef struct {
    uint32_t options;
    uint32_t model; /* 0 in a failure, which may come before the model is known */
    uint64_t request;
    int line;
} ResultStamp;

typedef struct {
    char text[48];
} StampText;

enum { STAMP_OPTIONS_SIZE = 8 }; /* the bytes of its text that come from the options alone */

StampText stamp_text(ResultStamp stamp);

/* False for anything that stamp_text does not give. */
bool stamp_parse(const char *text, ResultStamp *out);

/* Of the flags that bear on an answer, after prompt_read_schema. */
uint32_t stamp_options(const PromptOptions *flags);

uint32_t stamp_model(const LlmReplica *replica);
uint64_t stamp_request(RequestLine line);

/* The first flag of a request that does not have its default, or NULL. */
const Option *stamp_find_flag(const PromptOptions *flags);
