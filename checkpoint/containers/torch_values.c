#include "checkpoint/containers/torch_values.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

static StoredText text_of(const PickleValue *value) {
    return pickle_is(value, PICKLE_TEXT) ? stored_text(value->text, value->count) : (StoredText){""};
}

/* From a storage's class or a dtype. Returns the size of an element: an unknown type is counted in bytes, as
 * an untyped storage is. */
static uint64_t set_type(StoredTensor *tensor, const PickleValue *global) {
    static const struct {
        const char *storage, *dtype, *type_name;
    } TYPES[] = {
        {"FloatStorage", "float32", "F32"},
        {"HalfStorage", "float16", "F16"},
        {"BFloat16Storage", "bfloat16", "BF16"},
        {"CharStorage", "int8", "I8"},
        {"DoubleStorage", "float64", "F64"},
        {"ByteStorage", "uint8", "U8"},
        {"BoolStorage", "bool", "BOOL"},
        {"ShortStorage", "int16", "I16"},
        {"IntStorage", "int32", "I32"},
        {"LongStorage", "int64", "I64"},
        {"ComplexFloatStorage", "complex64", "C64"},
        {"ComplexDoubleStorage", "complex128", "C128"},
        {"Float8_e4m3fnStorage", "float8_e4m3fn", "F8_E4M3"},
        {"Float8_e8m0fnuStorage", "float8_e8m0fnu", "F8_E8M0"},
    };
    const char *known = NULL;
    for (size_t i = 0; i < COUNT_OF(TYPES) && !known; i++)
        if (pickle_is_global(global, "torch", TYPES[i].storage) ||
            pickle_is_global(global, "torch", TYPES[i].dtype))
            known = TYPES[i].type_name;
    StoredText spelling = text_of(pickle_item(global, 1));
    store_set_type(tensor, known ? known : spelling.text);
    return MAX(tensor->element_size, 1);
}

enum { ID_TAG, ID_TYPE, ID_KEY, ID_DEVICE, ID_COUNT, ID_VIEW };

bool torch_storage_read(const PickleValue *value, TorchStorage *out) {
    const PickleValue *id = pickle_item(value, 0), *view = pickle_item(id, ID_VIEW);
    if (!pickle_is(value, PICKLE_PERSISTENT) || !pickle_is_text(pickle_item(id, ID_TAG), "storage"))
        return false;
    int64_t count = pickle_size(pickle_item(id, ID_COUNT));
    out->key = text_of(pickle_item(id, ID_KEY));
    out->element_size = set_type(&(StoredTensor){0}, pickle_item(id, ID_TYPE));
    return count >= 0 && (!view || view->kind == PICKLE_NONE) &&
           !__builtin_mul_overflow(count, out->element_size, &out->bytes);
}

/* The arguments of the call that makes the tensor inside a parameter or a subclass; NULL for anything else.
 */
static const PickleValue *find_tensor(const PickleValue *value, bool *has_dtype) {
    const PickleValue *callee = NULL, *arguments = NULL;
    for (int depth = 0; depth < TORCH_MAX_DEPTH; depth++) {
        if (pickle_is_global(callee, "torch._tensor", "_rebuild_from_type_v2")) {
            callee = pickle_item(arguments, 0);
            arguments = pickle_item(arguments, 2);
        } else if (pickle_is(value, PICKLE_CALL)) {
            callee = pickle_item(value, PICKLE_CALLEE);
            arguments = pickle_item(value, PICKLE_ARGUMENTS);
        } else {
            return NULL;
        }
        *has_dtype = pickle_is_global(callee, "torch._utils", "_rebuild_tensor_v3");
        if (*has_dtype || pickle_is_global(callee, "torch._utils", "_rebuild_tensor_v2") ||
            pickle_is_global(callee, "torch._utils", "_rebuild_tensor"))
            return arguments;
        bool wraps = pickle_is_global(callee, "torch._utils", "_rebuild_parameter") ||
                     pickle_is_global(callee, "torch._utils", "_rebuild_parameter_with_state");
        value = wraps ? pickle_item(arguments, 0) : NULL;
    }
    return NULL;
}

enum { VIEW_STORAGE, VIEW_OFFSET, VIEW_SHAPE, VIEW_STRIDES, VIEW_DTYPE = 6 };

/* False unless the view lies inside a storage of `available` elements. */
static bool read_view(const PickleValue *view, uint64_t available, StoredTensor *out, uint64_t *first) {
    const PickleValue *shape = pickle_item(view, VIEW_SHAPE), *strides = pickle_item(view, VIEW_STRIDES);
    int64_t last = pickle_size(pickle_item(view, VIEW_OFFSET));
    if (last < 0 || !pickle_is(shape, PICKLE_LIST) || shape->count > STORED_MAX_DIMENSIONS)
        return false;
    *first = (uint64_t)last;
    out->dimensions = (int)shape->count;
    bool empty = false;
    for (size_t i = 0; i < shape->count; i++) {
        int64_t size = pickle_size(pickle_item(shape, i)), stride = pickle_size(pickle_item(strides, i)),
                span;
        out->shape[i] = size;
        out->strides[i] = size > 1 ? stride : 0;
        empty = empty || size == 0;
        if (size < 0 || stride < 0 || __builtin_mul_overflow(size - 1, out->strides[i], &span) ||
            __builtin_add_overflow(last, span, &last))
            return false;
    }
    return empty || (uint64_t)last < available;
}

