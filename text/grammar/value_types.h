#pragma once

/* The types that a value may have, as bits. */
enum {
    MAY_BE_STRING = 1,
    MAY_BE_NUMBER = 2,
    MAY_BE_BOOLEAN = 4,
    MAY_BE_NULL = 8,
    MAY_BE_ARRAY = 16,
    MAY_BE_OBJECT = 32,
    MAY_BE_ANYTHING = 63,
};
