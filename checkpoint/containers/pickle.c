#include "checkpoint/containers/pickle.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

typedef enum {
    ACTION_UNKNOWN,
    ACTION_SKIP,
    ACTION_STOP,
    ACTION_MARK,
    ACTION_DROP,
    ACTION_CONSTANT,
    ACTION_INTEGER,
    ACTION_LONG,
    ACTION_REAL,
    ACTION_TEXT,
    ACTION_GLOBAL,
    ACTION_COLLECT, /* makes a value of the operands */
    ACTION_EXTEND,  /* adds them to the value below them */
    ACTION_BUILD,
    ACTION_PUT,
    ACTION_GET,
} Action;

enum { TO_MARK = -1 };

typedef struct {
    Action action;
    int width;    /* bytes of the little-endian number that follows the opcode */
    int operands; /* taken from the stack, or TO_MARK; for a constant, its value */
    PickleKind kind;
} Opcode;

static const Opcode OPCODES[UINT8_MAX + 1] = {
    [0x80] = {ACTION_SKIP, .width = 1},                                  /* PROTO */
    [0x95] = {ACTION_SKIP, .width = 8},                                  /* FRAME */
    ['.'] = {.action = ACTION_STOP, .operands = 1},                      /* STOP */
    ['('] = {.action = ACTION_MARK},                                     /* MARK */
    ['0'] = {ACTION_DROP, .operands = 1},                                /* POP */
    ['1'] = {ACTION_DROP, .operands = TO_MARK},                          /* POP_MARK */
    ['N'] = {ACTION_CONSTANT, .kind = PICKLE_NONE},                      /* NONE */
    [0x88] = {ACTION_CONSTANT, .operands = 1, .kind = PICKLE_BOOLEAN},   /* NEWTRUE */
    [0x89] = {ACTION_CONSTANT, .kind = PICKLE_BOOLEAN},                  /* NEWFALSE */
    ['K'] = {ACTION_INTEGER, .width = 1},                                /* BININT1 */
    ['M'] = {ACTION_INTEGER, .width = 2},                                /* BININT2 */
    ['J'] = {ACTION_INTEGER, .width = 4},                                /* BININT, which is signed */
    [0x8a] = {ACTION_LONG, .width = 1},                                  /* LONG1 */
    [0x8b] = {ACTION_LONG, .width = 4},                                  /* LONG4 */
    ['G'] = {ACTION_REAL, .width = 8},                                   /* BINFLOAT */
    ['U'] = {ACTION_TEXT, .width = 1},                                   /* SHORT_BINSTRING */
    ['C'] = {ACTION_TEXT, .width = 1},                                   /* SHORT_BINBYTES */
    [0x8c] = {ACTION_TEXT, .width = 1},                                  /* SHORT_BINUNICODE */
    ['T'] = {ACTION_TEXT, .width = 4},                                   /* BINSTRING */
    ['B'] = {ACTION_TEXT, .width = 4},                                   /* BINBYTES */
    ['X'] = {ACTION_TEXT, .width = 4},                                   /* BINUNICODE */
    [0x96] = {ACTION_TEXT, .width = 8},                                  /* BYTEARRAY8 */
    ['c'] = {.action = ACTION_GLOBAL},                                   /* GLOBAL */
    [0x93] = {ACTION_COLLECT, .operands = 2, .kind = PICKLE_GLOBAL},     /* STACK_GLOBAL */
    [')'] = {ACTION_COLLECT, .kind = PICKLE_LIST},                       /* EMPTY_TUPLE */
    [']'] = {ACTION_COLLECT, .kind = PICKLE_LIST},                       /* EMPTY_LIST */
    [0x8f] = {ACTION_COLLECT, .kind = PICKLE_LIST},                      /* EMPTY_SET */
    ['}'] = {ACTION_COLLECT, .kind = PICKLE_DICT},                       /* EMPTY_DICT */
    [0x85] = {ACTION_COLLECT, .operands = 1, .kind = PICKLE_LIST},       /* TUPLE1 */
    [0x86] = {ACTION_COLLECT, .operands = 2, .kind = PICKLE_LIST},       /* TUPLE2 */
    [0x87] = {ACTION_COLLECT, .operands = 3, .kind = PICKLE_LIST},       /* TUPLE3 */
    ['t'] = {ACTION_COLLECT, .operands = TO_MARK, .kind = PICKLE_LIST},  /* TUPLE */
    [0x91] = {ACTION_COLLECT, .operands = TO_MARK, .kind = PICKLE_LIST}, /* FROZENSET */
    ['Q'] = {ACTION_COLLECT, .operands = 1, .kind = PICKLE_PERSISTENT},  /* BINPERSID */
    ['R'] = {ACTION_COLLECT, .operands = 2, .kind = PICKLE_CALL},        /* REDUCE */
    [0x81] = {ACTION_COLLECT, .operands = 2, .kind = PICKLE_CALL},       /* NEWOBJ */
    [0x92] = {ACTION_COLLECT, .operands = 3, .kind = PICKLE_CALL},       /* NEWOBJ_EX */
    ['a'] = {ACTION_EXTEND, .operands = 1, .kind = PICKLE_LIST},         /* APPEND */
    ['e'] = {ACTION_EXTEND, .operands = TO_MARK, .kind = PICKLE_LIST},   /* APPENDS */
    [0x90] = {ACTION_EXTEND, .operands = TO_MARK, .kind = PICKLE_LIST},  /* ADDITEMS */
    ['s'] = {ACTION_EXTEND, .operands = 2, .kind = PICKLE_DICT},         /* SETITEM */
    ['u'] = {ACTION_EXTEND, .operands = TO_MARK, .kind = PICKLE_DICT},   /* SETITEMS */
    ['b'] = {ACTION_BUILD, .operands = 1},                               /* BUILD */
    [0x94] = {.action = ACTION_PUT},                                     /* MEMOIZE */
    ['q'] = {ACTION_PUT, .width = 1},                                    /* BINPUT */
    ['r'] = {ACTION_PUT, .width = 4},                                    /* LONG_BINPUT */
    ['h'] = {ACTION_GET, .width = 1},                                    /* BINGET */
    ['j'] = {ACTION_GET, .width = 4},                                    /* LONG_BINGET */
};

