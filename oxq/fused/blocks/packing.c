// Lays weights out in the order in which the loops read them.
#include "call.h"
#include "memory.h"

// Reads an element of int8 or floats. A tensor of one element has it at every index.
static float value_at(const Tensor *tensor, size_t index) {
    index = tensor->count == 1 ? 0 : index;
    return tensor->type == INT8 ? ((const int8_t *)tensor->data)[index] : ((const float *)tensor->data)[index];
}

static float *zeros(size_t channels) { return allocate(rounded_up(channels, MOST_LANES) * sizeof(float)); }

float *by_channel(const float *values, size_t count, size_t channels) {
    float *padded = zeros(channels);
    if (!padded) {
        return NULL;
    }
    for (size_t channel = 0; channel < channels; channel++) {
        padded[channel] = values[count == 1 ? 0 : channel];
    }
    return padded;
}

// Stores a weight in as many bytes as make `depth` of them fill a step.
static void store_integer(void *weights, size_t place, size_t depth, int8_t value) {
    if (depth == 4) {
        ((int8_t *)weights)[place] = value;
    } else if (depth == 2) {
        ((int16_t *)weights)[place] = value;
    } else {
        ((int32_t *)weights)[place] = value;
    }
}

// Lays out one output's weights. A row runs over the taps, and within each over the channels, as a picture's pixels do.
static void pack_row(Layer *layer, size_t lanes, size_t depth, const Tensor *weights, size_t output) {
    size_t taps = taps_of(layer);
    size_t first_step = output / lanes * layer->steps * lanes + output % lanes;
    for (size_t tap = 0; tap < taps; tap++) {
        for (size_t input = 0; input < layer->inputs; input++) {
            float value = value_at(weights, (output * layer->inputs + input) * taps + tap);
            size_t index = tap * layer->inputs + input;
            size_t place = (first_step + index / depth * lanes) * depth + index % depth;
            if (layer->is_integer) {
                store_integer(layer->weights, place, depth, (int8_t)value);
            } else {
                ((float *)layer->weights)[place] = value * layer->scales[output] * layer->gains[index];
            }
            layer->sums[output] += value;
        }
    }
}

bool pack_dense(Layer *layer, const Loops *loops, const Constants *given) {
    size_t length = row_length_of(layer);
    size_t depth = layer->is_integer ? loops->depth : 1;
    layer->steps = divided_up(length, depth);
    layer->weights = allocate(rounded_up(layer->outputs, loops->lanes) * layer->steps * sizeof(float));
    layer->scales = by_channel(given->scales.data, given->scales.count, layer->outputs);
    layer->sums = zeros(layer->outputs);
    layer->gains = zeros(length);
    if (!layer->weights || !layer->scales || !layer->sums || !layer->gains) {
        return false;
    }
    for (size_t index = 0; index < length; index++) {
        layer->gains[index] = value_at(&given->gains, index % layer->inputs);
    }
    for (size_t output = 0; output < layer->outputs; output++) {
        pack_row(layer, loops->lanes, depth, &given->weights, output);
    }
    return true;
}

bool pack_depthwise(Layer *layer, const Loops *loops, const Constants *given) {
    size_t taps = taps_of(layer);
    size_t lanes = loops->lanes;
    float *packed = allocate(rounded_up(layer->outputs, lanes) * taps * sizeof(float));
    if (!packed) {
        return false;
    }
    for (size_t channel = 0; channel < layer->outputs; channel++) {
        float scale = value_at(&given->scales, channel);
        float gain = value_at(&given->gains, channel);
        for (size_t tap = 0; tap < taps; tap++) {
            float value = value_at(&given->weights, channel * taps + tap);
            packed[(channel / lanes * taps + tap) * lanes + channel % lanes] = value * scale * gain;
        }
    }
    layer->weights = packed;
    return true;
}
