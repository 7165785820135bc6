// The fused ops. Each takes codes with their channels last, and gives codes.
#pragma once

#include "../tensor.h"
#include "kernels.h"

enum { MOST_INPUTS = 5 };

typedef struct {
    const Kernels *kernels;
    Tensor inputs[MOST_INPUTS];
    uint8_t *y;
} Call;

typedef struct {
    const char *name;
    // A letter for each input: c for uint8 codes, f for floats, i for int32.
    const char *types;
    // What is wrong with the inputs' shapes or values, or NULL.
    const char *(*check)(const Call *);
    // Computes the elements from `start` up to `end`.
    void (*compute)(const Call *, size_t start, size_t end);
    // Of the result, once the inputs are checked.
    Tensor (*shape)(const Call *);
} Op;

enum { OP_COUNT = 4 };
extern const Op OPS[OP_COUNT];
