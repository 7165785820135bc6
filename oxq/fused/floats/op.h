// What an op on floats must define. `kernel.c` does the rest: the checks that all share, and a skip that broadcasts.
#pragma once

#include "pixels.h"

// The first field of each op's own struct.
struct Kernel {
    const FloatOp *op;
    Loops loops[1]; // An array of one is passed as a pointer.
    // The channels of the input, and of the result.
    size_t inputs;
    size_t outputs;
    bool takes_gate;
    bool takes_skip;
    Activation after_skip;
};

// What is added to a result: pixels like its own, which may have fewer channels.
typedef struct {
    Pixels pixels;
    const Activation *activation; // What follows the sum. NULL if nothing is to be added.
} Skip;

struct FloatOp {
    const char *name;
    size_t size; // Of its struct.
    bool may_take_gate;
    // Reads and packs the layers, and sets `outputs`.
    const char *(*read)(Kernel *, Reader *);
    // Checks the operands, and sets the shape that the result has before any skip. Its rank is that of the input.
    const char *(*shape)(const Kernel *, const Tensor *operands, int64_t *shape);
    // Computes that result, which is not empty.
    const char *(*run)(const Kernel *, const Tensor *operands, Skip, float *y, const Threads *);
    // Frees what `read` has allocated, however far it came.
    void (*free)(Kernel *);
};

extern const FloatOp BLOCK_OP;
extern const FloatOp WINOGRAD_OP;
extern const FloatOp MLP_OP;

// Leaves out the skip's pixels before `first`.
static inline Skip from_skip(Skip skip, size_t first) {
    skip.pixels = from_pixel(skip.pixels, first);
    return skip;
}

// Adds the skip, if there is one, to some vectors of `count` pixels.
static inline void add_skip(const Loops *loops, Skip skip, size_t count, Range vectors, Pixels y) {
    if (skip.activation) {
        loops->combine(y, NULL, skip.pixels, skip.activation, count, vectors, y);
    }
}
