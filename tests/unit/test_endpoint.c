#include "proto/endpoint.h"
#include "tests/unit/unit.h"

static Error err;
static Endpoint endpoint;

static void every_form_parses(void **state) {
    static const char *const CASES[][2] = {{"127.0.0.1:5555", "tcp://127.0.0.1:5555"},
                                           {"node-a.example:1", "tcp://node-a.example:1"},
                                           {"TCP://Node:65535", "tcp://Node:65535"},
                                           {"*:80", "tcp://0.0.0.0:80"},
                                           {"[::1]:80", "tcp://[::1]:80"},
                                           {"tcp://[fe80::1%eth0]:80", "tcp://[fe80::1%eth0]:80"},
                                           {"ipc:///tmp/a b:c", "ipc:///tmp/a b:c"},
                                           {"ipc://@name", "ipc://@name"}};
    for (size_t i = 0; i < COUNT_OF(CASES); i++) {
        assert_ok(endpoint_parse(CASES[i][0], &endpoint, &err), err);
        assert_string_equal(endpoint.url, CASES[i][1]);
    }
}

static void mistakes_are_named(void **state) {
    static const char *const CASES[][2] = {
        {"", "no port"},           {"5555", "no port"},       {"[::1]", "no port"},
        {":5555", "no host"},      {"a:", "1 to 65535"},      {"a:0", "1 to 65535"},
        {"a:65536", "1 to 65535"}, {"a:+1", "1 to 65535"},    {"a:99999999999999999999", "1 to 65535"},
        {"::1:5555", "brackets"},  {"[a]:1", "IPv6 address"}, {"[]:1", "IPv6 address"},
        {"a b:1", "neither"},      {"a;b:1", "neither"},      {"http://a:80", "tcp:// or ipc://"},
        {"ipc://", "no path"},     {"ipc://*", "no path"}};
    for (size_t i = 0; i < COUNT_OF(CASES); i++)
        assert_refused(endpoint_parse(CASES[i][0], &endpoint, &err), err, CASES[i][1]);
}

static void long_addresses_are_refused(void **state) {
    char text[2000] = "ipc://";
    memset(text + 6, 'a', 107);
    assert_ok(endpoint_parse(text, &endpoint, &err), err);
    text[6 + 107] = 'a';
    assert_refused(endpoint_parse(text, &endpoint, &err), err, "shorter");
    memset(text, 'a', 1900);
    memcpy(text + 1900, ":1", 3);
    assert_refused(endpoint_parse(text, &endpoint, &err), err, "too long");
}

/* Nothing here opens a socket. */
static void only_loopback_is_local(void **state) {
    static const struct {
        const char *address;
        bool is_local;
    } CASES[] = {{"127.0.0.1:1", true}, {"127.8.9.1:1", true}, {"localhost:1", true},
                 {"[::1]:1", true},     {"ipc://a", true},     {"*:1", false},
                 {"0:1", false},        {"[::]:1", false},     {"192.0.2.1:1", false}};
    for (size_t i = 0; i < COUNT_OF(CASES); i++) {
        bool is_local = false;
        assert_ok(endpoint_parse(CASES[i].address, &endpoint, &err) &&
                      endpoint_resolve(&endpoint, &is_local, &err),
                  err);
        assert_int_equal(is_local, CASES[i].is_local);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_form_parses),
        cmocka_unit_test(mistakes_are_named),
        cmocka_unit_test(long_addresses_are_refused),
        cmocka_unit_test(only_loopback_is_local),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
