#include "common/tensor/minifloat.h"
#include "tests/unit/unit.h"

#include <math.h>
#include <stdio.h>

/* tests/fixtures/make_minifloats.py describes the table. */
static void e4m3_is_torch_s(void **state) {
    (void)state;
    enum { CODES = 256, TIES = 126 };
    FILE *table = fopen(FIXTURES "/e4m3.txt", "r");
    assert_non_null(table);
    int count = 0;
    for (char line[64], *rest; fgets(line, sizeof line, table); count++) {
        float value = strtof(line, &rest);
        uint8_t code = (uint8_t)strtol(rest, NULL, 10);
        assert_int_equal(e4m3_is_nan(code), isnan(value) != 0);
        if (isnan(value))
            continue;
        if (count < CODES)
            assert_int_equal(float_bits(e4m3_to_float(code)), float_bits(value));
        assert_int_equal(e4m3_from_float(value), code);
        assert_int_equal(e4m3_from_float(-value), code ^ 0x80);
    }
    fclose(table);
    assert_int_equal(count, CODES + 3 * TIES);
}

static void e4m3_saturates(void **state) {
    (void)state;
    assert_int_equal(e4m3_from_float(465), 0x7e);
    assert_int_equal(e4m3_from_float(-3e38f), 0xfe);
}

static void e8m0_is_a_power_of_two(void **state) {
    (void)state;
    for (int byte = 0; byte < 255; byte++) {
        assert_int_equal(float_bits(e8m0_to_float((uint8_t)byte)), float_bits(ldexpf(1, byte - 127)));
        assert_int_equal(e8m0_from_float(ldexpf(1, byte - 127)), byte);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(e4m3_is_torch_s),
        cmocka_unit_test(e4m3_saturates),
        cmocka_unit_test(e8m0_is_a_power_of_two),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
