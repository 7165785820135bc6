// The first dense layer of a block, a row at a time. It may have any window.
#pragma once

#include "products.h"

// Views what the pixels of a row read, in the padded copy of the input that starts at the row `first`.
INLINE Operand windows_of(const Call *call, size_t first, size_t row, const Scratch *scratch) {
    const Sweep *sweep = &call->expand;
    size_t channels = call->x.channels;
    size_t row_length = sweep->padded_width * channels;
    size_t start = (row - first) * sweep->down.stride * row_length + sweep->across.cropped * channels;
    bool taps_touch = sweep->across.dilation == 1;
    return (Operand){
        .data = (const Step *)scratch->padded + start,
        .stride = sweep->across.stride * channels,
        .rows = sweep->down.taps,
        .row_stride = sweep->down.dilation * row_length,
        .pieces = taps_touch ? 1 : sweep->across.taps,
        .piece_stride = sweep->across.dilation * channels,
        .length = taps_touch ? sweep->across.taps * channels : channels,
    };
}

// Copies a row from one plane for each channel to pixels with their channels last.
INLINE void interleave(const float *planes, size_t plane_size, size_t channels, size_t width, float *restrict to) {
    for (size_t column = 0; column < width; column++) {
        for (size_t channel = 0; channel < channels; channel++) {
            to[column * channels + channel] = planes[channel * plane_size + column];
        }
    }
}

// Copies a row of the input, with its channels last.
INLINE void copy_row(const Call *call, size_t row, float *to) {
    size_t width = call->expand.width;
    size_t plane_size = call->expand.height * width;
    size_t channels = call->x.channels;
    if (!call->block->reads_planes) {
        memcpy(to, from_pixel(call->x, row * width).data, width * channels * sizeof(float));
    } else if (channels == 3) {
        // For a known number of colours, the compiler uses vectors.
        interleave(call->x.data + row * width, plane_size, 3, width, to);
    } else {
        interleave(call->x.data + row * width, plane_size, channels, width, to);
    }
}

// Writes one row of the padded input. `row` counts from the first row of padding.
INLINE void pad_row(const Call *call, size_t row, float *to) {
    const Sweep *sweep = &call->expand;
    size_t pixel_bytes = call->x.channels * sizeof(float);
    if (row < sweep->down.before || row - sweep->down.before >= sweep->height) {
        memset(to, 0, sweep->padded_width * pixel_bytes);
        return;
    }
    float *inside = to + sweep->across.before * call->x.channels;
    memset(to, 0, sweep->across.before * pixel_bytes);
    copy_row(call, row - sweep->down.before, inside);
    memset(inside + sweep->width * call->x.channels, 0, sweep->across.after * pixel_bytes);
}

// Copies the input that some rows of the layer's result read, with zeros around it.
INLINE void pad_input(const Call *call, Range rows, float *to) {
    Range padded = padded_rows(&call->expand, rows);
    size_t row_length = call->expand.padded_width * call->x.channels;
    for (size_t row = padded.start; row < padded.end; row++) {
        pad_row(call, row, to + (row - padded.start) * row_length);
    }
}

// Copies whole vectors, and so runs on past the piece's end. Both buffers have room for that.
INLINE void copy_piece(const float *from, size_t length, float *to) {
    for (size_t index = 0; index < length; index += LANES) {
        store(to + index, load(from + index));
    }
}

// Copies all that one pixel's window holds into one piece.
INLINE void copy_patch(const Operand *windows, size_t pixel, float *patch) {
    for (size_t row = 0; row < windows->rows; row++) {
        const float *from = (const float *)windows->data + pixel * windows->stride + row * windows->row_stride;
        for (size_t piece = 0; piece < windows->pieces; piece++) {
            copy_piece(from + piece * windows->piece_stride, windows->length, patch);
            patch += windows->length;
        }
    }
}

// Encodes the windows of a row of `width` pixels, after the `done` pixels that the scratch holds already.
INLINE void encode_patches(const Layer *layer, const Operand *windows, size_t width, size_t done,
                           const Scratch *scratch) {
    size_t length = row_length_of(layer);
    Pixels patches = {.data = scratch->patches, .channels = length, .pixel_stride = length, .vector_stride = LANES};
    for (size_t first = 0; first < width; first += LANES) {
        size_t count = least(width - first, LANES);
        for (size_t index = 0; index < count; index++) {
            copy_patch(windows, first + index, patches.data + index * length);
        }
        char *codes = scratch->rows + (done + first) * encoded_stride(length);
        encode(patches, layer->gains, count, codes, from_grid(scratch->grids, done + first));
    }
}

FUNCTION void prepare(const Call *call, Range middle_rows, const Scratch *scratch) {
    const Layer *layer = &call->block->expand;
    Range rows = rows_read(call, middle_rows);
    if (!layer->outputs || rows.start >= rows.end) {
        return;
    }
    if (!is_pointwise(layer)) {
        pad_input(call, rows, scratch->padded);
    }
    if (!layer->is_integer) {
        return;
    }

    size_t width = call->expand.out_width;
    if (is_pointwise(layer)) {
        Pixels x = from_pixel(call->x, rows.start * width);
        encode(x, layer->gains, length_of(rows) * width, scratch->rows, scratch->grids);
        return;
    }
    for (size_t row = rows.start; row < rows.end; row++) {
        Operand windows = windows_of(call, rows.start, row, scratch);
        encode_patches(layer, &windows, width, (row - rows.start) * width, scratch);
    }
}

// Computes some vectors of one row. `first` is the first row that was prepared.
INLINE void expand_row(const Call *call, size_t first, size_t row, Range vectors, Pixels to, const Scratch *scratch) {
    const Layer *layer = &call->block->expand;
    size_t width = call->expand.out_width;
    Operand x;
    if (layer->is_integer) {
        x = encoded_pixels(layer, scratch, (row - first) * width);
    } else if (is_pointwise(layer)) {
        x = in_one_piece(from_pixel(call->x, row * width).data, layer->inputs, layer->steps);
    } else {
        x = windows_of(call, first, row, scratch);
    }
    multiply(layer, &x, width, vectors, to);
}
