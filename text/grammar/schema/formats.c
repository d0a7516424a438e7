#include "text/grammar/schema/formats.h"

/* RFC 3339, without the year 0 and leap seconds, which Python cannot read. */
#define YEAR "(?:[1-9][0-9]{3}|0[1-9][0-9]{2}|00[1-9][0-9]|000[1-9])"
#define FOURS "(?:0[48]|[2468][048]|[13579][26])"
#define LEAP_YEAR "(?:[0-9]{2}" FOURS "|" FOURS "00)"
#define MONTH_AND_DAY \
    "(?:(?:0[1-9]|1[0-2])-(?:0[1-9]|1[0-9]|2[0-8])|(?:0[13-9]|1[0-2])-(?:29|30)|(?:0[13578]|1[02])-31)"
#define DATE "(?:" YEAR "-" MONTH_AND_DAY "|" LEAP_YEAR "-02-29)"
#define HOUR_AND_MINUTE "(?:[01][0-9]|2[0-3]):[0-5][0-9]"
#define TIME HOUR_AND_MINUTE ":[0-5][0-9](?:\\.[0-9]{1,12})?(?:[Zz]|[+-]" HOUR_AND_MINUTE ")"
#define LOOSE_DATE "[0-9]{4}-[0-9]{2}-[0-9]{2}"
#define LOOSE_TIME "[0-9]{2}:[0-9]{2}:[0-9]{2}[-+.:0-9Zz]*"

#define AMOUNT "[0-9]{1,12}"
#define DURATION_TIME \
    "T(?:" AMOUNT "H(?:" AMOUNT "M(?:" AMOUNT "S)?)?|" AMOUNT "M(?:" AMOUNT "S)?|" AMOUNT "S)"
#define DURATION_DATE \
    "(?:" AMOUNT "Y(?:" AMOUNT "M(?:" AMOUNT "D)?)?|" AMOUNT "M(?:" AMOUNT "D)?|" AMOUNT "D)"
#define DURATION "P(?:" DURATION_DATE "(?:" DURATION_TIME ")?|" DURATION_TIME "|" AMOUNT "W)"

#define OCTET "(?:25[0-5]|2[0-4][0-9]|1[0-9]{2}|[1-9]?[0-9])"
#define IPV4 "(?:" OCTET "\\.){3}" OCTET
#define HEX "[0-9A-Fa-f]"
#define GROUP HEX "{1,4}"
#define GROUPS(count) "(?:" GROUP ":){" count "}"
#define UP_TO(more) "(?:" GROUPS("0," more) GROUP ")?::"
#define LAST_TWO "(?:" GROUP ":" GROUP "|" IPV4 ")"
#define IPV6                                                                         \
    "(?:(?:" GROUPS("6") "|::" GROUPS("5") "|" UP_TO("0") GROUPS("4") "|" UP_TO("1") \
        GROUPS("3") "|" UP_TO("2") GROUPS("2") "|" UP_TO("3")                        \
            GROUPS("1") "|" UP_TO("4") ")" LAST_TWO "|" UP_TO("5") GROUP "|" UP_TO("6") ")"
#define UUID HEX "{8}-" HEX "{4}-" HEX "{4}-" HEX "{4}-" HEX "{12}"

/* Two hyphens as a label's third and fourth characters would promise Punycode. A name has at most 253
 * characters, which three long labels, or a long one and more short ones, cannot pass. */
#define ALNUM "[A-Za-z0-9]"
#define INNER "[A-Za-z0-9-]"
#define LABEL(more) \
    ALNUM "(?:" INNER "{0,2}" ALNUM "|" INNER "(?:" ALNUM INNER "|-" ALNUM ")" INNER "{0," more "}" ALNUM ")?"
#define HOSTNAME LABEL("58") "(?:(?:\\." LABEL("58") "){0,2}|(?:\\." LABEL("21") "){3,7})"
#define ATOM "[A-Za-z0-9!#$%&'*+/=?^_`{|}~-]+"
#define EMAIL ATOM "(?:\\." ATOM ")*@" LABEL("58") "(?:\\." LABEL("58") ")+"

/* RFC 3986. `more` is what a kind of reference allows beyond it. */
#define URI_CHARACTER(more) "(?:[A-Za-z0-9._~!$&'()*+,;=" more "-]|%" HEX HEX ")"
#define SCHEME "[A-Za-z][A-Za-z0-9+.-]*:"
#define AUTHORITY(more) \
    "//(?:" URI_CHARACTER(":" more) "*@)?(?:\\[" IPV6 "\\]|" URI_CHARACTER(more) "*)(?::[0-9]{0,5})?"