typedef struct {
    const char *data;
    size_t size;
    Pickle *pickle;
    PickleValue stack, memo; /* lists. On the stack, NULL is a mark */
    Error *err;
} Machine;

static bool malformed(const Machine *machine) {
    return error_input(machine->err, "its pickle makes no sense at byte %zu", machine->pickle->size);
}

/* The next bytes of the input, or NULL. */
static const char *take(Machine *machine, uint64_t count) {
    Pickle *pickle = machine->pickle;
    if (count > machine->size - pickle->size) {
        pickle->ran_out = true;
        error_input(machine->err, "its pickle ends too soon");
        return NULL;
    }
    pickle->size += count;
    return machine->data + pickle->size - count;
}

static bool append(Machine *machine, PickleValue *list, PickleValue *item) {
    if (list->count == list->capacity) {
        PickleValue **grown = realloc(list->items, (2 * (size_t)list->capacity + 3) * sizeof(PickleValue *));
        if (!grown)
            return error_no_memory(machine->err);
        list->items = grown;
        list->capacity = 2 * list->capacity + 3;
    }
    list->items[list->count++] = item;
    return true;
}

static PickleValue *create(Machine *machine, PickleValue value) {
    PickleValue *created = malloc(sizeof *created);
    if (!created) {
        error_no_memory(machine->err);
        return NULL;
    }
    *created = value;
    created->older = machine->pickle->newest;
    return machine->pickle->newest = created;
}

