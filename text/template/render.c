#include "text/template/render.h"

#include "common/file.h"
#include "text/quote.h"
#include "text/template/access.h"
#include "text/template/builtin.h"
#include "text/template/print.h"

typedef enum { FLOW_ON, FLOW_BREAK, FLOW_CONTINUE } Flow;

/* Where statements run. A loop's turn, a macro's call and a captured block each have a scope of their own. */
typedef struct {
    Run *run;
    Scope *scope;
    Value *captured; /* the text that output goes to, or NULL */
    ByteBuffer *out; /* where it goes otherwise */
    Flow flow;
} Block;

static bool evaluate(const Block *block, const Node *node, Value *out);
static bool execute_all(Block *block, const Node *node);

static bool open_block(const Block *outer, Scope *parent, Block *out) {
    *out = *outer;
    out->scope = scope_create(outer->run, parent);
    return out->scope != NULL;
}

static bool define(Run *run, Scope *scope, Span name, Value value) {
    return map_put(run, &scope->names, value_text(name), value);
}

static bool look_up(const Block *block, Span name, Value *out) {
    for (const Scope *scope = block->scope; scope; scope = scope->parent) {
        const Value *found;
        if (!run_step(block->run, 1) || !map_find(block->run, scope->names, value_text(name), &found))
            return false;
        if (found)
            return value_give(out, *found);
    }
    const Builtin *function = builtin_find(FUNCTIONS, name);
    return value_give(out,
                      function ? (Value){.kind = VALUE_BUILTIN, .builtin = function} : value_undefined(name));
}

static size_t count_nodes(const Node *list) {
    size_t count = 0;
    for (; list; list = list->next)
        count++;
    return count;
}

/* ---- Expressions ---- */

static bool evaluate_list(const Block *block, const Node *node, Value *out) {
    Value *items = value_make(block->run, node->kind == NODE_TUPLE ? VALUE_TUPLE : VALUE_LIST,
                              count_nodes(node->items), out);
    for (const Node *item = node->items; items && item; item = item->next)
        if (!evaluate(block, item, items++))
            return false;
    return items != NULL;
}

static bool evaluate_map(const Block *block, const Node *node, Value *out) {
    *out = (Value){.kind = VALUE_MAP};
    for (const Node *item = node->items; item; item = item->next->next) {
        Value key, value;
        if (!evaluate(block, item, &key) || !evaluate(block, item->next, &value) ||
            !map_put(block->run, out, key, value))
            return false;
    }
    return true;
}

static bool evaluate_arguments(const Block *block, const Node *node, Arguments *out) {
    *out = (Arguments){.positional.kind = VALUE_LIST, .keywords.kind = VALUE_MAP};
    for (const Node *item = node->items; item; item = item->next) {
        Value value;
        if (!evaluate(block, item, &value) ||
            !(item->keyword.size > 0 ? map_put(block->run, &out->keywords, value_text(item->keyword), value)
                                     : value_append(block->run, &out->positional, value)))
            return false;
    }
    return true;
}

static bool capture(Block *block, const Node *body, Value *out) {
    *out = value_text(span_of(""));
    block->captured = out;
    return execute_all(block, body);
}

static bool bind_parameters(const Block *inner, const Node *macro, Arguments given) {
    Run *run = inner->run;
    size_t used = 0;
    for (const Node *parameter = macro->items; parameter; parameter = parameter->next) {
        const Value *found = used < given.positional.count ? &given.positional.items[used] : NULL;
        if (!found && !map_find(run, given.keywords, value_text(parameter->name), &found))
            return false;
        used += found != NULL;
        Value value = found ? *found : value_undefined(parameter->name);
        if ((!found && parameter->right && !evaluate(inner, parameter->right, &value)) ||
            !define(run, inner->scope, parameter->name, value))
            return false;
    }
    return used == given.positional.count + given.keywords.count ||
           run_fail(run,
                    "the macro %s is given an argument that it does not name, and varargs and kwargs are not "
                    "supported",
                    span_quote(macro->name).text);
}

