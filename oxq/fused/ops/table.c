// Table(x, table): any function of a code. The table has 256 entries for all channels, or 256 for each.
#include "ops.h"

enum { X, TABLE };

static const char *check_table(const Call *call) {
    size_t entries = call->inputs[TABLE].count;
    if (entries != CODES && entries != CODES * channels_of(&call->inputs[X])) {
        return "oxq.Table needs 256 entries, or 256 for each channel of the last axis";
    }
    return NULL;
}

static void compute_table(const Call *call, size_t start, size_t end) {
    const uint8_t *x = call->inputs[X].data;
    const uint8_t *table = call->inputs[TABLE].data;
    uint8_t *y = call->y;
    size_t tables = call->inputs[TABLE].count / CODES;
    if (tables == 1) {
        call->kernels->look_up(x + start, table, y + start, end - start);
        return;
    }
    while (start < end) {
        size_t channel = start % tables;
        size_t count = least(end - start, tables - channel);
        for (size_t i = 0; i < count; i++) {
            y[start + i] = table[CODES * (channel + i) + x[start + i]];
        }
        start += count;
    }
}

const Op TABLE_OP = {
    .name = "Table",
    .input_count = 2,
    .input_types = {[X] = UINT8, [TABLE] = UINT8},
    .check = check_table,
    .shape = shape_of_first_input,
    .compute = compute_table,
};
