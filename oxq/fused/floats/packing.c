// Lays weights out in the order in which the loops read them.
#include <stdlib.h>
#include <string.h>

#include "memory.h"
#include "pixels.h"

// 255 times this fits in the 16 bits in which AVX2 adds two neighbouring products.
enum { TOP_PAIR = 128 };

static float *zeros(size_t channels) { return allocate(padded(channels) * sizeof(float)); }

float *by_channel(const float *values, size_t count, size_t channels) {
    float *found = zeros(channels);
    if (!found) {
        return NULL;
    }
    for (size_t channel = 0; channel < channels; channel++) {
        found[channel] = values[count == 1 ? 0 : channel];
    }
    return found;
}

// Finds the first channel that an output of a grouped layer reads.
static size_t first_input_of(const Layer *layer, size_t output) {
    return output / (layer->outputs / layer->groups) * (layer->inputs / layer->groups);
}

// Sets where each vector of a grouped layer starts to read. All read as many channels, and it returns how many.
static size_t place_vectors(Layer *layer, size_t lanes) {
    size_t vectors = divided_up(layer->outputs, lanes);
    size_t widest = 0;
    for (size_t vector = 0; vector < vectors; vector++) {
        size_t last = least((vector + 1) * lanes, layer->outputs) - 1;
        layer->first_inputs[vector] = first_input_of(layer, vector * lanes);
        widest =
            most(widest, first_input_of(layer, last) + layer->inputs / layer->groups - layer->first_inputs[vector]);
    }
    for (size_t vector = 0; vector < vectors; vector++) {
        layer->first_inputs[vector] = least(layer->first_inputs[vector], layer->inputs - widest);
    }
    return widest;
}

// Sets the pieces in which a window is read. A patch that is rounded on its own has been copied into one.
static void cut_into_pieces(Layer *layer, size_t channels) {
    size_t in_place = taps_touch(layer) ? layer->windows.down.taps : taps_of(layer);
    layer->pieces = layer->rounding == BY_PIXEL ? 1 : in_place;
    size_t values = taps_of(layer) / layer->pieces * channels;
    layer->piece_steps = layer->rounding ? divided_up(values, STEP_BYTES) : values;
    layer->panel_width = layer->groups == 1 ? GROUP : 1;
    layer->passes = 1;
}

// Finds the place of a tap's first channel among the values that one output reads.
static size_t place_of_tap(const Layer *layer, size_t tap) {
    size_t taps_in_piece = taps_of(layer) / layer->pieces;
    size_t piece = tap / taps_in_piece;
    size_t piece_values = layer->piece_steps * (layer->rounding ? STEP_BYTES : 1);
    return piece * piece_values + lead_of(layer, piece) + tap % taps_in_piece * layer->inputs;
}

// Writes one output's weights in the order of its steps, into a row of zeros.
static void write_row(Layer *layer, size_t lanes, const Constants *given, size_t output, void *row) {
    size_t taps = taps_of(layer);
    size_t inputs = layer->inputs / layer->groups;
    size_t first = first_input_of(layer, output);
    size_t skipped = layer->first_inputs ? first - layer->first_inputs[output / lanes] : 0;
    float sum = 0;
    for (size_t tap = 0; tap < taps; tap++) {
        size_t start = place_of_tap(layer, tap) + skipped;
        for (size_t input = 0; input < inputs; input++) {
            float value = value_at(&given->weights, (output * inputs + input) * taps + tap);
            if (layer->rounding) {
                ((int8_t *)row)[start + input] = (int8_t)value;
            } else {
                ((float *)row)[start + input] = value * layer->scales[output] * value_at(&given->gains, first + input);
            }
            sum += value;
        }
    }
    layer->sums[output] = sum;
}

static bool can_saturate(const int8_t *weights, size_t count) {
    for (size_t index = 0; index < count; index += 2) {
        if (abs(weights[index] + weights[index + 1]) > TOP_PAIR) {
            return true;
        }
    }
    return false;
}

// Where an output's steps lie among those of all panels.
typedef struct {
    size_t first;
    size_t stride;
} Lane;

static Lane lane_of(const Layer *layer, size_t lanes, size_t output) {
    size_t vectors = divided_up(layer->outputs, lanes);
    size_t first_vector = output / lanes / layer->panel_width * layer->panel_width;
    return (Lane){
        .first = first_vector * lanes * (steps_of(layer) - 1) + output,
        .stride = least(layer->panel_width, vectors - first_vector) * lanes,
    };
}