static bool call_value(const Block *block, const Node *node, Value callee, Arguments arguments, Value *out) {
    Block inner;
    if (callee.kind == VALUE_MACRO)
        return open_block(block, callee.scope, &inner) && bind_parameters(&inner, callee.macro, arguments) &&
               capture(&inner, callee.macro->body, out);
    if (callee.kind == VALUE_BUILTIN)
        return builtin_call(block->run, callee.builtin, callee.self ? *callee.self : value_none(), arguments,
                            out);
    if (node->left->kind == NODE_ATTRIBUTE)
        return run_fail(block->run, "the method %s is not supported on this value",
                        span_quote(node->left->name).text);
    if (callee.kind == VALUE_UNDEFINED)
        return run_fail(block->run, "the function %s is not supported", span_quote(callee.text).text);
    return run_fail(block->run, "cannot call %s", value_describe(callee).text);
}

static bool evaluate_call(const Block *block, const Node *node, Value left, Value *out) {
    Arguments arguments;
    if (!evaluate_arguments(block, node, &arguments))
        return false;
    if (node->kind == NODE_CALL)
        return call_value(block, node, left, arguments, out);
    return (node->kind == NODE_TEST ? builtin_test : builtin_filter)(block->run, node->name, left, arguments,
                                                                     out);
}

/* The kinds that start by evaluating their `left`. */
static bool evaluate_on(const Block *block, const Node *node, Value left, Value *out) {
    Run *run = block->run;
    Value right;
    switch (node->kind) {
    case NODE_NOT: return value_give(out, value_bool(!value_is_true(left)));
    case NODE_AND: return value_is_true(left) ? evaluate(block, node->right, out) : value_give(out, left);
    case NODE_OR: return value_is_true(left) ? value_give(out, left) : evaluate(block, node->right, out);
    case NODE_BINARY:
        return evaluate(block, node->right, &right) &&
               operation_apply(run, node->operation, left, right, out);
    case NODE_ATTRIBUTE: return access_attribute(run, left, node->name, out);
    case NODE_ITEM: return evaluate(block, node->right, &right) && access_item(run, left, right, out);
    case NODE_SLICE: return evaluate_list(block, node, &right) && access_slice(run, left, right.items, out);
    default: return evaluate_call(block, node, left, out);
    }
}

static bool evaluate_node(const Block *block, const Node *node, Value *out) {
    Value first;
    Block inner;
    switch (node->kind) {
    case NODE_CONSTANT: return value_give(out, node->constant);
    case NODE_NAME: return look_up(block, node->name, out);
    case NODE_LIST:
    case NODE_TUPLE: return evaluate_list(block, node, out);
    case NODE_MAP: return evaluate_map(block, node, out);
    case NODE_CAPTURE: return open_block(block, block->scope, &inner) && capture(&inner, node->body, out);
    case NODE_CONDITIONAL:
        if (!evaluate(block, node->condition, &first))
            return false;
        node = value_is_true(first) ? node->left : node->right;
        return node ? evaluate(block, node, out) : value_give(out, value_undefined(span_of("else")));
    default: return evaluate(block, node->left, &first) && evaluate_on(block, node, first, out);
    }
}

static bool evaluate(const Block *block, const Node *node, Value *out) {
    block->run->line = node->line;
    return run_leave(block->run, run_enter(block->run) && evaluate_node(block, node, out));
}

/* ---- Statements ---- */

static bool write_value(Block *block, Value value) {
    Run *run = block->run;
    if (!print_value(run, value, &value))
        return false;
    if (block->captured)
        return value_append_text(run, block->captured, value.text);
    if (block->out->size + value.text.size > run->limits.output_bytes)
        return run_fail(run, "it writes more than the limit of %s", size_text(run->limits.output_bytes).text);
    return buffer_append(block->out, value.text, run->err);
}

