/* Usage: gpusim_cases NAME [bug] */
#include "tests/gpusim/cases/cases.cuh"

#include <string.h>

static struct {
    const char *name;
    void (*run)(bool bug);
} cases[128];
static size_t count;

Case::Case(const char *name, void (*run)(bool bug)) {
    EXPECT(count < sizeof cases / sizeof *cases);
    cases[count++] = {name, run};
}

int main(int argc, char **argv) {
    for (size_t i = 0; argc > 1 && i < count; i++) {
        if (strcmp(cases[i].name, argv[1]) == 0) {
            cases[i].run(argc > 2);
            return 0;
        }
    }
    fputs("no such case\n", stderr);
    return 2;
}
