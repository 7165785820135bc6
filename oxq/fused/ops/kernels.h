// The three loops that every fused op is made of, once for each kind of CPU. All give the same codes.
#pragma once

#include <stddef.h>
#include <stdint.h>

// y = (a - a_zero) * (b - b_zero) * ratio + y_zero, rounded to even and saturated. The zero points are whole
// numbers from 0 to 255, and the ratio lies between 0 and 256.
typedef struct {
    float a_zero, b_zero, y_zero, ratio;
} Product;

// y = (a * a_weight + b * b_weight) * ratio + offset, rounded and saturated likewise. The weights are whole numbers
// from 0 to 32767, so a float holds their sum exactly. The ratio lies between 0 and 32, and the offset above -2^30.
typedef struct {
    float a_weight, b_weight, ratio, offset;
} Sum;

// `y` may be one of the inputs.
typedef struct {
    const char *name;
    void (*look_up)(const uint8_t *x, const uint8_t table[256], uint8_t *y, size_t count);
    void (*multiply)(const uint8_t *a, const uint8_t *b, Product product, uint8_t *y, size_t count);
    void (*add)(const uint8_t *a, const uint8_t *b, Sum sum, uint8_t *y, size_t count);
} Kernels;

// The fastest that this CPU can run. The slower ones follow it, up to an entry with no name.
const Kernels *fastest_kernels(void);
