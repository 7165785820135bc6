// The first dense layer of a block, a row at a time. It may have any window.
#pragma once

#include "../../loops/products.h"
#include "strips.h"

// Views the windows of a row, which lie in `lines`: a strip of codes, or rows of the padded copy of the input.
INLINE Operand windows_in(const Call *call, const void *lines) {
    const Layer *layer = &call->block->expand;
    size_t pixel_bytes = layer->inputs * (layer->rounding ? 1 : sizeof(float));
    return (Operand){
        .data = (const char *)lines + call->expand.across.cropped * pixel_bytes,
        .stride = call->expand.across.stride * pixel_bytes,
        .starts = call->starts,
        .pieces = layer->passes * layer->pieces,
        .steps = layer->piece_steps,
    };
}

// Finds the first line that a row reads in the padded copy. `index` counts from the first row that was prepared.
INLINE const float *padded_line(const Call *call, size_t index, const Scratch *scratch) {
    return scratch->padded + index * call->expand.down.stride * call->expand.padded_width * call->x.channels;
}

// Copies a row from one plane for each channel to pixels with their channels last.
INLINE void interleave(const float *planes, size_t plane_size, size_t channels, size_t width, float *restrict to) {
    for (size_t column = 0; column < width; column++) {
        for (size_t channel = 0; channel < channels; channel++) {
            to[column * channels + channel] = planes[channel * plane_size + column];
        }
    }
}

// Does so for three planes, four pixels at a time.
INLINE void interleave_colours(const float *planes, size_t plane_size, size_t width, float *to) {
    typedef float Four __attribute__((vector_size(16), aligned(4), may_alias));
    size_t column = 0;
    for (; column + 4 <= width; column += 4) {
        Four red = *(const Four *)(planes + column);
        Four green = *(const Four *)(planes + plane_size + column);
        Four blue = *(const Four *)(planes + 2 * plane_size + column);
        Four *pixels = (Four *)(to + 3 * column);
        pixels[0] = (Four){red[0], green[0], blue[0], red[1]};
        pixels[1] = (Four){green[1], blue[1], red[2], green[2]};
        pixels[2] = (Four){blue[2], red[3], green[3], blue[3]};
    }
    interleave(planes + column, plane_size, 3, width - column, to + 3 * column);
}

// Copies a row of the input, with its channels last.
INLINE void copy_row(const Call *call, size_t row, float *to) {
    size_t width = call->expand.width;
    size_t plane_size = call->expand.height * width;
    size_t channels = call->x.channels;
    if (!call->block->reads_planes) {
        memcpy(to, from_pixel(call->x, row * width).data, width * channels * sizeof(float));
    } else if (channels == 3) {
        interleave_colours(call->x.data + row * width, plane_size, width, to);
    } else {
        interleave(call->x.data + row * width, plane_size, channels, width, to);
    }
}

// Writes one row of the padded input. `row` counts from the first row of padding.
INLINE void pad_row(const Call *call, size_t row, float *to) {
    const Sweep *sweep = &call->expand;
    size_t pixel_bytes = call->x.channels * sizeof(float);
    if (!is_inside(sweep->down, row, sweep->height)) {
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

// Copies all that the window of one column holds into one piece.
INLINE void copy_patch(const Call *call, const float *line, size_t column, float *patch) {
    const Sweep *sweep = &call->expand;
    size_t channels = call->x.channels;
    size_t together = sweep->across.dilation == 1 ? sweep->across.taps : 1;
    for (size_t row = 0; row < sweep->down.taps; row++) {
        size_t first = row * sweep->down.dilation * sweep->padded_width + start_of(sweep->across, column);
        for (size_t tap = 0; tap < sweep->across.taps; tap += together) {
            copy_piece(line + (first + tap * sweep->across.dilation) * channels, together * channels, patch);
            patch += together * channels;
        }
    }
}

// Encodes each window of a row on its own. `index` counts from the first row that is prepared.
INLINE void encode_patches(const Call *call, size_t index, const Scratch *scratch) {
    const Layer *layer = &call->block->expand;
    size_t width = call->expand.out_width;
    size_t length = patch_length_of(layer);
    Pixels patches = {.data = scratch->patches, .channels = length, .pixel_stride = length, .vector_stride = LANES};
    for (size_t first = 0; first < width; first += LANES) {
        size_t count = least(width - first, LANES);
        for (size_t patch = 0; patch < count; patch++) {
            copy_patch(call, padded_line(call, index, scratch), first + patch, patches.data + patch * length);
        }
        size_t done = index * width + first;
        char *codes = scratch->room.data + done * encoded_stride(length);
        encode(patches, layer->gains, count, codes, from_grid(scratch->room.grids, done));
    }
}

// Encodes the pixels that a row of a strided 1x1 Conv picks, after the `done` pixels that the room holds already.
INLINE void encode_picked(const Call *call, size_t row, size_t done, Room room) {
    const Sweep *sweep = &call->expand;
    Pixels x = from_pixel(call->x, start_of(sweep->down, row) * sweep->width + start_of(sweep->across, 0));
    x.pixel_stride *= sweep->across.stride;
    char *codes = room.data + done * encoded_stride(x.channels);
    encode(x, call->block->expand.gains, sweep->out_width, codes, from_grid(room.grids, done));
}

FUNCTION void prepare(const Call *call, Range middle_rows, const Scratch *scratch) {
    const Layer *layer = &call->block->expand;
    Range rows = rows_read(call, middle_rows);
    if (rows.start >= rows.end) {
        return;
    }
    if (reads_padded_copy(call->block)) {
        pad_input(call, rows, scratch->padded);
    }
    size_t width = call->expand.out_width;
    if (layer->rounding == BY_STRIP) {
        encode_strips(call, rows, scratch);
    } else if (layer->rounding && is_pointwise(layer)) {
        Pixels x = from_pixel(call->x, rows.start * width);
        encode(x, layer->gains, length_of(rows) * width, scratch->room.data, scratch->room.grids);
    } else if (layer->rounding && picks_pixels(call->block)) {
        for (size_t index = 0; index < length_of(rows); index++) {
            encode_picked(call, rows.start + index, index * width, scratch->room);
        }
    } else if (layer->rounding) {
        for (size_t index = 0; index < length_of(rows); index++) {
            encode_patches(call, index, scratch);
        }
    }
}

// Computes some vectors of one of the rows that were prepared.
INLINE void expand_row(const Call *call, Range prepared, size_t row, Range vectors, Pixels to, const Scratch *scratch) {
    const Layer *layer = &call->block->expand;
    size_t width = call->expand.out_width;
    size_t index = row - prepared.start;
    Operand x;
    if (layer->rounding == BY_STRIP) {
        x = windows_in(call, scratch->room.data + index * strip_bytes_of(call));
        x.grids = from_grid(scratch->room.grids, index * width);
    } else if (layer->rounding) {
        x = encoded_pixels(layer, scratch->room, index * width);
    } else if (is_pointwise(layer)) {
        x = in_one_piece(layer, from_pixel(call->x, row * width).data, layer->inputs * sizeof(float));
    } else {
        x = windows_in(call, padded_line(call, index, scratch));
    }
    x.batches_before = index;
    x.batches_after = prepared.end - row - 1;
    multiply(call->block->kernel.loops, layer, &x, width, vectors, to);
}
