// The first dense layer of a block, a row at a time. It may have any window.
#pragma once

// What the pixels of a row read, in the padded copy of the input that starts at the row `first`.
INLINE Operand windows_of(const Call *call, size_t first, size_t row, const Scratch *scratch) {
    const Sweep *sweep = &call->expand;
    size_t channels = call->x.channels, row_length = sweep->padded_width * channels;
    bool is_dense = sweep->across.dilation == 1;
    return (Operand){
        .data = (const Step *)scratch->padded + (row - first) * sweep->down.stride * row_length,
        .stride = sweep->across.stride * channels,
        .rows = sweep->down.taps,
        .row_stride = sweep->down.dilation * row_length,
        .pieces = is_dense ? 1 : sweep->across.taps,
        .piece_stride = sweep->across.dilation * channels,
        .length = is_dense ? sweep->across.taps * channels : channels,
    };
}

INLINE void interleave(const float *planes, size_t plane_size, size_t channels, size_t width, float *restrict to) {
    for (size_t column = 0; column < width; column++)
        for (size_t channel = 0; channel < channels; channel++) to[column * channels + channel] = planes[channel * plane_size + column];
}

INLINE void copy_row(const Call *call, size_t row, float *to) {
    size_t width = call->expand.width, plane_size = call->expand.height * width, channels = call->x.channels;
    if (!call->block->reads_planes) memcpy(to, from_pixel(call->x, row * width).data, width * channels * sizeof(float));
    // For a known number of colours, the compiler uses vectors.
    else if (channels == 3) interleave(call->x.data + row * width, plane_size, 3, width, to);
    else interleave(call->x.data + row * width, plane_size, channels, width, to);
}

INLINE void pad_input(const Call *call, Range rows, float *to) {
    const Sweep *sweep = &call->expand;
    size_t pixel_bytes = call->x.channels * sizeof(float);
    Range padded = padded_rows(sweep, rows);
    for (size_t row = padded.start; row < padded.end; row++, to += sweep->padded_width * call->x.channels) {
        if (row < sweep->down.before || row - sweep->down.before >= sweep->height) {
            memset(to, 0, sweep->padded_width * pixel_bytes);
            continue;
        }
        memset(to, 0, sweep->across.before * pixel_bytes);
        float *inside = to + sweep->across.before * call->x.channels;
        copy_row(call, row - sweep->down.before, inside);
        memset(inside + sweep->width * call->x.channels, 0, sweep->across.after * pixel_bytes);
    }
}

INLINE void copy_patch(const Operand *x, size_t pixel, float *patch) {
    for (size_t row = 0; row < x->rows; row++)
        for (size_t piece = 0; piece < x->pieces; piece++, patch += x->length) {
            const float *from = (const float *)x->data + pixel * x->stride + row * x->row_stride + piece * x->piece_stride;
            // It runs on past the piece's end, and both buffers have room for that.
            for (size_t index = 0; index < x->length; index += LANES) store(patch + index, load(from + index));
        }
}

FUNCTION void prepare(const Call *call, Range middle_rows, const Scratch *scratch) {
    const Layer *layer = &call->block->expand;
    Range rows = rows_read(call, middle_rows);
    size_t width = call->expand.out_width, length = layer->inputs * taps_of(layer);
    if (!layer->outputs || rows.start >= rows.end) return;
    if (is_pointwise(layer)) {
        if (layer->is_integer) encode(from_pixel(call->x, rows.start * width), layer->gains, (rows.end - rows.start) * width, scratch->rows, scratch->grids);
        return;
    }
    pad_input(call, rows, scratch->padded);
    for (size_t row = rows.start, done = 0; layer->is_integer && row < rows.end; row++) {
        Operand x = windows_of(call, rows.start, row, scratch);
        for (size_t pixel = 0, count; pixel < width; pixel += count, done += count) {
            count = least(width - pixel, LANES);
            for (size_t index = 0; index < count; index++) copy_patch(&x, pixel + index, scratch->patches + index * length);
            encode((Pixels){scratch->patches, length, length, LANES}, layer->gains, count, scratch->rows + done * encoded_stride(length), from_grid(scratch->grids, done));
        }
    }
}

// `first` is the first row that was prepared.
INLINE void expand_row(const Call *call, size_t first, size_t row, Range vectors, Pixels to, const Scratch *scratch) {
    const Layer *layer = &call->block->expand;
    size_t width = call->expand.out_width, stride = encoded_stride(layer->inputs * taps_of(layer)), done = (row - first) * width;
    Operand x;
    if (layer->is_integer) x = in_one_piece(scratch->rows + done * stride, from_grid(scratch->grids, done), stride / 4, layer->steps);
    else if (is_pointwise(layer)) x = in_one_piece(from_pixel(call->x, row * width).data, (Grids){0}, layer->inputs, layer->steps);
    else x = windows_of(call, first, row, scratch);
    multiply(layer, &x, width, vectors, to);
}
