// oxq.Block: a run of layers as one kernel. Each stage is optional:
//
//     expand -> depthwise, max_pool or resize -> squeeze and excite, or a given gate -> project -> skip
//
// With `mean`, it ends after the first two, and gives each channel's mean.
#pragma once

#include "../op.h"

typedef enum { NO_FILTER, DEPTHWISE, MAX_POOL, RESIZE } FilterKind;

typedef struct {
    Kernel kernel;
    size_t middle; // The channels between expand and project.

    Layer expand;
    Layer filter;
    Layer squeeze;
    Layer excite;
    Layer project;

    FilterKind filter_kind;
    ResizeKind resize_kind; // A Resize's factors are the strides of `filter`.
    bool reads_planes;      // Its input has its channels first.
    bool gives_mean;
} Block;

const char *shape_of_block(const Kernel *, const Tensor *operands, int64_t *shape);
const char *run_block(const Kernel *, const Tensor *operands, Skip, float *y, const Threads *);
