/* Turns a kernel's PTX into instructions. ptxas has accepted it, so this checks only that it is modelled. */
#include "tests/gpusim/heap.h"
#include "tests/gpusim/machine.h"
#include "tests/gpusim/ptx/forms.h"

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_OPCODE = 128 };

/* One register, or with a `count`, those from name0 up. */
typedef struct {
    Token name;
    uint32_t count, row;
    bool wide;
} Registers;

/* Where a label stands, or where a branch names one. */
typedef struct {
    Token name;
    size_t index;
} Label;

typedef struct {
    Kernel *kernel;
    Lexer lexer;
    Registers *registers; /* of the scopes that are open, the innermost last; so too the labels */
    Label *labels, *branches;
    Registers *wide_registers; /* of every scope so far */
    size_t register_count, label_count, branch_count, wide_count;
} Decoder;

typedef struct {
    uint32_t row;
    bool wide;
} Operand;

/* An instruction as far as it has been read. */
typedef struct {
    Instruction in;
    char opcode[MAX_OPCODE], shape[MAX_OPERANDS + 1];
} Draft;

static int current_place(const Kernel *kernel) {
    return (int)kernel->place_count - 1;
}

static Phrase locate(const void *kernel) {
    return kernel_describe(kernel, current_place(kernel));
}

static uint32_t take_rows(Kernel *kernel, uint32_t count) {
    kernel->row_count += count;
    return kernel->row_count - count;
}

static Operand constant(Kernel *kernel, uint64_t value) {
    for (size_t i = 0; i < kernel->constant_count; i++)
        if (kernel->constants[i].value == value)
            return (Operand){kernel->constants[i].row, true};
    uint32_t row = take_rows(kernel, 2);
    APPEND(kernel->constants, kernel->constant_count, (Constant){row, value});
    return (Operand){row, true};
}

/* ---- Names ---- */

/* A variable gets no better alignment than it asks for. All dynamic ones are the same memory. */
static const Variable *add_variable(Kernel *kernel, Declaration declared) {
    for (size_t i = 0; declared.dynamic && i < kernel->variable_count; i++)
        if (kernel->variables[i].declared.dynamic)
            return &kernel->variables[i];
    uint32_t *used = &kernel->storage[declared.space], number = (uint32_t)kernel->variable_count + 1;
    report_unless(number < UINT32_MAX >> VARIABLE_SHIFT, FAULT_UNMODELLED, "so many variables");
    Variable variable = {declared, number << VARIABLE_SHIFT | (declared.dynamic ? 0 : declared.alignment),
                         ROUND_UP(*used, declared.alignment)};
    *used = variable.offset + declared.size;
    APPEND(kernel->variables, kernel->variable_count, variable);
    return &kernel->variables[number - 1];
}

static const Variable *find_variable(Kernel *kernel, Token name) {
    for (size_t i = 0; i < kernel->variable_count; i++)
        if (token_equals(kernel->variables[i].declared.name, name))
            return &kernel->variables[i];
    Declaration declared;
    return module_find_variable(kernel->module, name, &declared) ? add_variable(kernel, declared) : NULL;
}

static bool find_register(const Decoder *decoder, Token name, Operand *out) {
    Token stem = name;
    while (stem.length > 0 && isdigit((unsigned char)stem.text[stem.length - 1]))
        stem.length--;
    uint32_t number = stem.length < name.length ? (uint32_t)atoi(name.text + stem.length) : UINT32_MAX;
    for (size_t i = decoder->register_count; i-- > 0;) {
        const Registers *group = &decoder->registers[i];
        if (group->count ? number < group->count && token_equals(group->name, stem)
                         : token_equals(group->name, name)) {
            *out = (Operand){group->row + (group->count ? number << group->wide : 0), group->wide};
            return true;
        }
    }
    return false;
}

