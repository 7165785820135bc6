// Winograd's transforms: of tiles to words, and of sums to pixels.
#pragma once

#include "../loops/activations.h"
#include "../loops/encoding.h"
#include "winograd.h"

// The first pixel of a tile's result.
typedef struct {
    size_t sample;
    size_t row;
    size_t column;
} Corner;

INLINE Corner corner_of(const Sweep *sweep, size_t tile) {
    size_t across = divided_up(sweep->out_width, RESULT_SIDE);
    size_t down = divided_up(sweep->out_height, RESULT_SIDE);
    return (Corner){
        .sample = tile / across / down,
        .row = tile / across % down * RESULT_SIDE,
        .column = tile % across * RESULT_SIDE,
    };
}

INLINE void move_to_next_tile(const Sweep *sweep, Corner *corner) {
    corner->column += RESULT_SIDE;
    if (corner->column >= sweep->out_width) {
        corner->column = 0;
        corner->row += RESULT_SIDE;
    }
    if (corner->row >= sweep->out_height) {
        corner->row = 0;
        corner->sample++;
    }
}

INLINE void find_pixels(const Tiles *tiles, Corner corner, const float *pixels[TILE_SIDE][TILE_SIDE]) {
    const Sweep *sweep = &tiles->sweep;
    for (size_t down = 0; down < TILE_SIDE; down++) {
        size_t row = corner.row + down;
        size_t width = is_inside(sweep->down, row, sweep->height) ? sweep->width : 0;
        size_t first = (corner.sample * sweep->height + row - sweep->down.before) * sweep->width;
        EACH(across, TILE_SIDE) {
            size_t column = corner.column + across - sweep->across.before; // In the padding, this wraps round.
            size_t start = (first + column) * tiles->x.pixel_stride;
            pixels[down][across] = column < width ? tiles->x.data + start : tiles->winograd->zeros;
        }
    }
}

// Transforms one line of a tile.
INLINE void forward(const Floats x[TILE_SIDE], Floats y[TILE_SIDE]) {
    Floats inner_even = multiply_add(x[2], splat(-2), x[4]);
    Floats inner_odd = multiply_add(x[1], splat(-2), x[3]);
    Floats outer_even = multiply_add(x[2], splat(-0.5f), x[4]);
    Floats outer_odd = multiply_add(x[1], splat(-0.5f), x[3]);
    y[0] = multiply_add(x[2], splat(-2.5f), x[0] + x[4]);
    y[1] = multiply_add(inner_odd, splat(ROOT_OF_HALF), inner_even);
    y[2] = multiply_add(inner_odd, splat(-ROOT_OF_HALF), inner_even);
    y[3] = multiply_add(outer_odd, splat(ROOT_OF_TWO), outer_even);
    y[4] = multiply_add(outer_odd, splat(-ROOT_OF_TWO), outer_even);
    y[5] = multiply_add(x[3], splat(-2.5f), x[1] + x[5]);
}

// Transforms one line of sums back. Pixel i of the result still lacks a factor of sqrt(1/2) to the power of i.
INLINE void backward(const Floats x[TILE_SIDE], Floats y[RESULT_SIDE]) {
    Floats inner_even = x[1] + x[2];
    Floats inner_odd = x[1] - x[2];
    Floats outer_even = x[3] + x[4];
    Floats outer_odd = x[3] - x[4];
    y[0] = x[0] + inner_even + outer_even;
    y[1] = multiply_add(outer_odd, splat(2), inner_odd);
    y[2] = multiply_add(outer_even, splat(4), inner_even);
    y[3] = multiply_add(outer_odd, splat(8), inner_odd + x[5]);
}

// Fetches what the next tile has in place of this, since a large picture lies in no cache of a core.
INLINE void fetch_for_next_tile(const float *place, size_t pixel_stride) {
    __builtin_prefetch((const void *)((uintptr_t)place + RESULT_SIDE * pixel_stride * sizeof(float)));
}