// Deals the steps of each output's row out to its lane of a panel.
static void fill_panels(const Layer *layer, size_t lanes, const void *rows) {
    const uint8_t kept[2][STEP_BYTES] = {{0xFF, 0, 0xFF, 0}, {0, 0xFF, 0, 0xFF}};
    size_t steps = steps_of(layer) / layer->passes;
    for (size_t output = 0; output < layer->outputs; output++) {
        Lane lane = lane_of(layer, lanes, output);
        uint32_t *to = (uint32_t *)layer->weights + lane.first;
        for (size_t pass = 0; pass < layer->passes; pass++) {
            uint32_t mask = UINT32_MAX;
            if (layer->passes > 1) {
                memcpy(&mask, kept[pass], STEP_BYTES);
            }
            for (size_t step = 0; step < steps; step++) {
                uint32_t bits;
                memcpy(&bits, (const char *)rows + (output * steps + step) * STEP_BYTES, STEP_BYTES);
                to[(pass * steps + step) * lane.stride] = bits & mask;
            }
        }
    }
}

static const char *pack_panels(Layer *layer, const Loops *loops, const Constants *given) {
    size_t row_bytes = steps_of(layer) * STEP_BYTES;
    char *rows = allocate(layer->outputs * row_bytes);
    if (!rows) {
        return NO_MEMORY;
    }
    for (size_t output = 0; output < layer->outputs; output++) {
        write_row(layer, loops->lanes, given, output, rows + output * row_bytes);
    }
    if (layer->rounding && loops->saturates && can_saturate((const int8_t *)rows, layer->outputs * row_bytes)) {
        layer->passes = 2;
    }
    layer->weights = allocate(rounded_up(layer->outputs, loops->lanes) * steps_of(layer) * STEP_BYTES);
    if (layer->weights) {
        fill_panels(layer, loops->lanes, rows);
    }
    release(rows);
    return layer->weights ? NULL : NO_MEMORY;
}

static const char *pack_bytes(Layer *layer, size_t lanes, const int8_t *weights) {
    layer->bytes = allocate(rounded_up(layer->outputs, lanes) * layer->inputs);
    if (!layer->bytes) {
        return NO_MEMORY;
    }
    for (size_t output = 0; output < layer->outputs; output++) {
        Lane lane = lane_of(layer, lanes, output);
        for (size_t input = 0; input < layer->inputs; input++) {
            layer->bytes[lane.first + input * lane.stride] = weights[output * layer->inputs + input];
        }
    }
    return NULL;
}

static const char *check_dense(const Layer *layer, const Constants *given) {
    if (!layer->rounding) {
        return NULL;
    }
    if (given->weights.type != INT8 || (layer->groups > 1 && layer->rounding != BY_STRIP)) {
        return "To multiply in integers, a layer of oxq needs int8 weights, and a grouped one a grid for each row";
    }
    if (patch_length_of(layer) / layer->groups > LONGEST_INTEGER_ROW) {
        return "In integers, a layer of oxq takes at most " TEXT_OF(LONGEST_INTEGER_ROW) " weights for each output";
    }
    return NULL;
}

const char *pack_dense(Layer *layer, const Loops *loops, const Constants *given) {
    CHECK(check_dense(layer, given));
    size_t gains = layer->rounding == BY_PIXEL ? patch_length_of(layer) : layer->inputs + MOST_LANES;
    layer->gains = zeros(gains);
    layer->scales = by_channel(given->scales.data, given->scales.count, layer->outputs);
    layer->sums = zeros(layer->outputs);
    if (!layer->gains || !layer->scales || !layer->sums) {
        return NO_MEMORY;
    }
    for (size_t index = 0; index < gains; index++) {
        layer->gains[index] = value_at(&given->gains, index % layer->inputs);
    }
    if (layer->groups > 1 && !(layer->first_inputs = allocate(layer->outputs * sizeof(size_t)))) {
        return NO_MEMORY;
    }
    cut_into_pieces(layer, layer->first_inputs ? place_vectors(layer, loops->lanes) : layer->inputs);
    if (!layer->rounding && is_pointwise(layer) && given->weights.type == INT8) {
        CHECK(pack_bytes(layer, loops->lanes, given->weights.data));
    }
    return pack_panels(layer, loops, given);
}

const char *pack_pointwise(Layer *layer, const Loops *loops, const Constants *given) {
    if (!is_pointwise(layer)) {
        return "This layer of oxq must be 1x1, with no stride, padding or groups, and round each pixel on its own";
    }
    return pack_dense(layer, loops, given);
}

const char *pack_depthwise(Layer *layer, const Loops *loops, const Constants *given) {
    if (layer->groups != layer->inputs || layer->outputs != layer->inputs || layer->rounding) {
        return "A depthwise layer of oxq has one filter for each channel, and multiplies in floats";
    }
    size_t taps = taps_of(layer);
    size_t lanes = loops->lanes;
    float *packed = allocate(rounded_up(layer->outputs, lanes) * taps * sizeof(float));
    if (!packed) {
        return NO_MEMORY;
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
    return NULL;
}