static bool assign(const Block *block, const Node *target, Value value) {
    Run *run = block->run;
    Value owner;
    if (target->kind == NODE_NAME)
        return define(run, block->scope, target->name, value);
    if (target->kind == NODE_ATTRIBUTE)
        return evaluate(block, target->left, &owner) &&
               (owner.kind == VALUE_NAMESPACE
                    ? define(run, owner.scope, target->name, value)
                    : run_fail(run, "cannot set an attribute of %s, only of a namespace",
                               value_describe(owner).text));
    if (!value_iterate(run, value, &value))
        return false;
    if (value.count != count_nodes(target->items))
        return run_fail(run, "cannot unpack %zu items into %zu names", value.count,
                        count_nodes(target->items));
    const Node *part = target->items;
    for (size_t i = 0; i < value.count; i++, part = part->next)
        if (!run_step(run, 1) || !assign(block, part, value.items[i]))
            return false;
    return true;
}

/* The items that pass the loop's `if`. */
static bool choose_items(const Block *block, const Node *loop, Value *out) {
    Value all, verdict;
    Block inner;
    if (!evaluate(block, loop->right, &all) || !value_iterate(block->run, all, &all))
        return false;
    if (!loop->condition)
        return value_give(out, all);
    *out = (Value){.kind = VALUE_LIST};
    bool ok = open_block(block, block->scope, &inner);
    for (size_t i = 0; ok && i < all.count; i++)
        ok = assign(&inner, loop->left, all.items[i]) && evaluate(&inner, loop->condition, &verdict) &&
             (!value_is_true(verdict) || value_append(block->run, out, all.items[i]));
    return ok;
}

static bool execute_for(Block *block, const Node *loop) {
    Run *run = block->run;
    Block inner;
    Value *list = run_take(run, 1, sizeof *list); /* a namespace may keep `loop` for longer than we run */
    if (!list || !choose_items(block, loop, list) || !open_block(block, block->scope, &inner))
        return false;
    bool turn_ended = false;
    for (size_t i = 0; i < list->count && inner.flow != FLOW_BREAK; i++) {
        inner.flow = FLOW_ON;
        scope_clear(inner.scope);
        if (!define(run, inner.scope, span_of("loop"), (Value){.kind = VALUE_LOOP, .loop = {list, i}}) ||
            !assign(&inner, loop->left, list->items[i]) || !execute_all(&inner, loop->body))
            return false;
        turn_ended |= inner.flow == FLOW_ON;
    }
    if (turn_ended) /* Jinja also takes the `else` where every turn was cut short */
        return true;
    if (!open_block(block, block->scope, &inner) || !execute_all(&inner, loop->otherwise))
        return false;
    block->flow = inner.flow;
    return true;
}

static bool execute(Block *block, const Node *node) {
    Value value;
    switch (node->kind) {
    case NODE_OUTPUT: return evaluate(block, node->left, &value) && write_value(block, value);
    case NODE_IF:
        return evaluate(block, node->condition, &value) &&
               execute_all(block, value_is_true(value) ? node->body : node->otherwise);
    case NODE_FOR: return execute_for(block, node);
    case NODE_SET: return evaluate(block, node->right, &value) && assign(block, node->left, value);
    case NODE_MACRO:
        return define(block->run, block->scope, node->name,
                      (Value){.kind = VALUE_MACRO, .scope = block->scope, .macro = node});
    default: block->flow = node->kind == NODE_BREAK ? FLOW_BREAK : FLOW_CONTINUE; return true;
    }
}

static bool execute_all(Block *block, const Node *node) {
    bool ok = run_enter(block->run);
    for (; ok && node && block->flow == FLOW_ON; node = node->next)
        ok = execute(block, node);
    return run_leave(block->run, ok);
}

bool render_template(Run *run, const Node *body, Value globals, ByteBuffer *out) {
    Scope given = {.names = globals};
    Block block;
    return open_block(&(Block){.run = run, .out = out}, &given, &block) && execute_all(&block, body);
}
