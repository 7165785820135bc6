// What a block holds once it is checked and packed.
#pragma once

#include "block.h"

// Every kind but the first is a pass of its own, before which `low` and `high` are infinite.
typedef struct {
    ActivationKind kind;
    float low, high;
    float alpha, beta;  // A gate reads alpha * x + beta.
    float *slopes;      // Of LEAKY, for each channel.
} Activation;

// How a window moves along one axis of a picture.
typedef struct {
    size_t taps, stride, dilation, before, after;
} Window;

// Arrays by channel are padded with zeros to whole vectors.
typedef struct {
    size_t inputs, outputs;  // Both are 0 if the block lacks this layer.
    Window down, across;
    PaddingKind padding;
    bool is_integer;
    // A dense layer's weights are [vector of outputs][step][lane], and a depthwise one's [vector][tap][lane].
    // A step is 32 bits: one float, or as many integer weights as the CPU multiplies at once.
    size_t steps;
    void *weights;
    float *bias;
    // Of an integer layer: each output's scale and sum of weights, and the factor for each value that a row reads.
    float *scales, *sums, *gains;
    Activation activation;
} Layer;

typedef enum { NO_FILTER, DEPTHWISE, MAX_POOL, RESIZE } FilterKind;

struct Block {
    const Loops *loops;
    size_t inputs, middle, outputs;  // Channels: at the start, between expand and project, and at the end.
    Layer expand, filter, squeeze, excite, project;
    FilterKind filter_kind;
    ResizeKind resize_kind;  // A Resize's factors are the strides of `filter`.
    bool reads_planes;       // Its input has its channels first.
    bool takes_gate, takes_skip, gives_mean;
    Activation after_skip;
};

static inline size_t span_of(Window window) { return (window.taps - 1) * window.dilation + 1; }
static inline size_t taps_of(const Layer *layer) { return layer->down.taps * layer->across.taps; }

// Whether each pixel of its result reads just that pixel of its input.
static inline bool is_pointwise(const Layer *layer) {
    Window down = layer->down, across = layer->across;
    return taps_of(layer) * down.stride * across.stride == 1 && !(down.before + down.after + across.before + across.after);
}

// These return false for lack of memory. `scales` and `gains` hold one value, or one for each output and input.
bool pack_dense(Layer *, const Loops *, const Tensor *weights, const Tensor *scales, const Tensor *gains);
bool pack_depthwise(Layer *, const Loops *, const Tensor *weights, const Tensor *scales, const Tensor *gains);
// One value, or one for each channel, as a padded array.
float *by_channel(const float *values, size_t count, size_t channels);
