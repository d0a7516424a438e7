#include "tests/gpusim/ptx/module.h"

#include "tests/gpusim/heap.h"
#include "tests/gpusim/ptx/kernel.h"

#include <fatbinary_section.h>
#include <string.h>

const char *const SPACE_NAMES[SPACES] = {"generic", ".global", ".shared", ".local", ".param", ".const"};

/* The head of a fat binary, and of each of the files in it. NVIDIA documents neither. */
typedef struct {
    uint32_t magic;
    uint16_t version, header_size;
    uint64_t size;
} FatHeader;

typedef struct {
    uint16_t kind, version;
    uint32_t header_size;
    uint64_t size;
} FatFile;

#define FAT_MAGIC 0xba55ed50
enum { FAT_PTX = 1, FAT_PADDING = 16 };

static const char *find_ptx(const FatHeader *header) {
    const char *at = (const char *)header + header->header_size, *end = at + header->size;
    while (at < end) {
        FatFile file;
        memcpy(&file, at, sizeof file);
        const char *text = at + file.header_size;
        size_t length = strnlen(text, file.size);
        if (file.kind == FAT_PTX && length + FAT_PADDING > file.size &&
            memmem(text, length, ".address_size 64", strlen(".address_size 64")))
            return length < file.size ? text : memcpy(heap_allocate(length + 1), text, length);
        at = text + file.size;
    }
    return NULL;
}

static Lexer skip_linkage(const char *line) {
    Lexer lexer = lexer_start(line);
    while (lexer_accept(&lexer, ".extern") || lexer_accept(&lexer, ".visible") ||
           lexer_accept(&lexer, ".weak")) {
    }
    return lexer;
}

Module *module_open(const void *wrapper) {
    Module *module = heap_allocate(sizeof *module);
    module->wrapper = wrapper;
    return module;
}

static void index_text(Module *module) {
    for (const char *line = module->text; *line; line = strchrnul(line, '\n'), line += *line == '\n') {
        while (*line == ' ' || *line == '\t')
            line++;
        /* Most lines are instructions or a .loc, and none that is wanted begins like .loc. */
        if (line[0] != '.' || line[1] == 'l')
            continue;
        Token first = skip_linkage(line).next;
        Space space = space_named(first);
        if (token_is(first, ".entry"))
            APPEND(module->entries, module->entry_count, first.text + first.length);
        else if (token_is(first, ".file"))
            APPEND(module->files, module->file_count, first.text + first.length);
        else if (space && space != SPACE_PARAM)
            APPEND(module->variables, module->variable_count, first.text);
    }
}

bool module_read(Module *module) {
    const __fatBinC_Wrapper_t *outer = module->wrapper;
    const FatHeader *header = (const FatHeader *)outer->data;
    if (!module->text && outer->magic == FATBINC_MAGIC && header->magic == FAT_MAGIC &&
        (module->text = find_ptx(header)))
        index_text(module);
    return module->text;
}

Lexer module_find_kernel(const Module *module, const char *name) {
    for (size_t i = 0; i < module->entry_count; i++) {
        Lexer lexer = lexer_start(module->entries[i]);
        if (lexer_accept(&lexer, name))
            return lexer;
    }
    report(FAULT_UNMODELLED, "a kernel that is not in its file's PTX");
}

bool module_find_variable(const Module *module, Token name, Declaration *out) {
    for (size_t i = 0; i < module->variable_count; i++) {
        Lexer lexer = lexer_start(module->variables[i]), ahead = lexer;
        while (ahead.next.text[0] == '.' || token_starts_number(ahead.next))
            lexer_take(&ahead);
        if (token_equals(ahead.next, name)) {
            *out = declaration_parse(&lexer);
            return true;
        }
    }
    return false;
}

Token module_file_name(const Module *module, int number) {
    for (size_t i = 0; i < module->file_count; i++) {
        Lexer lexer = lexer_start(module->files[i]);
        if (lexer_number(&lexer) == (uint64_t)number)
            return (Token){lexer.next.text + 1, lexer.next.length - 2};
    }
    return (Token){"", 0};
}

Space space_named(Token token) {
    for (Space space = SPACE_GLOBAL; space < SPACES; space++)
        if (token_is(token, SPACE_NAMES[space]))
            return space;
    return SPACE_GENERIC;
}

static uint8_t *parse_contents(Lexer *lexer, size_t size, size_t element) {
    uint8_t *contents = heap_allocate(size);
    if (!lexer_accept(lexer, "="))
        return contents;
    bool is_list = lexer_accept(lexer, "{");
    for (size_t offset = 0; offset < size && (offset == 0 || lexer_accept(lexer, ",")); offset += element) {
        uint64_t value = lexer_number(lexer);
        memcpy(contents + offset, &value, element);
    }
    if (is_list)
        lexer_expect(lexer, "}");
    return contents;
}

Declaration declaration_parse(Lexer *lexer) {
    Declaration declared = {.space = space_named(lexer_take(lexer))};
    if (lexer_accept(lexer, ".align"))
        declared.alignment = (uint32_t)lexer_number(lexer);
    Token type = lexer_take(lexer);
    uint64_t element = token_type_size(type), count = 1;
    if (!element)
        token_refuse(type);
    /* What a pointer is said to point at changes nothing. */
    while (lexer->next.text[0] == '.' || token_starts_number(lexer->next))
        lexer_take(lexer);
    declared.name = lexer_take(lexer);
    if (lexer_accept(lexer, "[")) {
        declared.dynamic = token_is(lexer->next, "]");
        count = declared.dynamic ? 0 : lexer_number(lexer);
        lexer_expect(lexer, "]");
    }
    if (count > MAX_VARIABLE_SIZE / element || (declared.dynamic && declared.space != SPACE_SHARED))
        report(FAULT_UNMODELLED, "the size of %.*s", declared.name.length, declared.name.text);
    declared.size = (uint32_t)(count * element);
    declared.alignment = MAX(declared.alignment, (uint32_t)element);
    if (declared.space == SPACE_GLOBAL || declared.space == SPACE_CONST)
        declared.contents = parse_contents(lexer, declared.size, element);
    return declared;
}
