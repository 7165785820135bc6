// What a block holds once it is checked and packed.
#pragma once

#include <math.h>

#include "block.h"

// Returns what a call says is wrong, if anything is.
#define CHECK(call)                 \
    do {                            \
        const char *fault = (call); \
        if (fault) {                \
            return fault;           \
        }                           \
    } while (0)

// A clamp is applied as values are stored. Every other kind is a pass of its own, and its bounds are infinite.
typedef struct {
    ActivationKind kind;
    float low;
    float high;
    // A gate reads alpha * x + beta.
    float alpha;
    float beta;
    // Of LEAKY, for each channel.
    float *slopes;
} Activation;

static const Activation NO_ACTIVATION = {.kind = CLAMP, .low = -INFINITY, .high = INFINITY};

// How a window moves along one axis of a picture.
typedef struct {
    size_t taps;
    size_t stride;
    size_t dilation;
    // The pads.
    size_t before;
    size_t after;
    // The pixels that lie before the first window. Only a window with no pads has any.
    size_t cropped;
} Window;

// Arrays by channel are padded with zeros to whole vectors.
typedef struct {
    // Both are 0 if the block lacks this layer.
    size_t inputs;
    size_t outputs;

    Window down;
    Window across;
    PaddingKind padding;
    bool is_integer;

    // A dense layer's weights are [vector of outputs][step][lane], and a depthwise one's [vector][tap][lane].
    // A step is 32 bits: one float, or as many integer weights as the CPU multiplies at once.
    size_t steps;
    void *weights;
    float *bias;
    Activation activation;

    // Only an integer layer needs these as it runs.
    float *scales; // For each output.
    float *sums;   // Of each output's weights.
    float *gains;  // For each value that a row reads.
} Layer;

typedef enum { NO_FILTER, DEPTHWISE, MAX_POOL, RESIZE } FilterKind;

struct Block {
    const Loops *loops;

    // Channels: at the start, between expand and project, and at the end.
    size_t inputs;
    size_t middle;
    size_t outputs;

    Layer expand;
    Layer filter;
    Layer squeeze;
    Layer excite;
    Layer project;
    Activation after_skip;

    FilterKind filter_kind;
    ResizeKind resize_kind; // A Resize's factors are the strides of `filter`.
    bool reads_planes;      // Its input has its channels first.
    bool takes_gate;
    bool takes_skip;
    bool gives_mean;
};

// A layer's constants, as its node gives them. A weight stands for value * scale * gain.
typedef struct {
    Tensor weights;
    Tensor scales; // One, or one for each output.
    Tensor gains;  // One, or one for each input.
    Tensor bias;   // One, or one for each output.
} Constants;

// Counts the pixels from a window's first tap to its last.
static inline size_t span_of(Window window) { return (window.taps - 1) * window.dilation + 1; }

// Finds the first pixel that a window reads at one of its places, counted from the first pixel of padding.
static inline size_t start_of(Window window, size_t place) { return window.cropped + place * window.stride; }

static inline size_t taps_of(const Layer *layer) { return layer->down.taps * layer->across.taps; }

// Counts the values that one output of a dense layer reads.
static inline size_t row_length_of(const Layer *layer) { return layer->inputs * taps_of(layer); }

static inline bool is_one_to_one(Window window) {
    return window.taps == 1 && window.stride == 1 && !window.before && !window.after;
}

// Tells whether each pixel of a layer's result reads just that pixel of its input.
static inline bool is_pointwise(const Layer *layer) {
    return is_one_to_one(layer->down) && is_one_to_one(layer->across);
}

// These two lay out a layer's weights. They return false for lack of memory.
bool pack_dense(Layer *, const Loops *, const Constants *);
bool pack_depthwise(Layer *, const Loops *, const Constants *);

// Makes a padded array from one value, or from one for each channel. Returns NULL for lack of memory.
float *by_channel(const float *values, size_t count, size_t channels);
