// A layer once it is checked and packed, and how one is read from a node.
#pragma once

#include <math.h>

#include "kernel.h"
#include "windows.h"

// The vectors of channels that a product computes together.
enum { GROUP = 2 };
// A product takes 32 bits of a row at a time: one float, two words or four codes.
enum { STEP_BYTES = 4 };

typedef struct {
    ActivationKind kind;
    // Of a clamp. They are infinite for any other kind.
    float low;
    float high;
    // A gate reads alpha * x + beta, and that of a GELU alpha * x + beta * x^3.
    float alpha;
    float beta;
    // Of LEAKY, for each channel.
    float *slopes;
} Activation;

static const Activation NO_ACTIVATION = {.kind = CLAMP, .low = -INFINITY, .high = INFINITY};

// Arrays by channel are padded with zeros to whole vectors.
typedef struct {
    // Both are 0 if the kernel lacks this layer.
    size_t inputs;
    size_t outputs;
    size_t groups;
    Windows windows;
    RoundingKind rounding;

    // A dense layer's weights lie in panels, each for the vectors that a product computes together. A panel is
    // [pass][piece][step][vector][lane]. A depthwise layer's weights are [vector][tap][lane].
    void *weights;
    // Of a pointwise layer that multiplies in floats: the 8-bit values of `weights`, in their order, if it has any.
    int8_t *bytes;
    size_t panel_width;
    // Two, if this CPU's sum of two neighbouring products could saturate. Each pass then has one weight of each pair.
    size_t passes;
    size_t pieces;
    size_t piece_steps;
    // Of a grouped layer, for each vector: the first channel that it reads.
    size_t *first_inputs;

    float *bias;
    Activation activation;

    // Only a product of codes or of `bytes` needs these as it runs.
    float *scales; // For each output.
    float *sums;   // Of each output's weights.
    float *gains;  // For each value of a patch. With BY_STRIP, the channels repeat for one more vector instead.
} Layer;

// A layer's constants, as its node gives them. A weight stands for value * scale * gain.
typedef struct {
    Tensor weights;
    Tensor scales; // One, or one for each output.
    Tensor gains;  // One, or one for each input.
    Tensor bias;   // One, or one for each output.
} Constants;

typedef struct {
    const Node *node;
    const Loops *loops;
    size_t next_input;
} Reader;

static inline size_t taps_of(const Layer *layer) { return layer->windows.down.taps * layer->windows.across.taps; }

// Counts the values in the window of one pixel.
static inline size_t patch_length_of(const Layer *layer) { return layer->inputs * taps_of(layer); }

// Counts the steps that a dense layer takes for one output.
static inline size_t steps_of(const Layer *layer) { return layer->passes * layer->pieces * layer->piece_steps; }

// Tells whether each pixel of a layer's result reads all channels of just that pixel of its input.
static inline bool is_pointwise(const Layer *layer) {
    bool reads_one_pixel = is_one_to_one(layer->windows.down) && is_one_to_one(layer->windows.across);
    return reads_one_pixel && layer->groups == 1 && layer->rounding != BY_STRIP;
}

// Tells whether one row of a window reads values that lie side by side.
static inline bool taps_touch(const Layer *layer) { return layer->windows.across.dilation == 1 && layer->groups == 1; }

// Files make weights safe in the pairs (0, 1), (2, 3) and so on of a whole window. So where one of its rows starts at
// an odd place, that row's codes and weights both start a byte late.
static inline size_t lead_of(const Layer *layer, size_t row) {
    bool is_in_rows = layer->rounding == BY_STRIP && taps_touch(layer);
    return is_in_rows ? row * layer->windows.across.taps * layer->inputs % 2 : 0;
}

// reading.c

static inline bool has(const Node *node, const char *name) { return node->integers(node, name, NULL, 0) > 0; }

// Reads an attribute, or returns false if it does not have exactly `count` integers.
static inline bool read_integers(const Node *node, const char *name, int64_t *values, size_t count) {
    return node->integers(node, name, values, count) == count;
}

// Checks what only its kind of layer must obey, and lays out the weights.
typedef const char *Packer(Layer *, const Loops *, const Constants *);

// Reads a layer that takes `inputs` channels, from its stage's attributes and the node's next four inputs.
const char *read_layer(Reader *, const char *stage, size_t inputs, Packer *, Layer *);
// Reads a stage's activation, if it has one.
const char *read_activation(const Node *, const char *stage, size_t channels, Activation *);
// Reads the node's next input, which has one float or one for each channel, into a padded array.
const char *read_by_channel(Reader *, size_t channels, float **values);
void free_layer(Layer *);

// packing.c

Packer pack_dense;
Packer pack_pointwise;
Packer pack_depthwise;

// Reads an element of int8 or floats. A tensor of one element has it at every index.
static inline float value_at(const Tensor *tensor, size_t index) {
    index = tensor->count == 1 ? 0 : index;
    return tensor->type == INT8 ? ((const int8_t *)tensor->data)[index] : ((const float *)tensor->data)[index];
}

// Makes a padded array from one value, or from one for each channel. Returns NULL for lack of memory.
float *by_channel(const float *values, size_t count, size_t channels);
