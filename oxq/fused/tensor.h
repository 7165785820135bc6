// A tensor as the ops see it: dense, with its shape.
#pragma once

#include <stddef.h>
#include <stdint.h>

#include "contract.h"

enum { FLOAT = 1, UINT8 = 2, INT8 = 3, INT32 = 6 };  // As ONNX numbers them.

typedef struct {
    const void *data;
    int type;
    size_t rank, count;
    int64_t shape[MOST_RANK];
} Tensor;

static inline size_t least(size_t a, size_t b) { return a < b ? a : b; }
static inline size_t most(size_t a, size_t b) { return a > b ? a : b; }
static inline size_t divided_up(size_t a, size_t b) { return (a + b - 1) / b; }
static inline size_t rounded_up(size_t a, size_t b) { return divided_up(a, b) * b; }