static Operand resolve(Decoder *decoder, Token name) {
    static const char *const FIXED[] = {"%tid.x",    "%tid.y",    "%tid.z",   "%ntid.x",  "%ntid.y",
                                        "%ntid.z",   "%ctaid.x",  "%ctaid.y", "%ctaid.z", "%nctaid.x",
                                        "%nctaid.y", "%nctaid.z", "%laneid",  "_"};
    _Static_assert(ROW_THREAD + COUNT_OF(FIXED) == ROW_SINK + 1, "the names follow the rows");
    Operand operand;
    if (find_register(decoder, name, &operand))
        return operand;
    for (uint32_t i = 0; i < COUNT_OF(FIXED); i++)
        if (token_is(name, FIXED[i]))
            return (Operand){ROW_THREAD + i, false};
    if (token_is(name, "WARP_SZ"))
        return constant(decoder->kernel, LANES);
    const Variable *variable = find_variable(decoder->kernel, name);
    if (!variable)
        token_refuse(name);
    return constant(decoder->kernel,
                    variable->address + (variable->declared.space == SPACE_GLOBAL ? VARIABLE_WINDOW : 0));
}

/* ---- Instructions ---- */

static void emit(Kernel *kernel, Instruction in, const char *opcode, const char *shape) {
    const Form *form = form_find(opcode, shape);
    report_unless(form, FAULT_UNMODELLED, "the instruction %s, with operands of the shape '%s'", opcode,
                  shape);
    in.run = form->run;
    in.flow = form->flow;
    in.multiplies = strncmp(opcode, "mma.", strlen("mma.")) == 0;
    in.place = current_place(kernel);
    if (form->prepare)
        form->prepare(&in, opcode);
    APPEND(kernel->code, kernel->code_count, in);
}

static Operand parse_value(Decoder *decoder, const char *opcode) {
    Lexer *lexer = &decoder->lexer;
    if (token_starts_number(lexer->next)) {
        /* ptxas would convert a float that is written in the other width. */
        int kind = lexer->next.text[0] == '0' ? tolower(lexer->next.text[1]) : 0;
        if ((kind == 'f' && !strstr(opcode, "32")) || (kind == 'd' && !strstr(opcode, "64")))
            token_refuse(lexer->next);
        return constant(decoder->kernel, lexer_number(lexer));
    }
    if (!lexer_accept(lexer, "!"))
        return resolve(decoder, lexer_take(lexer));
    Instruction negation = {.operands = {ROW_NEGATED, resolve(decoder, lexer_take(lexer)).row}};
    emit(decoder->kernel, negation, "not.pred", "ss");
    return (Operand){ROW_NEGATED, false};
}

static void parse_scalar(Decoder *decoder, Draft *draft) {
    if (draft->in.operand_count == MAX_OPERANDS)
        report(FAULT_UNMODELLED, "the instruction %s", draft->opcode);
    Operand operand = parse_value(decoder, draft->opcode);
    if (draft->in.operand_count == 0)
        draft->in.wide = operand.wide;
    draft->in.operands[draft->in.operand_count++] = operand.row;
}

static void parse_address(Decoder *decoder, Draft *draft) {
    Operand base = parse_value(decoder, draft->opcode);
    int64_t offset = lexer_accept(&decoder->lexer, "+") ? (int64_t)lexer_number(&decoder->lexer) : 0;
    if (draft->in.address_count == COUNT_OF(draft->in.addresses) || offset != (int32_t)offset)
        report(FAULT_UNMODELLED, "this address in %s", draft->opcode);
    draft->in.addresses[draft->in.address_count++] = (Address){base.row, (int32_t)offset, base.wide};
    lexer_expect(&decoder->lexer, "]");
}