typedef struct {
    TorchWalk to;
    char name[sizeof(StoredText)];
    int names; /* of tensors and facts so far */
    Error *err;
} Walker;

static bool count_name(Walker *walker) {
    return ++walker->names <= TORCH_MAX_NAMES ||
           weight_file_damaged(walker->to.file, walker->err,
                               "it is over the limit of %d tensors and settings", TORCH_MAX_NAMES);
}

static bool add_tensor(Walker *walker, const PickleValue *view, bool has_dtype) {
    const TorchWalk *to = &walker->to;
    const PickleValue *id = pickle_item(view, VIEW_STORAGE);
    const PickleValue *global =
        has_dtype ? pickle_item(view, VIEW_DTYPE) : pickle_item(pickle_item(id, 0), ID_TYPE);
    StoredTensor tensor = {.name = walker->name, .path = to->file->path, .shard = to->shard};
    uint64_t size = set_type(&tensor, global);
    TorchStorage storage;
    uint64_t first;
    if (!torch_storage_read(id, &storage) || !read_view(view, storage.bytes / size, &tensor, &first))
        return weight_file_damaged(to->file, walker->err, "the shape, strides and storage of %s do not agree",
                                   walker->name);
    if (!count_name(walker) || !to->locate(to->context, &storage, walker->name, &tensor.offset, walker->err))
        return false;
    tensor.offset += first * size;
    return store_add(to->store, &tensor, walker->err);
}

/* NULL for what is no fact. */
static json_t *describe(const PickleValue *value) {
    const PickleValue *arguments = pickle_item(value, PICKLE_ARGUMENTS);
    switch (value->kind) {
    case PICKLE_BOOLEAN: return json_boolean(value->integer);
    case PICKLE_INTEGER: return json_integer(value->integer);
    case PICKLE_REAL: return json_real(value->real);
    case PICKLE_TEXT: return json_string(text_of(value).text);
    case PICKLE_LIST: return value->count ? json_array() : NULL;
    case PICKLE_CALL: /* a member of an enum */
        return pickle_is(pickle_item(arguments, 0), PICKLE_INTEGER)
                   ? json_integer(arguments->items[0]->integer)
                   : NULL;
    default: return NULL;
    }
}

static bool add_fact(Walker *walker, const PickleValue *value) {
    json_t *fact = describe(value);
    return !fact ||
           (json_object_set_new(walker->to.facts, walker->name, fact) == 0 ? count_name(walker)
                                                                           : error_no_memory(walker->err));
}

static bool visit(Walker *walker, PickleValue *value, int depth);

/* Passes over a key that is neither text nor a number, or that makes the name too long to be a weight's. */
static bool visit_member(Walker *walker, const PickleValue *key, PickleValue *value, int depth) {
    StoredText word = text_of(key);
    if (pickle_is(key, PICKLE_INTEGER))
        snprintf(word.text, sizeof word.text, "%" PRId64, key->integer);
    size_t used = strlen(walker->name), room = sizeof walker->name - used;
    int length = snprintf(walker->name + used, room, "%s%s", used ? "." : "", word.text);
    bool ok = !word.text[0] || (size_t)length + 1 >= room || visit(walker, value, depth + 1);
    walker->name[used] = '\0';
    return ok;
}

static bool visit_members(Walker *walker, PickleValue *value, int depth) {
    if (depth >= TORCH_MAX_DEPTH)
        return weight_file_damaged(walker->to.file, walker->err, "it nests deeper than the limit of %d",
                                   TORCH_MAX_DEPTH);
    value->visited = true;
    bool ok = true;
    if (value->kind == PICKLE_LIST) {
        for (uint32_t i = 0; ok && i < value->count; i++)
            ok = visit_member(walker, &(PickleValue){PICKLE_INTEGER, .integer = i}, value->items[i], depth);
        return ok;
    }
    bool is_call = value->kind == PICKLE_CALL;
    for (uint32_t i = is_call ? PICKLE_CONTENTS : 0; ok && i + 1 < value->count; i += 2)
        ok = visit_member(walker, value->items[i], value->items[i + 1], depth);
    PickleValue *state = is_call && value->count == PICKLE_CONTENTS ? value->items[PICKLE_STATE] : NULL;
    return ok && (!pickle_is(state, PICKLE_DICT) || visit(walker, state, depth));
}

static bool visit(Walker *walker, PickleValue *value, int depth) {
    enum { FACT_DEPTH = 2 };
    if (!value)
        return true;
    bool has_dtype = false;
    const PickleValue *view = find_tensor(value, &has_dtype);
    if (view)
        return add_tensor(walker, view, has_dtype);
    if (walker->to.facts && depth <= FACT_DEPTH && !add_fact(walker, value))
        return false;
    bool has_members = value->kind == PICKLE_LIST || value->kind == PICKLE_DICT || value->kind == PICKLE_CALL;
    return !has_members || value->visited || visit_members(walker, value, depth);
}

bool torch_values_walk(const TorchWalk *walk, PickleValue *root, Error *err) {
    return visit(&(Walker){.to = *walk, .err = err}, root, 0);
}
