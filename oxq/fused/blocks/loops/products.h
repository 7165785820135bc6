// Dense layers: a run of pixels times a group of vectors of outputs, with the sums in registers.
#pragma once

// What each pixel's product reads, in steps of 32 bits: pieces, which lie along and across the rows of a picture.
typedef struct {
    const Step *data;
    Grids grids;
    size_t stride;
    size_t rows, row_stride, pieces, piece_stride, length;
} Operand;

INLINE Operand in_one_piece(const void *data, Grids grids, size_t stride, size_t length) {
    return (Operand){data, grids, stride, 1, 0, 1, 0, length};
}

INLINE void multiply_tile(bool is_integer, int run, int width, const Layer *layer, const Operand *x, size_t pixel, size_t vector, Pixels y) {
    Floats sums[RUN][GROUP];
    EACH(p, run) EACH(v, width) sums[p][v] = is_integer ? splat(0) : load(layer->bias + (vector + v) * LANES);
    const float *weights = (const float *)layer->weights + vector * layer->steps * LANES;
    const size_t weight_stride = layer->steps * LANES, stride = x->stride;
    for (size_t row = 0; row < (is_integer ? 1 : x->rows); row++)
        for (size_t piece = 0; piece < (is_integer ? 1 : x->pieces); piece++) {
            const Step *at = x->data + pixel * stride + row * x->row_stride + piece * x->piece_stride, *end = at + x->length;
            do {
                Floats w[GROUP];
                EACH(v, width) w[v] = load(weights + v * weight_stride);
                EACH(p, run) {
                    Integers step = at[p * stride] - (Integers){0};
                    EACH(v, width) {
                        if (is_integer) sums[p][v] = (Floats)dot((Integers)sums[p][v], step, (Integers)w[v]);
                        else sums[p][v] = multiply_add((Floats)step, w[v], sums[p][v]);
                    }
                }
                weights += LANES;
            } while (++at != end);
        }
    const float low = layer->activation.low, high = layer->activation.high;
    EACH(v, width) {
        size_t first = (vector + v) * LANES, channels = y.channels - first;
        if (is_integer) {
            Floats scale = load(layer->scales + first), total = load(layer->sums + first), bias = load(layer->bias + first);
            EACH(p, run) {
                Floats step = splat(x->grids.steps[pixel + p]), origin = splat(x->grids.origins[pixel + p]);
                sums[p][v] = multiply_add(multiply_add(to_floats((Integers)sums[p][v]), step, total * origin), scale, bias);
            }
        }
        float *to = vector_of(y, vector + v) + pixel * y.pixel_stride;
        if (channels >= LANES) EACH(p, run) store(to + p * y.pixel_stride, clamp(sums[p][v], low, high));
        else EACH(p, run) store_part(to + p * y.pixel_stride, clamp(sums[p][v], low, high), channels);
    }
}

// The last run starts early rather than end late, and so computes a few pixels twice.
INLINE void multiply_runs(bool is_integer, int run, const Layer *layer, const Operand *x, size_t count, Range vectors, Pixels y) {
    for (size_t vector = vectors.start; vector < vectors.end; vector += GROUP)
        for (size_t pixel = 0; pixel < count; pixel += run) {
            if (vector + GROUP <= vectors.end) multiply_tile(is_integer, run, GROUP, layer, x, least(pixel, count - run), vector, y);
            else multiply_tile(is_integer, run, 1, layer, x, least(pixel, count - run), vector, y);
        }
}

INLINE void multiply_as(bool is_integer, const Layer *layer, const Operand *x, size_t count, Range vectors, Pixels y) {
    size_t run = best_run(count, RUN);
    if (run == RUN) multiply_runs(is_integer, RUN, layer, x, count, vectors, y);
    else if (run == RUN - 1) multiply_runs(is_integer, RUN - 1, layer, x, count, vectors, y);
    else if (run == RUN / 2) multiply_runs(is_integer, RUN / 2, layer, x, count, vectors, y);
    else multiply_runs(is_integer, 1, layer, x, count, vectors, y);
}

FUNCTION void multiply_integers(const Layer *layer, const Operand *x, size_t count, Range vectors, Pixels y) { multiply_as(true, layer, x, count, vectors, y); }
FUNCTION void multiply_floats(const Layer *layer, const Operand *x, size_t count, Range vectors, Pixels y) { multiply_as(false, layer, x, count, vectors, y); }

INLINE void multiply(const Layer *layer, const Operand *x, size_t count, Range vectors, Pixels y) {
    (layer->is_integer ? multiply_integers : multiply_floats)(layer, x, count, vectors, y);
    if (layer->activation.kind != CLAMP) activate(&layer->activation, y, count, vectors);
}

FUNCTION void apply(const Layer *layer, Pixels from, const float *factors, size_t count, Range vectors, Pixels to, const Scratch *scratch) {
    Operand x = in_one_piece(from.data, (Grids){0}, from.pixel_stride, layer->steps);
    if (layer->is_integer) {
        encode(from, factors, count, scratch->rows, scratch->grids);
        x = in_one_piece(scratch->rows, scratch->grids, encoded_stride(from.channels) / 4, layer->steps);
    } else if (factors || (from.vector_stride != LANES && from.channels % LANES && from.channels > LANES)) {
        gather(from, factors, count, (float *)scratch->rows);
        x = in_one_piece(scratch->rows, (Grids){0}, rounded_up(from.channels, LANES), layer->steps);
    } else if (from.vector_stride != LANES && from.channels > LANES) {
        x.pieces = from.channels / LANES, x.piece_stride = from.vector_stride, x.length = LANES;
    }
    multiply(layer, &x, count, vectors, to);
}