// Transforms the columns of one vector of a tile.
INLINE void transform_columns(const float *pixels[TILE_SIDE][TILE_SIDE], size_t channel, size_t count, Floats gain,
                              Floats half[TILE_SIDE][TILE_SIDE]) {
    for (size_t across = 0; across < TILE_SIDE; across++) {
        Floats line[TILE_SIDE];
        Floats done[TILE_SIDE];
        EACH(down, TILE_SIDE) {
            line[down] = gain * load_some(pixels[down][across] + channel, count);
        }
        forward(line, done);
        EACH(down, TILE_SIDE) {
            half[down][across] = done[down];
        }
    }
}

// Transforms a tile into `values`, as [vector][position][lane], and adds up the squares in each lane of each position.
INLINE void transform_tile(const Layer *conv, const float *pixels[TILE_SIDE][TILE_SIDE], float *values,
                           Floats *squares) {
    for (size_t channel = 0; channel < conv->inputs; channel += LANES) {
        Floats half[TILE_SIDE][TILE_SIDE];
        Floats gain = load(conv->gains + channel);
        if (conv->inputs - channel >= LANES) {
            transform_columns(pixels, channel, LANES, gain, half);
        } else {
            transform_columns(pixels, channel, conv->inputs - channel, gain, half);
        }
        for (size_t down = 0; down < TILE_SIDE; down++) {
            Floats done[TILE_SIDE];
            forward(half[down], done);
            EACH(across, RESULT_SIDE) {
                fetch_for_next_tile(pixels[down][TILE_SIDE - 1 - across] + channel, conv->inputs);
            }
            EACH(across, TILE_SIDE) {
                size_t position = down * TILE_SIDE + across;
                store(values + channel * POSITIONS + position * LANES, done[across]);
                squares[position] = multiply_add(done[across], done[across], channel ? squares[position] : splat(0));
            }
        }
    }
}

// Finds the step at which the longest position has LONGEST_WORDS.
INLINE float step_of_tile(Floats *squares) {
    // Squares that are too small for a float count as this, for any number of channels.
    Floats longest = splat(1e-32f);
    for (size_t position = 0; position < POSITIONS; position += LANES) {
        Floats some[LANES];
        EACH(lane, LANES) {
            some[lane] = squares[least(position + lane, POSITIONS - 1)];
        }
        Integers sizes = (Integers)reduce_each(ADDING, some) & INT32_MAX; // A NaN may have either sign.
        longest = (Floats)higher_signed((Integers)longest, sizes);
    }
    return step_of(square_root(splat(reduce(COMPARING, longest))), LONGEST_WORDS)[0];
}

// Writes two vectors at a time. Past the last, it writes that one again.
INLINE void round_tile(const Layer *conv, const float *values, float step, char *words) {
    const size_t stride = position_bytes_of(conv);
    const size_t inputs = conv->inputs;
    const float inverse = 1 / step;
    for (size_t channel = 0; channel < inputs; channel += 2 * LANES) {
        const float *first = values + channel * POSITIONS;
        const float *second = channel + LANES < inputs ? first + POSITIONS * LANES : first;
        char *to = words + channel * sizeof(int16_t);
        for (size_t position = 0; position < POSITIONS; position++) {
            store_words(to + position * stride, load(first + position * LANES) * inverse,
                        load(second + position * LANES) * inverse);
        }
    }
}

FUNCTION void encode_tiles(const Tiles *tiles) {
    const Layer *conv = &tiles->winograd->conv;
    Corner corner = corner_of(&tiles->sweep, tiles->first);
    for (size_t tile = 0; tile < tiles->count; tile++) {
        const float *pixels[TILE_SIDE][TILE_SIDE];
        find_pixels(tiles, corner, pixels);
        Floats squares[POSITIONS];
        transform_tile(conv, pixels, tiles->values, squares);
        tiles->steps[tile] = step_of_tile(squares);
        round_tile(conv, tiles->values, tiles->steps[tile], tiles->words + tile * tile_bytes_of(conv));
        move_to_next_tile(&tiles->sweep, &corner);
    }
}

