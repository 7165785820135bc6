// oxq.Block: a run of layers as one kernel, on floats with their channels last. Each stage is optional:
//
//     expand -> depthwise, max_pool or resize -> squeeze and excite, or a given gate -> project -> skip
//
// With `mean`, it ends after the first two, and gives each channel's mean. docs/fused.md lists the attributes.
#pragma once

#include <stdbool.h>

#include "../tensor.h"

typedef struct Block Block;
typedef struct Loops Loops;

// The node that a block is made from.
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

// The input, and then the gate and the skip, if it takes them.
enum { MOST_OPERANDS = 3 };

// Lists the loops that this CPU can run, the fastest first, up to a NULL.
const Loops *const *available_loops(void);
const char *name_of_loops(const Loops *);

// Each of these returns what is wrong, or NULL.
const char *make_block(const Node *, const Loops *, Block **);
const char *shape_of_result(const Block *, const Tensor *operands, Tensor *y);
// Computes the result. Several threads may run one block at once.
const char *run_block(const Block *, const Tensor *operands, float *y, const Threads *);

size_t operand_count(const Block *);
void free_block(Block *);