#define SEGMENTS(more) "(?:/" URI_CHARACTER(":@/" more) "*)?"
#define PATH(first, more)                                                               \
    "(?:" AUTHORITY(more) SEGMENTS(more) "|/(?:" URI_CHARACTER(":@" more) "+" SEGMENTS( \
        more) ")?|" URI_CHARACTER(first more) "+" SEGMENTS(more) ")?"
#define QUERY_AND_FRAGMENT(more) \
    "(?:\\?" URI_CHARACTER(":@/?" more) "*)?(?:#" URI_CHARACTER(":@/?" more) "*)?"
#define URI(more) SCHEME PATH(":@", more) QUERY_AND_FRAGMENT(more)
#define URI_REFERENCE(more) "(?:" SCHEME PATH(":@", more) "|" PATH("@", more) ")" QUERY_AND_FRAGMENT(more)
#define INTERNATIONAL "\\u00A0-\\uD7FF"
#define LOOSE_URI "[!#-;=?-\\[\\]_a-z~]*"
#define LOOSE_IRI "[^\\x00- ]*"

#define VARIABLE "[A-Za-z0-9_]+(?::[1-9][0-9]{0,3}|\\*)?"
#define URI_TEMPLATE \
    "(?:[!#$&(-;=?-\\[\\]_a-z~]|%" HEX HEX "|\\{[+#./;?&]?" VARIABLE "(?:," VARIABLE ")*\\})*"
#define POINTER "(?:/(?:[^~]|~[01])*)?"

/* Regular expressions nest, so this is those whose groups do not, in syntax that all dialects share. */
#define REGEX_ATOM                                                         \
    "(?:[^\\\\^$.|?*+()\\[\\]{}]|\\.|\\\\[dDwWsSnrt^$.|?*+()\\[\\]{}\\\\/" \
    "]|\\[\\^?(?:a-z|a-f|A-Z|A-F|[01]-9|[A-Za-z0-9_ .,:/@+*#]|\\\\[dws.-])+-?\\])"
#define REGEX_COUNT "(?:(?:[?*+]|\\{[0-9]{1,3},?\\}|\\{[01],[1-9][0-9]{0,2}\\})\\?{0,1})?"
#define REGEX_FLAT "(?:" REGEX_ATOM REGEX_COUNT "|[|^$])"
#define REGEX "(?:" REGEX_FLAT "|\\((?:\\?:)?" REGEX_FLAT "*\\)" REGEX_COUNT ")*"

#define ANYTHING "[\\s\\S]*"

static const StringFormat FORMATS[] = {
    {"date", DATE, LOOSE_DATE},
    {"date-time", DATE "[Tt]" TIME, LOOSE_DATE "[Tt ]" LOOSE_TIME},
    {"duration", DURATION, "[-+]?P[-+0-9.,YMWDTHS]*"},
    {"email", EMAIL, ANYTHING "@" ANYTHING},
    {"hostname", HOSTNAME, "[A-Za-z0-9._-]+"},
    {"idn-email", EMAIL, ANYTHING "@" ANYTHING},
    {"idn-hostname", HOSTNAME, ANYTHING},
    {"ipv4", IPV4, IPV4},
    {"ipv6", IPV6, IPV6},
    {"iri", URI(INTERNATIONAL), SCHEME LOOSE_IRI},
    {"iri-reference", URI_REFERENCE(INTERNATIONAL), LOOSE_IRI},
    {"json-pointer", POINTER, POINTER},
    {"regex", REGEX, ANYTHING},
    {"relative-json-pointer", "(?:0|[1-9][0-9]{0,8})(?:#|" POINTER ")", "[0-9]" ANYTHING},
    {"time", TIME, LOOSE_TIME},
    {"uri", URI(""), SCHEME LOOSE_URI},
    {"uri-reference", URI_REFERENCE(""), LOOSE_URI},
    {"uri-template", URI_TEMPLATE, ANYTHING},
    {"uuid", UUID, UUID},
};

const StringFormat *string_format_find(Span name) {
    for (size_t i = 0; i < COUNT_OF(FORMATS); i++)
        if (span_equals(name, span_of(FORMATS[i].name)))
            return &FORMATS[i];
    return NULL;
}
