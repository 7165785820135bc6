#include "ops.h"

#include <string.h>

// Elements that are worked on at once, so that what one loop hands to the next stays in the first cache.
enum { BLOCK = 4096 };

static size_t least(size_t a, size_t b) { return a < b ? a : b; }

static size_t channels_of(const Tensor *x) { return x->rank ? (size_t)x->shape[x->rank - 1] : 1; }

static int is_code(float value) { return value >= 0 && value <= 255 && value == (int)value; }

static int is_product(const Tensor *tensor) {
    const Product *p = tensor->data;
    return tensor->count == 4 && is_code(p->a_zero) && is_code(p->b_zero) && is_code(p->y_zero) && p->ratio >= 0 &&
           p->ratio <= 256;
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
    call->kernels->multiply(x + start, row->codes + channel, product, y, count);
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

static const char *check_gate(const Call *call) {
    const Tensor *x = call->inputs, *gate = call->inputs + 1;
    if (x->rank < 2) return "oxq.Gate needs an input with a batch axis and a channel axis";
    if (gate->count != channels_of(x) && gate->count != channels_of(x) * (size_t)x->shape[0])
        return "oxq.Gate needs a gate for each channel of the last axis, once or for each sample";
    return is_product(call->inputs + 2) ? NULL : "oxq.Gate needs three zero points and a ratio of at most 256";
}

static void compute_gate(const Call *call, size_t start, size_t end) {
    const Tensor *x = call->inputs, *gate = call->inputs + 1;
    size_t channels = channels_of(x), sample_size = x->count / (gate->count / channels);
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

const Op OPS[OP_COUNT] = {
    {"Table", "cc", check_table, compute_table},
    {"Gate", "ccf", check_gate, compute_gate},
    {"SelfGate", "ccfcf", check_self_gate, compute_self_gate},
};
