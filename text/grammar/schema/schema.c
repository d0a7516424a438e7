#include "text/grammar/schema/schema.h"

#include "text/grammar/schema/expand.h"
#include "text/grammar/schema/keywords.h"
#include "text/grammar/schema/tagged.h"
#include "text/grammar/schema/write.h"

static Term write_json(Schemas *schemas, Schema *schema) {
    SchemaWriter writer = writer_start(schemas, TERM_NOTHING);
    Term term = writer.value(&writer, schema);
    writer_finish(&writer);
    return term;
}

/* With no tags it compiles to JSON. */
static bool compile(Terms *terms, const json_t *json, const Tagging *tagging, Term *out, Error *err) {
    if (!json_is_object(json) && !json_is_boolean(json))
        return error_input(err, "a JSON Schema must be an object or a boolean");
    Schemas schemas;
    if (schemas_open(&schemas, terms, json, schema_expand, err)) {
        Schema *schema = schema_of_json(&schemas, json);
        *out = tagging ? write_tagged(&schemas, schema, tagging) : write_json(&schemas, schema);
    }
    bool ok = schemas_ok(&schemas);
    schemas_close(&schemas);
    return ok;
}

bool schema_compile(Terms *terms, const json_t *schema, Term *out, Error *err) {
    return compile(terms, schema, NULL, out, err);
}

bool schema_compile_tagged(Terms *terms, const json_t *schema, const Tagging *tagging, Term *out,
                           Error *err) {
    return compile(terms, schema, tagging, out, err);
}
