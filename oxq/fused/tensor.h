// A tensor as the ops see it: dense, with its shape.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "contract.h"

// Turns a limit into a string, for a message.
#define TEXT_OF(limit) QUOTED(limit)
#define QUOTED(value) #value

// The types of elements, as ONNX numbers them.
enum { FLOAT = 1, UINT8 = 2, INT8 = 3, INT32 = 6 };

typedef struct {
    const void *data;
    int type;
    size_t rank;
    size_t count;
    int64_t shape[MOST_RANK];
} Tensor;

static inline bool is_within(int64_t value, int64_t low, int64_t high) { return low <= value && value <= high; }
static inline size_t least(size_t a, size_t b) { return a < b ? a : b; }
static inline size_t most(size_t a, size_t b) { return a > b ? a : b; }
static inline size_t excess(size_t a, size_t b) { return a > b ? a - b : 0; }
static inline size_t divided_up(size_t a, size_t b) { return (a + b - 1) / b; }
static inline size_t rounded_up(size_t a, size_t b) { return divided_up(a, b) * b; }

// Multiplies the sizes of the axes from `first_axis` on.
static inline size_t elements_from(const Tensor *tensor, size_t first_axis) {
    size_t count = 1;
    for (size_t axis = first_axis; axis < tensor->rank; axis++) {
        count *= (size_t)tensor->shape[axis];
    }
    return count;
}

// Gives the size of the last axis. A scalar has one channel.
static inline size_t channels_of(const Tensor *tensor) {
    return tensor->rank ? (size_t)tensor->shape[tensor->rank - 1] : 1;
}
