#include "ops.h"

#include <string.h>

// Elements that are worked on at once, so that what one loop hands to the next stays in the first cache.
enum { BLOCK = 4096 };

static size_t channels_of(const Tensor *x) { return x->rank ? (size_t)x->shape[x->rank - 1] : 1; }

static int is_code(float value) { return value >= 0 && value <= 255 && value == (int)value; }

static int is_product(const Tensor *tensor) {
    const Product *p = tensor->data;
    return tensor->count == 4 && is_code(p->a_zero) && is_code(p->b_zero) && is_code(p->y_zero) && p->ratio >= 0 &&
           p->ratio <= MOST_PRODUCT_RATIO;
}

static Product product_of(const Tensor *tensor) { return *(const Product *)tensor->data; }

// One code per channel, repeated so that a whole block can be multiplied at once, from any channel on.
typedef struct {
    const uint8_t *codes;
    size_t channels, length;
    uint8_t repeated[2 * BLOCK];
} Row;

static void fill_row(Row *row, const uint8_t *codes, size_t channels, size_t wanted) {
    row->codes = codes, row->channels = row->length = channels;
    if (channels > BLOCK) return;
    memcpy(row->repeated, codes, channels);
    for (size_t enough = channels + least(wanted, BLOCK); row->length < enough;) {
        size_t more = least(row->length, enough - row->length);
        memcpy(row->repeated + row->length, row->repeated, more);
        row->length += more;
    }
    row->codes = row->repeated;
}

// Multiplies at most one block, and says how many elements that was.
static size_t times_row(const Call *call, const Row *row, Product product, size_t start, size_t end, uint8_t *y) {
    const uint8_t *x = call->inputs[0].data;
    size_t channel = start % row->channels, count = least(least(end - start, BLOCK), row->length - channel);
    call->kernels->multiply(x + start % call->inputs[0].count, row->codes + channel, product, y, count);
    return count;
}

// Table(x, table): any function of a code, with 256 entries for all channels, or 256 for each.

static const char *check_table(const Call *call) {
    size_t entries = call->inputs[1].count;
    if (entries != 256 && entries != 256 * channels_of(call->inputs))
        return "oxq.Table needs 256 entries, or 256 for each channel of the last axis";
    return NULL;
}

static void compute_table(const Call *call, size_t start, size_t end) {
    const uint8_t *x = call->inputs[0].data, *table = call->inputs[1].data;
    uint8_t *y = call->y;
    size_t tables = call->inputs[1].count / 256;
    if (tables == 1) {
        call->kernels->look_up(x + start, table, y + start, end - start);
        return;
    }
    while (start < end) {
        size_t channel = start % tables, count = least(end - start, tables - channel);
        for (size_t i = 0; i < count; i++) y[start + i] = table[256 * (channel + i) + x[start + i]];
        start += count;
    }
}

// Gate(x, gate, product): x times one code per channel, for the whole batch or for each sample.
// A single x is repeated for each of several gates.

static const char *check_gate(const Call *call) {
    const Tensor *x = call->inputs, *gate = call->inputs + 1;
    if (x->rank < 2) return "oxq.Gate needs an input with a batch axis and a channel axis";
    int is_repeated = x->shape[0] == 1 && channels_of(x) && gate->count && gate->count % channels_of(x) == 0;
    if (!is_repeated && gate->count != channels_of(x) && gate->count != channels_of(x) * (size_t)x->shape[0])
        return "oxq.Gate needs a gate for each channel of the last axis, once or for each sample";
    return is_product(call->inputs + 2) ? NULL : "oxq.Gate needs three zero points and a ratio of at most 256";
}

static Tensor gated_shape(const Call *call) {
    Tensor y = call->inputs[0];
    size_t gates = channels_of(&y) ? call->inputs[1].count / channels_of(&y) : 1;
    if (y.shape[0] == 1) y.shape[0] = (int64_t)gates, y.count *= gates;
    return y;
}

static void compute_gate(const Call *call, size_t start, size_t end) {
    const Tensor *x = call->inputs, *gate = call->inputs + 1;
    size_t channels = channels_of(x), sample_size = gated_shape(call).count / (gate->count / channels);
    Row row;
    while (start < end) {
        size_t sample = start / sample_size, stop = least(end, (sample + 1) * sample_size);
        fill_row(&row, (const uint8_t *)gate->data + sample * channels, channels, stop - start);
        while (start < stop) start += times_row(call, &row, product_of(call->inputs + 2), start, stop, call->y + start);
    }
}

// SelfGate(x, gains, scaling, table, product): x times table[x times gains]. It is a swish whose channels have gains.

