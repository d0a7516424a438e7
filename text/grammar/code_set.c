#include "text/grammar/code_set.h"

#include "text/grammar/algebra.h"

#include <pthread.h>
#include <stdlib.h>
#include <utf8proc.h>

#define FIRST_CODE(range) ((uint32_t)(range).first)
DEFINE_SORT(sort_ranges, CodeRange, FIRST_CODE)

void code_set_add(Terms *terms, CodeSet *set, int32_t first, int32_t last) {
    if (first <= last && store_spend(terms, 4))
        LIST_PUSH(terms, *set, ((CodeRange){first, last}));
}

void code_set_order(CodeSet *set) {
    sort_ranges(set->at, set->count);
    uint32_t kept = 0;
    for (uint32_t i = 0; i < set->count; i++) {
        if (kept > 0 && set->at[i].first <= set->at[kept - 1].last + 1)
            set->at[kept - 1].last = MAX(set->at[kept - 1].last, set->at[i].last);
        else
            set->at[kept++] = set->at[i];
    }
    set->count = kept;
}

CodeRange code_set_seek(const CodeSet *set, int32_t code) {
    uint32_t low = 0, high = set->count;
    while (low < high) {
        uint32_t middle = (low + high) / 2;
        if (set->at[middle].last < code)
            low = middle + 1;
        else
            high = middle;
    }
    return low < set->count ? set->at[low] : (CodeRange){CODE_POINT_MAX + 1, CODE_POINT_MAX + 1};
}

void code_set_invert(Terms *terms, CodeSet *set) {
    code_set_order(set);
    CodeSet gaps = {0};
    int32_t from = 0;
    for (uint32_t i = 0; i < set->count; i++) {
        code_set_add(terms, &gaps, from, set->at[i].first - 1);
        from = set->at[i].last + 1;
    }
    code_set_add(terms, &gaps, from, CODE_POINT_MAX);
    free(set->at);
    *set = gaps;
}

/* utf8proc answers for one code at a time, so its answers are gathered once into runs and pairs. Unicode 15
 * fills under half of each table. */
enum { TABLE_SIZE = 8192 };

static struct {
    struct {
        CodeRange codes;
        const char *category;
    } runs[TABLE_SIZE];
    struct {
        int32_t code, folded;
    } cases[TABLE_SIZE];
    uint32_t run_count, case_count;
} tables;

static void fill_tables(void) {
    enum { DOTTED_CAPITAL_I = 0x130, DOTLESS_SMALL_I = 0x131 };
    int category_before = -1;
    for (int32_t code = 0; code <= CODE_POINT_MAX; code++) {
        int category = (int)utf8proc_category(code);
        if (category != category_before && tables.run_count < TABLE_SIZE) {
            tables.runs[tables.run_count].codes.first = code;
            tables.runs[tables.run_count++].category = utf8proc_category_string(code);
        }
        tables.runs[tables.run_count - 1].codes.last = code;
        category_before = category;
        /* The two are cases of `i` only in Turkish. */
        if (category == UTF8PROC_CATEGORY_CN || code == DOTTED_CAPITAL_I || code == DOTLESS_SMALL_I)
            continue;
        int32_t folded = utf8proc_tolower(utf8proc_toupper(code));
        if (folded != code && tables.case_count < TABLE_SIZE) {
            tables.cases[tables.case_count].code = code;
            tables.cases[tables.case_count++].folded = folded;
        }
    }
}

static void need_tables(Terms *terms) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, fill_tables);
    store_spend(terms, tables.run_count);
}

/* A pattern that ignores case is folded letter by letter, and most of those are spared the tables. */
static void fold_ascii(Terms *terms, CodeSet *set) {
    enum { KELVIN_SIGN = 0x212A, LONG_S = 0x17F, CASE_BIT = 'a' - 'A' };
    for (uint32_t i = 0, count = set->count; i < count; i++) {
        for (int32_t code = set->at[i].first; code <= set->at[i].last; code++) {
            int32_t small = code | CASE_BIT, third = small == 'k' ? KELVIN_SIGN : small == 's' ? LONG_S : 0;
            if (small >= 'a' && small <= 'z')
                code_set_add(terms, set, code ^ CASE_BIT, code ^ CASE_BIT);
            if (third != 0)
                code_set_add(terms, set, third, third);
        }
    }
}