static bool push_new(Machine *machine, PickleValue value) {
    PickleValue *created = create(machine, value);
    return created && append(machine, &machine->stack, created);
}

static PickleValue *top(const Machine *machine) {
    return machine->stack.count ? machine->stack.items[machine->stack.count - 1] : NULL;
}

/* They last until the next push. */
typedef struct {
    PickleValue **items;
    uint32_t count;
} Operands;

static bool pop(Machine *machine, int wanted, Operands *out) {
    PickleValue *stack = &machine->stack;
    *out = (Operands){0};
    for (; (int)out->count != wanted && top(machine); out->count++)
        out->items = &stack->items[--stack->count];
    if (wanted == TO_MARK ? stack->count == 0 : (int)out->count != wanted)
        return malformed(machine);
    stack->count -= wanted == TO_MARK;
    return true;
}

static bool append_all(Machine *machine, PickleValue *list, Operands operands) {
    for (uint32_t i = 0; i < operands.count; i++)
        if (!append(machine, list, operands.items[i]))
            return false;
    return true;
}

static bool collect(Machine *machine, int wanted, PickleKind kind) {
    Operands operands;
    PickleValue *value =
        pop(machine, wanted, &operands) ? create(machine, (PickleValue){.kind = kind}) : NULL;
    return value && append_all(machine, value, operands) &&
           (kind != PICKLE_CALL || value->count > PICKLE_STATE || append(machine, value, NULL)) &&
           append(machine, &machine->stack, value);
}

static bool extend(Machine *machine, const Opcode *opcode) {
    Operands operands;
    if (!pop(machine, opcode->operands, &operands))
        return false;
    PickleValue *target = top(machine);
    if (!(pickle_is(target, opcode->kind) || pickle_is(target, PICKLE_CALL)) ||
        (opcode->kind == PICKLE_DICT && operands.count % 2))
        return malformed(machine);
    return append_all(machine, target, operands);
}

static bool build(Machine *machine) {
    PickleValue *state = top(machine);
    machine->stack.count -= state != NULL;
    PickleValue *target = top(machine);
    if (!target)
        return malformed(machine);
    if (target->kind == PICKLE_CALL)
        target->items[PICKLE_STATE] = state;
    return true;
}

static bool push_long(Machine *machine, uint64_t size) {
    const char *bytes = take(machine, size);
    if (!bytes)
        return false;
    if (size > sizeof(int64_t))
        return push_new(machine, (PickleValue){PICKLE_REAL, .real = NAN});
    int64_t number = size && bytes[size - 1] & 0x80 ? -1 : 0;
    memcpy(&number, bytes, size);
    return push_new(machine, (PickleValue){PICKLE_INTEGER, .integer = number});
}

static bool push_real(Machine *machine, uint64_t reversed) {
    uint64_t bits = __builtin_bswap64(reversed);
    PickleValue value = {.kind = PICKLE_REAL};
    memcpy(&value.real, &bits, sizeof bits);
    return push_new(machine, value);
}

static bool push_text(Machine *machine, uint64_t size) {
    const char *text = take(machine, size);
    return text && push_new(machine, (PickleValue){PICKLE_TEXT, .count = (uint32_t)size, .text = text});
}

static bool push_line(Machine *machine) {
    const char *line = machine->data + machine->pickle->size;
    size_t left = machine->size - machine->pickle->size;
    const char *end = memchr(line, '\n', left);
    return push_text(machine, end ? (size_t)(end - line) : left) && take(machine, 1);
}

static bool push_global(Machine *machine) {
    for (int line = 0; line < 2; line++)
        if (!push_line(machine))
            return false;
    return collect(machine, 2, PICKLE_GLOBAL);
}

static bool remember(Machine *machine, uint64_t number) {
    if (!top(machine) || number > PICKLE_MAX_OPCODES)
        return malformed(machine);
    while (machine->memo.count <= number)
        if (!append(machine, &machine->memo, NULL))
            return false;
    machine->memo.items[number] = top(machine);
    return true;
}

