// The ops on codes. Each takes codes with their channels last, and gives codes.
#pragma once

#include <stdbool.h>

#include "../tensor.h"
#include "kernels.h"

enum { MOST_INPUTS = 5 };

// The elements that are worked on at once, so that what one loop hands to the next stays in the first cache.
enum { TILE = 4096 };

typedef struct {
    const Kernels *kernels;
    Tensor inputs[MOST_INPUTS];
    uint8_t *y;
} Call;

typedef struct {
    const char *name;
    size_t input_count;
    int input_types[MOST_INPUTS];
    // Says what is wrong with the inputs' shapes or values, or returns NULL.
    const char *(*check)(const Call *);
    // Finds the result's shape, once the inputs are checked.
    Tensor (*shape)(const Call *);
    // Computes the result's elements from `start` up to `end`.
    void (*compute)(const Call *, size_t start, size_t end);
} Op;

extern const Op TABLE_OP;
extern const Op GATE_OP;
extern const Op SELF_GATE_OP;
extern const Op BLEND_OP;

static inline Tensor shape_of_first_input(const Call *call) { return call->inputs[0]; }

// Tells whether a value lies from `low` to `high`. A NaN does not.
static inline bool is_between(float value, float low, float high) { return low <= value && value <= high; }

static inline bool is_whole_up_to(float value, float high) { return is_between(value, 0, high) && value == (int)value; }
