// The kernels on floats, as onnxruntime sees them. Their tensors have their channels last.
//
// Each op has a folder of its own, and all are written over the loops in `loops/`. docs/fused.md lists their
// attributes.
#pragma once

#include <stdbool.h>

#include "../tensor.h"

typedef struct FloatOp FloatOp;
typedef struct Kernel Kernel;
typedef struct Loops Loops;

// The node that a kernel is made from.
typedef struct Node {
    // These two return the length of an attribute, or 0 if the node lacks it. They copy its values if there is room.
    size_t (*integers)(const struct Node *, const char *name, int64_t *values, size_t room);
    size_t (*floats)(const struct Node *, const char *name, float *values, size_t room);
    // Reads an input, or returns false if it is not a constant.
    bool (*constant)(const struct Node *, size_t input, Tensor *);
    size_t inputs;
} Node;

typedef struct Threads {
    // Calls `work` once for each index below `count`, on any threads, and waits for them all.
    void (*share)(const struct Threads *, void (*work)(void *, size_t), size_t count, void *argument);
} Threads;

// The input, and then a gate and a skip, if the kernel takes them.
enum { MOST_OPERANDS = 3 };

// All of them, up to a NULL.
extern const FloatOp *const FLOAT_OPS[];
const char *name_of_op(const FloatOp *);

// Each of these returns what is wrong, or NULL.
const char *make_kernel(const FloatOp *, const Node *, const Loops *, Kernel **);
const char *shape_of_result(const Kernel *, const Tensor *operands, Tensor *y);
// Computes the result. Several threads may run one kernel at once.
const char *run_kernel(const Kernel *, const Tensor *operands, float *y, const Threads *);

size_t operand_count(const Kernel *);
void free_kernel(Kernel *);