/* Returns its letter in the shape. */
static char parse_operand(Decoder *decoder, Draft *draft) {
    Lexer *lexer = &decoder->lexer;
    if (lexer_accept(lexer, "[")) {
        parse_address(decoder, draft);
        return 'a';
    }
    bool is_vector = lexer_accept(lexer, "{");
    int before = draft->in.operand_count;
    parse_scalar(decoder, draft);
    if (is_vector) {
        while (lexer_accept(lexer, ","))
            parse_scalar(decoder, draft);
        lexer_expect(lexer, "}");
        return (char)('0' + draft->in.operand_count - before);
    }
    if (!lexer_accept(lexer, "|"))
        return before == 0 && draft->in.wide ? 'l' : 's';
    parse_scalar(decoder, draft);
    return 'p';
}

static void parse_instruction(Decoder *decoder, Token first) {
    Lexer *lexer = &decoder->lexer;
    Draft draft = {0};
    if (token_is(first, "@")) {
        draft.in.inversion = lexer_accept(lexer, "!") ? ~0u : 0;
        draft.in.guard = resolve(decoder, lexer_take(lexer)).row;
        first = lexer_take(lexer);
    }
    snprintf(draft.opcode, sizeof draft.opcode, "%.*s", first.length, first.text);
    if (token_is(first, "bra") || token_is(first, "bra.uni")) {
        APPEND(decoder->branches, decoder->branch_count,
               (Label){lexer_take(lexer), decoder->kernel->code_count});
    } else if (strncmp(draft.opcode, "call", strlen("call")) == 0) {
        report(FAULT_UNMODELLED, "a call to a function that is not inlined");
    } else if (!token_is(lexer->next, ";")) {
        for (size_t i = 0; i < MAX_OPERANDS && (i == 0 || lexer_accept(lexer, ",")); i++) {
            draft.shape[i] = parse_operand(decoder, &draft);
            if (i == 0)
                draft.in.result_count = draft.in.operand_count;
        }
    }
    lexer_expect(lexer, ";");
    emit(decoder->kernel, draft.in, draft.opcode, draft.shape);
}

/* ---- Directives ---- */

/* The type may be joined to the directive, as in .reg.b32. */
static void parse_registers(Decoder *decoder, Token directive) {
    Lexer *lexer = &decoder->lexer;
    int skipped = (int)strlen(".reg");
    Token type = directive.length > skipped ? (Token){directive.text + skipped, directive.length - skipped}
                                            : lexer_take(lexer);
    if (!token_type_size(type))
        token_refuse(type);
    do {
        Registers group = {.name = lexer_take(lexer), .wide = token_type_size(type) == 8};
        if (lexer_accept(lexer, "<")) {
            group.count = (uint32_t)lexer_number(lexer);
            lexer_expect(lexer, ">");
        }
        group.row = take_rows(decoder->kernel, MAX(group.count, 1) << group.wide);
        APPEND(decoder->registers, decoder->register_count, group);
        if (group.wide)
            APPEND(decoder->wide_registers, decoder->wide_count, group);
    } while (lexer_accept(lexer, ","));
    lexer_expect(lexer, ";");
}

static Position parse_position(Lexer *lexer) {
    Position position = {.file = (int)lexer_number(lexer)};
    position.line = (int)lexer_number(lexer);
    position.column = (int)lexer_number(lexer);
    return position;
}

static void parse_place(Decoder *decoder) {
    Place place = {.at = parse_position(&decoder->lexer)};
    if (lexer_accept(&decoder->lexer, ",")) {
        while (!token_is(lexer_take(&decoder->lexer), "inlined_at")) {
        }
        place.inlined_at = parse_position(&decoder->lexer);
    }
    APPEND(decoder->kernel->places, decoder->kernel->place_count, place);
}

/* Branches that find no label here are left to the scope around. */
static void link_branches(Decoder *decoder, size_t first_branch, size_t first_label) {
    size_t left = first_branch;
    for (size_t i = first_branch; i < decoder->branch_count; i++) {
        Label branch = decoder->branches[i];
        size_t label = first_label;
        while (label < decoder->label_count && !token_equals(decoder->labels[label].name, branch.name))
            label++;
        if (label < decoder->label_count)
            decoder->kernel->code[branch.index].detail = (uint32_t)decoder->labels[label].index;
        else
            decoder->branches[left++] = branch;
    }
    decoder->branch_count = left;
}

