// The two ops that multiply x by one code for each channel:
//
//     Gate(x, gate, product)                       x times a gate, for the whole batch or for each sample
//     SelfGate(x, gains, scaling, table, product)  x times table[x times gains]: a swish whose channels have gains
#include <string.h>

#include "ops.h"

enum { X };
enum { GATE = 1, GATE_PRODUCT };
enum { GAINS = 1, SCALING, TABLE, SELF_PRODUCT };

#define PRODUCT_TERMS "three zero points and a ratio of at most " TEXT_OF(MOST_PRODUCT_RATIO)

static Product product_of(const Tensor *terms) { return *(const Product *)terms->data; }

static bool is_code(float value) { return is_whole_up_to(value, CODES - 1); }

static bool is_product(const Tensor *terms) {
    if (terms->count != sizeof(Product) / sizeof(float)) {
        return false;
    }
    Product p = product_of(terms);
    return is_code(p.a_zero) && is_code(p.b_zero) && is_code(p.y_zero) && is_between(p.ratio, 0, MOST_PRODUCT_RATIO);
}

// One code for each channel, repeated so that a whole tile can be multiplied at once, from any channel on.
typedef struct {
    const uint8_t *codes;
    size_t channels;
    size_t length;
    uint8_t repeated[2 * TILE];
} Row;

// Repeats `codes` often enough for `wanted` elements, or for a tile if that is less.
static void fill_row(Row *row, const uint8_t *codes, size_t channels, size_t wanted) {
    row->codes = codes;
    row->channels = channels;
    row->length = channels;
    if (channels > TILE) {
        return;
    }
    memcpy(row->repeated, codes, channels);
    size_t enough = channels + least(wanted, TILE);
    while (row->length < enough) {
        size_t more = least(row->length, enough - row->length);
        memcpy(row->repeated + row->length, row->repeated, more);
        row->length += more;
    }
    row->codes = row->repeated;
}

// Multiplies at most one tile of x by the row, and returns how many elements that was. Past its end, x starts again.
static size_t times_row(const Call *call, const Row *row, Product product, size_t start, size_t end, uint8_t *y) {
    const uint8_t *x = call->inputs[X].data;
    size_t channel = start % row->channels;
    size_t count = least(least(end - start, TILE), row->length - channel);
    call->kernels->multiply(x + start % call->inputs[X].count, row->codes + channel, product, y, count);
    return count;
}

static const char *check_gate(const Call *call) {
    const Tensor *x = &call->inputs[X];
    if (x->rank < 2) {
        return "oxq.Gate needs an input with a batch axis and a channel axis";
    }
    size_t batch = (size_t)x->shape[0];
    size_t channels = channels_of(x);
    size_t codes = call->inputs[GATE].count;
    // A single sample is repeated for each of any number of gates.
    bool is_repeated = batch == 1 && channels && codes % channels == 0;
    if (!is_repeated && codes != channels && codes != channels * batch) {
        return "oxq.Gate needs a gate for each channel of the last axis, once or for each sample";
    }
    return is_product(&call->inputs[GATE_PRODUCT]) ? NULL : "oxq.Gate needs " PRODUCT_TERMS;
}

static Tensor gated_shape(const Call *call) {
    Tensor y = call->inputs[X];
    if (y.shape[0] == 1 && channels_of(&y)) {
        y.shape[0] = (int64_t)(call->inputs[GATE].count / channels_of(&y));
        y.count = elements_from(&y, 0);
    }
    return y;
}

static void compute_gate(const Call *call, size_t start, size_t end) {
    const uint8_t *gates = call->inputs[GATE].data;
    Product product = product_of(&call->inputs[GATE_PRODUCT]);
    size_t channels = channels_of(&call->inputs[X]);
    size_t elements_per_gate = gated_shape(call).count / (call->inputs[GATE].count / channels);
    Row row;
    while (start < end) {
        size_t gate = start / elements_per_gate;
        size_t stop = least(end, (gate + 1) * elements_per_gate);
        fill_row(&row, gates + gate * channels, channels, stop - start);
        while (start < stop) {
            start += times_row(call, &row, product, start, stop, call->y + start);
        }
    }
}

const Op GATE_OP = {
    .name = "Gate",
    .input_count = 3,
    .input_types = {[X] = UINT8, [GATE] = UINT8, [GATE_PRODUCT] = FLOAT},
    .check = check_gate,
    .shape = gated_shape,
    .compute = compute_gate,
};

static const char *check_self_gate(const Call *call) {
    if (call->inputs[GAINS].count != channels_of(&call->inputs[X])) {
        return "oxq.SelfGate needs a gain for each channel of the last axis";
    }
    if (call->inputs[TABLE].count != CODES) {
        return "oxq.SelfGate needs a table of 256 entries";
    }
    if (!is_product(&call->inputs[SCALING]) || !is_product(&call->inputs[SELF_PRODUCT])) {
        return "oxq.SelfGate needs " PRODUCT_TERMS " for each of its products";
    }
    return NULL;
}

static void compute_self_gate(const Call *call, size_t start, size_t end) {
    const uint8_t *x = call->inputs[X].data;
    Product scaling = product_of(&call->inputs[SCALING]);
    Product product = product_of(&call->inputs[SELF_PRODUCT]);
    Row gains;
    fill_row(&gains, call->inputs[GAINS].data, call->inputs[GAINS].count, end - start);
    while (start < end) {
        uint8_t gate[TILE];
        size_t count = times_row(call, &gains, scaling, start, end, gate);
        call->kernels->look_up(gate, call->inputs[TABLE].data, gate, count);
        call->kernels->multiply(x + start, gate, product, call->y + start, count);
        start += count;
    }
}

const Op SELF_GATE_OP = {
    .name = "SelfGate",
    .input_count = 5,
    .input_types = {[X] = UINT8, [GAINS] = UINT8, [SCALING] = FLOAT, [TABLE] = UINT8, [SELF_PRODUCT] = FLOAT},
    .check = check_self_gate,
    .shape = shape_of_first_input,
    .compute = compute_self_gate,
};