static const char *check_self_gate(const Call *call) {
    if (call->inputs[1].count != channels_of(call->inputs)) return "oxq.SelfGate needs a gain for each channel of the last axis";
    if (call->inputs[3].count != 256) return "oxq.SelfGate needs a table of 256 entries";
    if (!is_product(call->inputs + 2) || !is_product(call->inputs + 4))
        return "oxq.SelfGate needs three zero points and a ratio of at most 256 for each of its products";
    return NULL;
}

static void compute_self_gate(const Call *call, size_t start, size_t end) {
    const uint8_t *x = call->inputs[0].data;
    uint8_t gate[BLOCK];
    Row gains;
    fill_row(&gains, call->inputs[1].data, call->inputs[1].count, end - start);
    while (start < end) {
        size_t count = times_row(call, &gains, product_of(call->inputs + 2), start, end, gate);
        call->kernels->look_up(gate, call->inputs[3].data, gate, count);
        call->kernels->multiply(x + start, gate, product_of(call->inputs + 4), call->y + start, count);
        start += count;
    }
}

// Blend(x, axis, places, sum): the sum of two Gathers of x, whose places are the two rows. It is half a linear Resize.

static int is_weight(float value) { return value >= 0 && value <= MOST_SUM_WEIGHT && value == (int)value; }

static int is_sum(const Tensor *tensor) {
    const Sum *s = tensor->data;
    return tensor->count == 4 && is_weight(s->a_weight) && is_weight(s->b_weight) && s->ratio >= 0 && s->ratio <= MOST_SUM_RATIO &&
           s->offset >= -0x1p30f && s->offset <= 255;
}

static Sum sum_of(const Tensor *tensor) { return *(const Sum *)tensor->data; }

static size_t axis_of(const Call *call) { return (size_t)*(const int32_t *)call->inputs[1].data; }

static const char *check_blend(const Call *call) {
    const Tensor *x = call->inputs, *places = call->inputs + 2;
    if (call->inputs[1].count != 1 || axis_of(call) >= x->rank) return "oxq.Blend needs one axis of its input";
    if (places->rank != 2 || places->shape[0] != 2) return "oxq.Blend needs two rows of places";
    for (size_t index = 0; index < places->count; index++) {
        int32_t place = ((const int32_t *)places->data)[index];
        if (place < 0 || place >= x->shape[axis_of(call)]) return "oxq.Blend needs places that lie inside its input";
    }
    return is_sum(call->inputs + 3) ? NULL : "oxq.Blend needs two weights, a ratio and an offset, within their bounds";
}

static Tensor blended_shape(const Call *call) {
    Tensor y = call->inputs[0];
    y.shape[axis_of(call)] = call->inputs[2].shape[1], y.count = 1;
    for (size_t axis = 0; axis < y.rank; axis++) y.count *= (size_t)y.shape[axis];
    return y;
}

// `count` elements of a Gather's result, from `start` on.
static void gather(const Call *call, const int32_t *places, size_t start, size_t count, uint8_t *y) {
    const Tensor *x = call->inputs;
    size_t run = 1, length = (size_t)call->inputs[2].shape[1];
    for (size_t axis = axis_of(call) + 1; axis < x->rank; axis++) run *= (size_t)x->shape[axis];
    size_t line_size = run * (size_t)x->shape[axis_of(call)], index = start / run % length, skipped = start % run;
    const uint8_t *line = (const uint8_t *)x->data + start / run / length * line_size;
    while (count) {
        size_t taken = least(run - skipped, count);
        memcpy(y, line + places[index] * run + skipped, taken);
        y += taken, count -= taken, skipped = 0;
        if (++index == length) index = 0, line += line_size;
    }
}

static void compute_blend(const Call *call, size_t start, size_t end) {
    const int32_t *places = call->inputs[2].data;
    uint8_t a[BLOCK], b[BLOCK];
    for (; start < end; start += BLOCK) {
        size_t count = least(end - start, BLOCK);
        gather(call, places, start, count, a);
        gather(call, places + call->inputs[2].shape[1], start, count, b);
        call->kernels->add(a, b, sum_of(call->inputs + 3), call->y + start, count);
    }
}

static Tensor same_shape(const Call *call) { return call->inputs[0]; }

const Op OPS[OP_COUNT] = {
    {"Table", "cc", check_table, compute_table, same_shape},
    {"Gate", "ccf", check_gate, compute_gate, gated_shape},
    {"SelfGate", "ccfcf", check_self_gate, compute_self_gate, same_shape},
    {"Blend", "ciif", check_blend, compute_blend, blended_shape},
};