static bool recall(Machine *machine, uint64_t number) {
    PickleValue *value = pickle_item(&machine->memo, number);
    return value ? append(machine, &machine->stack, value) : malformed(machine);
}

static bool execute(Machine *machine, const Opcode *opcode, uint64_t number) {
    Operands dropped;
    switch (opcode->action) {
    case ACTION_SKIP: return true;
    case ACTION_STOP: return (machine->pickle->root = top(machine)) || malformed(machine);
    case ACTION_MARK: return append(machine, &machine->stack, NULL);
    case ACTION_DROP: return pop(machine, opcode->operands, &dropped);
    case ACTION_CONSTANT: return push_new(machine, (PickleValue){opcode->kind, .integer = opcode->operands});
    case ACTION_INTEGER: return push_new(machine, (PickleValue){PICKLE_INTEGER, .integer = (int32_t)number});
    case ACTION_LONG: return push_long(machine, number);
    case ACTION_REAL: return push_real(machine, number);
    case ACTION_TEXT: return push_text(machine, number);
    case ACTION_GLOBAL: return push_global(machine);
    case ACTION_COLLECT: return collect(machine, opcode->operands, opcode->kind);
    case ACTION_EXTEND: return extend(machine, opcode);
    case ACTION_BUILD: return build(machine);
    case ACTION_PUT: return remember(machine, opcode->width ? number : machine->memo.count);
    case ACTION_GET: return recall(machine, number);
    default: return malformed(machine);
    }
}

static bool step(Machine *machine) {
    const char *code = take(machine, 1);
    const Opcode *opcode = code ? &OPCODES[(uint8_t)*code] : NULL;
    const char *argument = opcode ? take(machine, (uint64_t)opcode->width) : NULL;
    if (!argument)
        return false;
    uint64_t number = 0;
    memcpy(&number, argument, (size_t)opcode->width);
    return execute(machine, opcode, number);
}

bool pickle_read(const char *data, size_t size, Pickle *out, Error *err) {
    *out = (Pickle){0};
    Machine machine = {data, MIN(size, PICKLE_MAX_BYTES), out, {.kind = PICKLE_LIST}, {.kind = PICKLE_LIST},
                       err};
    bool ok = true;
    for (int steps = 0; ok && !out->root; steps++)
        ok = steps < PICKLE_MAX_OPCODES
                 ? step(&machine)
                 : error_input(err, "its pickle is over the limit of %d opcodes", PICKLE_MAX_OPCODES);
    free(machine.stack.items);
    free(machine.memo.items);
    return ok;
}

static bool has_items(const PickleValue *value) {
    return value && value->kind >= PICKLE_LIST;
}

void pickle_free(Pickle *pickle) {
    for (PickleValue *value = pickle->newest, *older; value; value = older) {
        older = value->older;
        if (has_items(value))
            free(value->items);
        free(value);
    }
    pickle->root = pickle->newest = NULL;
}

bool pickle_is(const PickleValue *value, PickleKind kind) {
    return value && value->kind == kind;
}

PickleValue *pickle_item(const PickleValue *value, size_t index) {
    return has_items(value) && index < value->count ? value->items[index] : NULL;
}

bool pickle_is_text(const PickleValue *value, const char *text) {
    return pickle_is(value, PICKLE_TEXT) && value->count == strlen(text) &&
           memcmp(value->text, text, value->count) == 0;
}

bool pickle_is_global(const PickleValue *value, const char *module, const char *name) {
    return pickle_is(value, PICKLE_GLOBAL) && pickle_is_text(pickle_item(value, 0), module) &&
           pickle_is_text(pickle_item(value, 1), name);
}

int64_t pickle_size(const PickleValue *value) {
    return pickle_is(value, PICKLE_INTEGER) ? value->integer : -1;
}
