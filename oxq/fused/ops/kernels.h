// The three loops that every op on codes is made of, once for each kind of CPU. All give the same codes.
#pragma once

#include <stddef.h>
#include <stdint.h>

// The values that a byte can hold, and so the entries of a table.
enum { CODES = 256 };

// y = (a - a_zero) * (b - b_zero) * ratio + y_zero, rounded to even and saturated. The zero points are codes, and the
// ratio lies between 0 and MOST_PRODUCT_RATIO.
typedef struct {
    float a_zero;
    float b_zero;
    float y_zero;
    float ratio;
} Product;

// y = (a * a_weight + b * b_weight) * ratio + offset, rounded and saturated likewise. The weights are whole numbers
// from 0 to MOST_SUM_WEIGHT, so a float holds their sum exactly. The ratio lies between 0 and MOST_SUM_RATIO, and the
// offset above -2^30.
typedef struct {
    float a_weight;
    float b_weight;
    float ratio;
    float offset;
} Sum;

// In each, `y` may be one of the inputs.
typedef struct {
    const char *name;
    void (*look_up)(const uint8_t *x, const uint8_t table[CODES], uint8_t *y, size_t count);
    void (*multiply)(const uint8_t *a, const uint8_t *b, Product product, uint8_t *y, size_t count);
    void (*add)(const uint8_t *a, const uint8_t *b, Sum sum, uint8_t *y, size_t count);
} Kernels;

// Finds the fastest kernels that this CPU can run. The slower ones follow them, up to an entry with no name.
const Kernels *fastest_kernels(void);
