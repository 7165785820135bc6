// Encodes the input of a Conv with one grid for each row of its result.
//
// The windows of a row overlap, so to round each on its own grid would round every value many times. Instead, the few
// rows of the input that they read are rounded once, as a strip, and the product reads the codes where they lie.
#pragma once

#include "../../loops/encoding.h"
#include "../call.h"

// A layer's gains, as they repeat along a row of pixels.
typedef struct {
    const float *values;
    size_t channels;
    size_t advance;
    size_t phase;
} Gains;

INLINE Gains gains_along_row(const Layer *layer) {
    return (Gains){
        .values = layer->gains, .channels = layer->inputs, .advance = (uint32_t)LANES % (uint32_t)layer->inputs};
}

INLINE Floats next_gains(Gains *gains) {
    Floats found = load(gains->values + gains->phase);
    gains->phase += gains->advance;
    gains->phase -= gains->phase >= gains->channels ? gains->channels : 0;
    return found;
}

INLINE Reach reach_of_row(Gains gains, const float *x, size_t length) {
    Extremes extremes = no_extremes();
    size_t index = 0;
    for (; index + LANES <= length; index += LANES) {
        include(&extremes, next_gains(&gains) * load(x + index));
    }
    if (index < length) {
        include(&extremes, next_gains(&gains) * load_part(x + index, length - index));
    }
    return (Reach){.depth = reduce(COMPARING, depths_of(extremes)), .height = reduce(COMPARING, heights_of(extremes))};
}

// Writes whole vectors, and so runs on past the row's end.
INLINE void encode_row(Gains gains, const float *x, size_t length, float inverse, float zero, char *codes) {
    size_t index = 0;
    for (; index + FEW * LANES <= length; index += FEW * LANES) {
        Floats values[FEW];
        EACH(v, FEW) {
            values[v] = multiply_add(next_gains(&gains) * load(x + index + v * LANES), splat(inverse), splat(zero));
        }
        store_few_codes(codes + index, values);
    }
    for (; index < length; index += LANES) {
        Floats values = next_gains(&gains) * load_some(x + index, length - index);
        store_codes(codes + index, multiply_add(values, splat(inverse), splat(zero)));
    }
}

// Finds a row of the input with its channels last, where `row` counts from the first row of padding. A stem's rows have
// been copied, from the row `first` on.
INLINE const float *input_row(const Call *call, size_t first, size_t row, const Scratch *scratch) {
    const Sweep *sweep = &call->expand;
    if (call->block->reads_planes) {
        return scratch->padded + ((row - first) * sweep->padded_width + sweep->across.before) * call->x.channels;
    }
    return from_pixel(call->x, (row - sweep->down.before) * sweep->width).data;
}

// Finds how far the rows of one strip reach. It keeps the reach of each, since the next strip shares some.
INLINE Reach reach_of_strip(const Call *call, size_t first, size_t start, const Scratch *scratch) {
    const Sweep *sweep = &call->expand;
    Reach whole = {0};
    for (size_t row = start; row < start + span_of(sweep->down); row += sweep->down.dilation) {
        Reach *reach = scratch->reaches + (row - first);
        if (!is_inside(sweep->down, row, sweep->height)) {
            continue;
        }
        if (reach->depth < 0) {
            const float *x = input_row(call, first, row, scratch);
            *reach = reach_of_row(gains_along_row(&call->block->expand), x, sweep->width * call->x.channels);
        }
        whole.depth = further(whole.depth, reach->depth);
        whole.height = further(whole.height, reach->height);
    }
    return whole;
}

// Encodes the strip that starts at the padded row `start`, and sets the grid of each pixel that reads it.
INLINE void encode_strip(const Call *call, size_t first, size_t start, const Scratch *scratch, char *codes,
                         Grids grids) {
    const Layer *layer = &call->block->expand;
    const Sweep *sweep = &call->expand;
    Reach reach = reach_of_strip(call, first, start, scratch);
    // Zero must be a code, since it is the padding. The step to spare leaves room for that shift.
    float step = step_of(splat(reach.depth + reach.height), CODE_STEPS - 1)[0];
    float zero = LOW_CODE + ((reach.depth / step + ROUNDER) - ROUNDER);
    int zero_code = zero == zero ? (int)zero : 0;
    for (size_t pixel = 0; pixel < sweep->out_width; pixel += LANES) {
        store(grids.steps + pixel, splat(step));
        store(grids.origins + pixel, splat(-zero * step));
    }

    size_t channels = call->x.channels;
    for (size_t tap = 0; tap < sweep->down.taps; tap++) {
        size_t row = start + tap * sweep->down.dilation;
        char *line = codes + tap * line_bytes_of(call) + lead_of(layer, tap);
        if (!is_inside(sweep->down, row, sweep->height)) {
            memset(line, zero_code, sweep->padded_width * channels);
            continue;
        }
        char *inside = line + sweep->across.before * channels;
        const float *x = input_row(call, first, row, scratch);
        memset(line, zero_code, sweep->across.before * channels);
        encode_row(gains_along_row(layer), x, sweep->width * channels, 1 / step, zero, inside);
        memset(inside + sweep->width * channels, zero_code, sweep->across.after * channels);
    }
}

// Encodes a strip for each of some rows of the layer's result.
FUNCTION void encode_strips(const Call *call, Range rows, const Scratch *scratch) {
    const Sweep *sweep = &call->expand;
    Range read = padded_rows(sweep, rows);
    for (size_t row = 0; row < length_of(read); row++) {
        scratch->reaches[row].depth = -1; // It is not known yet.
    }
    for (size_t index = 0; index < length_of(rows); index++) {
        char *codes = scratch->room.data + index * strip_bytes_of(call);
        Grids grids = from_grid(scratch->room.grids, index * sweep->out_width);
        encode_strip(call, read.start, start_of(sweep->down, rows.start + index), scratch, codes, grids);
    }
}