/* From after its opening brace. */
static void parse_scope(Decoder *decoder) {
    Lexer *lexer = &decoder->lexer;
    Decoder outer = *decoder;
    while (!lexer_accept(lexer, "}")) {
        if (token_is(lexer->next, ".param"))
            report(FAULT_UNMODELLED, "a call to a function that is not inlined");
        if (space_named(lexer->next)) {
            add_variable(decoder->kernel, declaration_parse(lexer));
            lexer_expect(lexer, ";");
            continue;
        }
        Token first = lexer_take(lexer);
        if (token_is(first, "{")) {
            parse_scope(decoder);
        } else if (token_is(first, ".loc")) {
            parse_place(decoder);
        } else if (token_is(first, ".pragma")) {
            lexer_take(lexer);
        } else if (strncmp(first.text, ".reg", strlen(".reg")) == 0) {
            parse_registers(decoder, first);
        } else if (lexer_accept(lexer, ":")) {
            APPEND(decoder->labels, decoder->label_count, (Label){first, decoder->kernel->code_count});
        } else if (!token_is(first, ";")) {
            parse_instruction(decoder, first);
        }
    }
    link_branches(decoder, outer.branch_count, outer.label_count);
    decoder->label_count = outer.label_count;
    decoder->register_count = outer.register_count;
}

static void parse_head(Decoder *decoder) {
    Lexer *lexer = &decoder->lexer;
    Kernel *kernel = decoder->kernel;
    lexer_expect(lexer, "(");
    while (!lexer_accept(lexer, ")")) {
        add_variable(kernel, declaration_parse(lexer));
        kernel->parameter_count++;
        lexer_accept(lexer, ",");
    }
    while (!lexer_accept(lexer, "{")) {
        Token directive = lexer_take(lexer);
        if (token_is(directive, ".maxntid")) {
            kernel->max_threads = (unsigned)lexer_number(lexer);
            while (lexer_accept(lexer, ","))
                kernel->max_threads *= (unsigned)lexer_number(lexer);
        } else if (token_is(directive, ".minnctapersm") || token_is(directive, ".maxnreg")) {
            lexer_number(lexer);
        } else {
            token_refuse(directive);
        }
    }
}

static void pack_rows(const Decoder *decoder) {
    bool *is_wide = heap_allocate(decoder->kernel->row_count * sizeof *is_wide);
    for (size_t i = 0; i < decoder->wide_count; i++) {
        const Registers *group = &decoder->wide_registers[i];
        memset(is_wide + group->row, true, 2 * (size_t)MAX(group->count, 1));
    }
    kernel_pack_rows(decoder->kernel, is_wide);
    free(is_wide);
}

Kernel *kernel_decode(const Module *module, const char *name) {
    Kernel *kernel = heap_allocate(sizeof *kernel);
    *kernel = (Kernel){.module = module, .name = name, .row_count = FIXED_ROWS, .max_threads = MAX_THREADS};
    report_set_locator(locate, kernel);
    Decoder decoder = {.kernel = kernel, .lexer = module_find_kernel(module, name)};
    parse_head(&decoder);
    parse_scope(&decoder);
    if (decoder.branch_count)
        token_refuse(decoder.branches[0].name);
    emit(kernel, (Instruction){0}, "ret", "");
    pack_rows(&decoder);
    if (machine_find()->settings.counts[0])
        kernel_find_main_loops(kernel);
    free(decoder.registers);
    free(decoder.wide_registers);
    free(decoder.labels);
    free(decoder.branches);
    report_set_locator(NULL, NULL);
    return kernel;
}
