#include "text/chat/supplied.h"

/* The build lists each template's bytes in a file of this name. */
static const unsigned char DEEPSEEK_V32[] = {
#include "text/chat/supplied/deepseek_v32.inc"
};
static const unsigned char DEEPSEEK_V4[] = {
#include "text/chat/supplied/deepseek_v4.inc"
};
static const unsigned char KIMI_TOOLS[] = {
#include "text/chat/supplied/kimi_tools.inc"
};

#define TEXT_OF(bytes) ((Span){(const char *)(bytes), sizeof(bytes)})

Span supplied_chat_template(Span model_type) {
    if (span_equals(model_type, span_of("deepseek_v32")))
        return TEXT_OF(DEEPSEEK_V32);
    return span_equals(model_type, span_of("deepseek_v4")) ? TEXT_OF(DEEPSEEK_V4) : span_of("");
}

Span supplied_kimi_tools(void) {
    return TEXT_OF(KIMI_TOOLS);
}
