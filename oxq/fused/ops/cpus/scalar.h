// The kernels in plain C. The others use them for the elements that do not fill a vector.
#pragma once

#include "../kernels.h"

// Rounds to even, and saturates.
static inline uint8_t code_of(float value) {
    value = value < 0 ? 0 : value;
    value = value > 255 ? 255 : value;
    return (uint8_t)(int32_t)(value + 0x1p23f); // A float this large has no bits left for a fraction.
}

static void look_up_scalar(const uint8_t *x, const uint8_t table[CODES], uint8_t *y, size_t count) {
    for (size_t i = 0; i < count; i++) {
        y[i] = table[x[i]];
    }
}

static void multiply_scalar(const uint8_t *a, const uint8_t *b, Product p, uint8_t *y, size_t count) {
    for (size_t i = 0; i < count; i++) {
        y[i] = code_of((a[i] - p.a_zero) * (b[i] - p.b_zero) * p.ratio + p.y_zero);
    }
}

static void add_scalar(const uint8_t *a, const uint8_t *b, Sum s, uint8_t *y, size_t count) {
    for (size_t i = 0; i < count; i++) {
        y[i] = code_of((a[i] * s.a_weight + b[i] * s.b_weight) * s.ratio + s.offset);
    }
}

#define SCALAR_KERNELS {.name = "scalar", .look_up = look_up_scalar, .multiply = multiply_scalar, .add = add_scalar}