// Scales one vector of a tile's sums, and transforms its columns back.
INLINE void decode_columns(const float *sums, const float *scales, Floats half[RESULT_SIDE][TILE_SIDE]) {
    for (size_t across = 0; across < TILE_SIDE; across++) {
        Floats line[TILE_SIDE];
        Floats done[RESULT_SIDE];
        EACH(down, TILE_SIDE) {
            size_t position = down * TILE_SIDE + across;
            line[down] = to_floats((Integers)load(sums + position * GROUP * LANES)) * load(scales + position * LANES);
        }
        backward(line, done);
        EACH(down, RESULT_SIDE) {
            half[down][across] = done[down];
        }
    }
}

// Activates one vector of a row of a tile's result, adds the skip, and stores the first `count` pixels.
INLINE void store_row(const Tiles *tiles, Floats row[RESULT_SIDE], size_t pixel, size_t count, size_t vector) {
    activate_all(RESULT_SIDE, row, &tiles->winograd->conv.activation, vector * LANES);
    if (tiles->skip.activation) {
        Pixels skip = tiles->skip.pixels;
        EACH(across, RESULT_SIDE) {
            if (vector * LANES < skip.channels) {
                size_t place = pixel + least(across, count - 1);
                row[across] += load_pixel(skip, place, vector);
                fetch_for_next_tile(vector_of(skip, vector) + place * skip.pixel_stride, skip.pixel_stride);
            }
        }
        clamp_all(RESULT_SIDE, row, tiles->skip.activation);
    }
    Pixels y = tiles->y;
    EACH(across, RESULT_SIDE) {
        if ((size_t)across < count) {
            float *to = vector_of(y, vector) + (pixel + across) * y.pixel_stride;
            store_some(to, row[across], channels_in(y, vector));
            fetch_for_next_tile(to, y.pixel_stride);
        }
    }
    if (tiles->skip.activation && tiles->skip.activation->kind != CLAMP) {
        activate(tiles->skip.activation, from_pixel(y, pixel), count, (Range){.start = vector, .end = vector + 1});
    }
}

INLINE void decode_tile(const Tiles *tiles, size_t tile, Corner corner, Range vectors) {
    static const float powers[] = {1, ROOT_OF_HALF, 0.5f, ROOT_OF_HALF / 2, 0.25f, ROOT_OF_HALF / 4, 0.125f};
    const Layer *conv = &tiles->winograd->conv;
    const Sweep *sweep = &tiles->sweep;
    float steps[2 * RESULT_SIDE - 1];
    EACH(power, 2 * RESULT_SIDE - 1) {
        steps[power] = tiles->steps[tile] * powers[power];
    }
    size_t first = (corner.sample * sweep->out_height + corner.row) * sweep->out_width + corner.column;
    size_t rows = least(sweep->out_height - corner.row, RESULT_SIDE);
    size_t columns = least(sweep->out_width - corner.column, RESULT_SIDE);
    for (size_t vector = vectors.start; vector < vectors.end; vector++) {
        Floats half[RESULT_SIDE][TILE_SIDE];
        const float *sums = tiles->sums + (tile * POSITIONS * GROUP + vector - vectors.start) * LANES;
        decode_columns(sums, conv->scales + vector * POSITIONS * LANES, half);
        Floats bias = load(conv->bias + vector * LANES);
        for (size_t down = 0; down < rows; down++) {
            Floats row[RESULT_SIDE];
            backward(half[down], row);
            EACH(across, RESULT_SIDE) {
                row[across] = multiply_add(row[across], splat(steps[down + across]), bias);
            }
            store_row(tiles, row, first + down * sweep->out_width, columns, vector);
        }
    }
}

FUNCTION void decode_tiles(const Tiles *given, Range vectors) {
    const Tiles tiles = *given; // No store can change a copy, so its fields stay in registers.
    Corner corner = corner_of(&tiles.sweep, tiles.first);
    for (size_t tile = 0; tile < tiles.count; tile++) {
        decode_tile(&tiles, tile, corner, vectors);
        move_to_next_tile(&tiles.sweep, &corner);
    }
}
