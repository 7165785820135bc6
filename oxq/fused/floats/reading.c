// Reads layers from a node. A file can say anything, so every number is checked.
#include <stdio.h>
#include <stdlib.h>

#include "layers.h"
#include "memory.h"

enum { ROUNDING = WINDOW_VALUES, LAYER_VALUES };

static bool is_gate(float kind) {
    return kind == SIGMOID || kind == HARD_SIGMOID || kind == SWISH || kind == HARD_SWISH || kind == GELU;
}

// Sets an activation from its kind and that kind's `count` parameters.
static const char *set_activation(Activation *activation, float kind, const float *values, size_t count,
                                  size_t channels) {
    if (kind == CLAMP && count == 2 && values[0] <= values[1]) {
        activation->low = values[0];
        activation->high = values[1];
        return NULL;
    }
    if (kind == LEAKY && (count == 1 || count == channels)) {
        activation->kind = LEAKY;
        activation->slopes = by_channel(values, count, channels);
        return activation->slopes ? NULL : NO_MEMORY;
    }
    if (is_gate(kind) && count == 2) {
        activation->kind = (ActivationKind)kind;
        activation->alpha = values[0];
        activation->beta = values[1];
        return NULL;
    }
    return "An activation in a kernel of oxq needs a known kind, and that kind's parameters";
}

const char *read_activation(const Node *node, const char *stage, size_t channels, Activation *activation) {
    *activation = NO_ACTIVATION;
    char name[32];
    snprintf(name, sizeof name, "%s_activation", stage);
    size_t count = node->floats(node, name, NULL, 0);
    if (!count) {
        return NULL;
    }
    float *values = calloc(count, sizeof(float));
    if (!values) {
        return NO_MEMORY;
    }
    node->floats(node, name, values, count);
    const char *fault = set_activation(activation, values[0], values + 1, count - 1, channels);
    free(values);
    return fault;
}

// Reads the node's next input, or returns false if there is none or it is not a constant.
static bool take_constant(Reader *reader, Tensor *tensor) {
    const Node *node = reader->node;
    return reader->next_input < node->inputs && node->constant(node, reader->next_input++, tensor);
}

// Reads the node's next four inputs.
static const char *take_constants(Reader *reader, Constants *given) {
    if (!take_constant(reader, &given->weights) || !take_constant(reader, &given->scales) ||
        !take_constant(reader, &given->gains) || !take_constant(reader, &given->bias)) {
        return "A layer of oxq needs four constants: weights, scales, gains and a bias";
    }
    const Tensor *weights = &given->weights;
    if ((weights->type != INT8 && weights->type != FLOAT) || (weights->rank != 2 && weights->rank != 4)) {
        return "A layer of oxq needs int8 or float weights, with 2 or 4 axes";
    }
    return NULL;
}

static bool is_by_channel(const Tensor *tensor, size_t channels) {
    return tensor->type == FLOAT && (tensor->count == 1 || tensor->count == channels);
}

// Checks that a layer is within the limits, and that its constants fit it.
static const char *check_layer(const Layer *layer, const Constants *given) {
    if (!layer->outputs || layer->outputs > MOST_CHANNELS || patch_length_of(layer) > LONGEST_ROW) {
        return "A layer of oxq is too large, or empty";
    }
    size_t read = (size_t)given->weights.shape[1];
    if (!read || layer->inputs % read || layer->outputs % (layer->inputs / read)) {
        return "The weights of a layer of oxq do not fit the channels that it reads";
    }
    if (!is_by_channel(&given->scales, layer->outputs) || !is_by_channel(&given->bias, layer->outputs) ||
        !is_by_channel(&given->gains, layer->inputs)) {
        return "A layer of oxq needs floats for its scales, gains and bias: one, or one for each channel";
    }
    return NULL;
}

const char *read_layer(Reader *reader, const char *stage, size_t inputs, Packer *pack, Layer *layer) {
    int64_t values[LAYER_VALUES];
    if (!read_integers(reader->node, stage, values, LAYER_VALUES) ||
        !is_within(values[ROUNDING], 0, ROUNDING_KINDS - 1)) {
        return "A layer of oxq needs 10 integers, of which the last is a known kind of rounding";
    }
    Constants given;
    CHECK(take_constants(reader, &given));
    const int64_t one_tap[2] = {1, 1};
    CHECK(read_windows(values, given.weights.rank == 4 ? given.weights.shape + 2 : one_tap, &layer->windows));
    layer->inputs = inputs;
    layer->outputs = (size_t)given.weights.shape[0];
    layer->rounding = (RoundingKind)values[ROUNDING];
    CHECK(check_layer(layer, &given));
    layer->groups = inputs / (size_t)given.weights.shape[1];

    CHECK(pack(layer, reader->loops, &given));
    layer->bias = by_channel(given.bias.data, given.bias.count, layer->outputs);
    return layer->bias ? read_activation(reader->node, stage, layer->outputs, &layer->activation) : NO_MEMORY;
}

const char *read_by_channel(Reader *reader, size_t channels, float **values) {
    Tensor given;
    if (!take_constant(reader, &given) || !is_by_channel(&given, channels)) {
        return "A kernel of oxq lacks a constant of floats: one, or one for each channel";
    }
    *values = by_channel(given.data, given.count, channels);
    return *values ? NULL : NO_MEMORY;
}

void free_layer(Layer *layer) {
    release(layer->weights);
    release(layer->bytes);
    release(layer->first_inputs);
    release(layer->bias);
    release(layer->activation.slopes);
    release(layer->scales);
    release(layer->sums);
    release(layer->gains);
}
