// Lays weights out in the order in which the loops read them. A weight stands for value * scale * gain.
#include "call.h"
#include "memory.h"

static float value_at(const Tensor *tensor, size_t index) {
    index = tensor->count == 1 ? 0 : index;
    return tensor->type == INT8 ? ((const int8_t *)tensor->data)[index] : ((const float *)tensor->data)[index];
}

static float *zeros(size_t channels) { return allocate(rounded_up(channels, MOST_LANES) * sizeof(float)); }

float *by_channel(const float *values, size_t count, size_t channels) {
    float *padded = zeros(channels);
    for (size_t channel = 0; padded && channel < channels; channel++) padded[channel] = values[count == 1 ? 0 : channel];
    return padded;
}

static void store_integer(void *weights, size_t place, size_t depth, int8_t value) {
    if (depth == 4) ((int8_t *)weights)[place] = value;
    else if (depth == 2) ((int16_t *)weights)[place] = value;
    else ((int32_t *)weights)[place] = value;
}

// A row runs over the taps, and within each over the channels, as the pixels of a picture do.
bool pack_dense(Layer *layer, const Loops *loops, const Tensor *weights, const Tensor *scales, const Tensor *gains) {
    size_t taps = taps_of(layer), length = taps * layer->inputs, lanes = loops->lanes;
    size_t depth = layer->is_integer ? loops->depth : 1;
    layer->steps = divided_up(length, depth);
    layer->weights = allocate(rounded_up(layer->outputs, lanes) * layer->steps * 4);
    layer->scales = by_channel(scales->data, scales->count, layer->outputs);
    layer->sums = zeros(layer->outputs), layer->gains = zeros(length);
    if (!layer->weights || !layer->scales || !layer->sums || !layer->gains) return false;
    for (size_t index = 0; index < length; index++) layer->gains[index] = value_at(gains, index % layer->inputs);
    for (size_t output = 0; output < layer->outputs; output++) {
        size_t first = output / lanes * layer->steps * lanes + output % lanes, index = 0;
        for (size_t tap = 0; tap < taps; tap++)
            for (size_t input = 0; input < layer->inputs; input++, index++) {
                float value = value_at(weights, (output * layer->inputs + input) * taps + tap);
                size_t place = (first + index / depth * lanes) * depth + index % depth;
                if (layer->is_integer) store_integer(layer->weights, place, depth, (int8_t)value);
                else ((float *)layer->weights)[place] = value * layer->scales[output] * layer->gains[index];
                layer->sums[output] += value;
            }
    }
    return true;
}

bool pack_depthwise(Layer *layer, const Loops *loops, const Tensor *weights, const Tensor *scales, const Tensor *gains) {
    size_t taps = taps_of(layer), lanes = loops->lanes;
    float *packed = layer->weights = allocate(rounded_up(layer->outputs, lanes) * taps * sizeof(float));
    for (size_t channel = 0; packed && channel < layer->outputs; channel++)
        for (size_t tap = 0; tap < taps; tap++) {
            float value = value_at(weights, channel * taps + tap) * value_at(scales, channel) * value_at(gains, channel);
            packed[(channel / lanes * taps + tap) * lanes + channel % lanes] = value;
        }
    return packed;
}