void code_set_fold(Terms *terms, CodeSet *set) {
    code_set_order(set);
    if (set->count == 0 || set->at[set->count - 1].last < 0x80) {
        fold_ascii(terms, set);
        return;
    }
    need_tables(terms);
    /* The first pass adds the folded forms, and the second all that fold to them. */
    for (int pass = 0; pass < 2 && terms->fault == TERMS_FINE; pass++) {
        code_set_order(set);
        uint32_t ordered = set->count;
        for (uint32_t i = 0; i < tables.case_count; i++) {
            int32_t code = tables.cases[i].code, folded = tables.cases[i].folded;
            int32_t present = pass == 0 ? code : folded, added = pass == 0 ? folded : code;
            if (code_set_seek(&(CodeSet){.at = set->at, .count = ordered}, present).first <= present)
                code_set_add(terms, set, added, added);
        }
    }
}

static const char *const category_names[][2] = {
    {"L", "Letter"},
    {"Lu", "Uppercase_Letter"},
    {"Ll", "Lowercase_Letter"},
    {"Lt", "Titlecase_Letter"},
    {"Lm", "Modifier_Letter"},
    {"Lo", "Other_Letter"},
    {"M", "Mark"},
    {"Mn", "Nonspacing_Mark"},
    {"Mc", "Spacing_Mark"},
    {"Me", "Enclosing_Mark"},
    {"N", "Number"},
    {"Nd", "Decimal_Number"},
    {"Nd", "digit"},
    {"Nl", "Letter_Number"},
    {"No", "Other_Number"},
    {"P", "Punctuation"},
    {"Pc", "Connector_Punctuation"},
    {"Pd", "Dash_Punctuation"},
    {"Ps", "Open_Punctuation"},
    {"Pe", "Close_Punctuation"},
    {"Pi", "Initial_Punctuation"},
    {"Pf", "Final_Punctuation"},
    {"Po", "Other_Punctuation"},
    {"S", "Symbol"},
    {"Sm", "Math_Symbol"},
    {"Sc", "Currency_Symbol"},
    {"Sk", "Modifier_Symbol"},
    {"So", "Other_Symbol"},
    {"Z", "Separator"},
    {"Zs", "Space_Separator"},
    {"Zl", "Line_Separator"},
    {"Zp", "Paragraph_Separator"},
    {"C", "Other"},
    {"Cc", "Control"},
    {"Cf", "Format"},
    {"Cs", "Surrogate"},
    {"Co", "Private_Use"},
    {"Cn", "Unassigned"},
};

bool code_set_add_property(Terms *terms, CodeSet *set, Span name) {
    bool is_ascii = span_equals(name, span_of("ASCII"));
    if (is_ascii || span_equals(name, span_of("Any"))) {
        code_set_add(terms, set, 0, is_ascii ? 0x7F : CODE_POINT_MAX);
        return true;
    }
    static const char *const prefixes[] = {"gc=", "General_Category="};
    for (size_t i = 0; i < COUNT_OF(prefixes); i++)
        if (span_starts_with(name, span_of(prefixes[i])))
            name = span_slice(name, strlen(prefixes[i]), name.size);
    for (size_t i = 0; i < COUNT_OF(category_names); i++) {
        Span code = span_of(category_names[i][0]);
        if (!span_equals(name, code) && !span_equals(name, span_of(category_names[i][1])))
            continue;
        need_tables(terms);
        for (uint32_t run = 0; run < tables.run_count; run++)
            if (span_starts_with((Span){tables.runs[run].category, 2}, code))
                code_set_add(terms, set, tables.runs[run].codes.first, tables.runs[run].codes.last);
        return true;
    }
    return false;
}
