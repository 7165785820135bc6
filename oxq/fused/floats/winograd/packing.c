// Transforms a Conv's weights, and rounds them to words.
#include "../memory.h"
#include "winograd.h"

// Each row evaluates three taps at one point, and divides by the product of its distances from the other points.
// The last is also divided by the cube of sqrt(1/2), which the result's transform takes out of its last row.
static const float TRANSFORM[TILE_SIDE][3] = {
    {1, 0, 0},
    {-2 / 3.0f, -2 * ROOT_OF_HALF / 3, -1 / 3.0f},
    {-2 / 3.0f, 2 * ROOT_OF_HALF / 3, -1 / 3.0f},
    {1 / 6.0f, ROOT_OF_TWO / 6, 1 / 3.0f},
    {1 / 6.0f, -ROOT_OF_TWO / 6, 1 / 3.0f},
    {0, 0, 2 * ROOT_OF_TWO},
};

static float transformed(size_t point, const float taps[3]) {
    return TRANSFORM[point][0] * taps[0] + TRANSFORM[point][1] * taps[1] + TRANSFORM[point][2] * taps[2];
}

// Transforms the 3x3 weights that start at `first`.
static void transform_filter(const Tensor *weights, size_t first, float positions[POSITIONS]) {
    float half[TILE_SIDE][3];
    for (size_t column = 0; column < 3; column++) {
        float taps[3];
        for (size_t row = 0; row < 3; row++) {
            taps[row] = value_at(weights, first + 3 * row + column);
        }
        for (size_t point = 0; point < TILE_SIDE; point++) {
            half[point][column] = transformed(point, taps);
        }
    }
    for (size_t row = 0; row < TILE_SIDE; row++) {
        for (size_t point = 0; point < TILE_SIDE; point++) {
            positions[row * TILE_SIDE + point] = transformed(point, half[row]);
        }
    }
}

// Finds a square root, or a little more, by Newton's method. The library does not link to libm.
static double root_of(double square, double above) {
    for (int round = 0; round < 12 && above > 0; round++) {
        above = (above + square / above) / 2;
    }
    return above;
}

// Finds for each position the least step at which one output's weights fit in words, and are not too long.
static void find_steps(const float (*filters)[POSITIONS], size_t inputs, float steps[POSITIONS]) {
    double squares[POSITIONS] = {0};
    float largest[POSITIONS] = {0};
    for (size_t input = 0; input < inputs; input++) {
        for (size_t position = 0; position < POSITIONS; position++) {
            float size = fabsf(filters[input][position]);
            squares[position] += (double)size * size;
            largest[position] = size > largest[position] ? size : largest[position];
        }
    }
    for (size_t position = 0; position < POSITIONS; position++) {
        double longest = 256.0 * largest[position]; // That is the root of MOST_CHANNELS.
        float for_length = (float)(root_of(squares[position], longest) / LONGEST_WEIGHTS);
        float for_size = largest[position] / (INT16_MAX - 1);
        steps[position] = (for_size > for_length ? for_size : for_length) + 1e-35f;
    }
}

// A weight that is not finite has made its step so too, and gets the word 0.
static int16_t word_of(float value) {
    return fabsf(value) < INT16_MAX ? (int16_t)(value + (value < 0 ? -0.5f : 0.5f)) : 0;
}

static void pack_output(Layer *conv, size_t lanes, const float (*filters)[POSITIONS], float scale, size_t output) {
    size_t steps = word_steps_of(conv);
    size_t vector = output / lanes;
    size_t first_vector = vector / GROUP * GROUP;
    size_t panel_lanes = least(GROUP, divided_up(conv->outputs, lanes) - first_vector) * lanes;
    int16_t *panel = (int16_t *)conv->weights + 2 * first_vector * lanes * POSITIONS * steps;
    float sizes[POSITIONS];
    find_steps(filters, conv->inputs, sizes);
    for (size_t position = 0; position < POSITIONS; position++) {
        conv->scales[(vector * POSITIONS + position) * lanes + output % lanes] = scale * sizes[position];
        int16_t *words = panel + 2 * (position * steps * panel_lanes + output - first_vector * lanes);
        float inverse = 1 / sizes[position];
        for (size_t input = 0; input < conv->inputs; input++) {
            words[input / 2 * 2 * panel_lanes + input % 2] = word_of(filters[input][position] * inverse);
        }
    }
}

static bool is_plain_three(Window window) { return window.taps == 3 && window.stride == 1 && window.dilation == 1; }

const char *pack_winograd(Layer *conv, const Loops *loops, const Constants *given) {
    bool is_three_by_three = is_plain_three(conv->windows.down) && is_plain_three(conv->windows.across);
    if (!is_three_by_three || conv->groups > 1 || conv->rounding) {
        return "oxq.Winograd takes a dense 3x3 Conv with no stride or dilation, and rounds nothing to 8 bits";
    }
    size_t outputs = rounded_up(conv->outputs, loops->lanes);
    conv->weights = allocate(outputs * POSITIONS * word_steps_of(conv) * STEP_BYTES);
    conv->scales = allocate(outputs * POSITIONS * sizeof(float));
    conv->gains = by_channel(given->gains.data, given->gains.count, conv->inputs);
    float (*filters)[POSITIONS] = allocate(conv->inputs * sizeof *filters);
    bool has_memory = conv->weights && conv->scales && conv->gains && filters;
    for (size_t output = 0; has_memory && output < conv->outputs; output++) {
        for (size_t input = 0; input < conv->inputs; input++) {
            transform_filter(&given->weights, (output * conv->inputs + input) * 9, filters[input]);
        }
        pack_output(conv, loops->lanes, filters, value_at(&given->scales, output), output);
    }
    release(filters);
    return has_memory ? NULL : NO_MEMORY;
}
