// Blend(x, axis, places, sum): the sum of two Gathers of x, whose places are the two rows. It is half a linear Resize.
#include <string.h>

#include "ops.h"

enum { X, AXIS, PLACES, SUM };

static Sum sum_of(const Tensor *terms) { return *(const Sum *)terms->data; }

static bool is_sum(const Tensor *terms) {
    if (terms->count != sizeof(Sum) / sizeof(float)) {
        return false;
    }
    Sum s = sum_of(terms);
    bool has_weights = is_whole_up_to(s.a_weight, MOST_SUM_WEIGHT) && is_whole_up_to(s.b_weight, MOST_SUM_WEIGHT);
    return has_weights && is_between(s.ratio, 0, MOST_SUM_RATIO) && is_between(s.offset, -0x1p30f, CODES - 1);
}

static size_t axis_of(const Call *call) {
    const int32_t *axis = call->inputs[AXIS].data;
    return (size_t)axis[0];
}

// Gives the result's size along the axis.
static size_t places_in_row(const Call *call) { return (size_t)call->inputs[PLACES].shape[1]; }

static const char *check_blend(const Call *call) {
    const Tensor *x = &call->inputs[X];
    const Tensor *places = &call->inputs[PLACES];
    if (call->inputs[AXIS].count != 1 || axis_of(call) >= x->rank) {
        return "oxq.Blend needs one axis of its input";
    }
    if (places->rank != 2 || places->shape[0] != 2) {
        return "oxq.Blend needs two rows of places";
    }
    for (size_t index = 0; index < places->count; index++) {
        int32_t place = ((const int32_t *)places->data)[index];
        if (place < 0 || place >= x->shape[axis_of(call)]) {
            return "oxq.Blend needs places that lie inside its input";
        }
    }
    return is_sum(&call->inputs[SUM]) ? NULL
                                      : "oxq.Blend needs two weights, a ratio and an offset, within their bounds";
}

static Tensor blended_shape(const Call *call) {
    Tensor y = call->inputs[X];
    y.shape[axis_of(call)] = (int64_t)places_in_row(call);
    y.count = elements_from(&y, 0);
    return y;
}

// Copies `count` elements of a Gather's result, from `start` on. A slice is what one place stands for, and a line is
// all the slices along the axis.
static void gather(const Call *call, const int32_t *places, size_t start, size_t count, uint8_t *y) {
    const Tensor *x = &call->inputs[X];
    size_t slice_size = elements_from(x, axis_of(call) + 1);
    size_t line_size = elements_from(x, axis_of(call));
    size_t length = places_in_row(call);
    const uint8_t *line = (const uint8_t *)x->data + start / slice_size / length * line_size;
    size_t index = start / slice_size % length;
    size_t skipped = start % slice_size;
    while (count) {
        size_t taken = least(slice_size - skipped, count);
        memcpy(y, line + places[index] * slice_size + skipped, taken);
        y += taken;
        count -= taken;
        skipped = 0;
        index++;
        if (index == length) {
            index = 0;
            line += line_size;
        }
    }
}

static void compute_blend(const Call *call, size_t start, size_t end) {
    const int32_t *places = call->inputs[PLACES].data;
    for (; start < end; start += TILE) {
        uint8_t a[TILE];
        uint8_t b[TILE];
        size_t count = least(end - start, TILE);
        gather(call, places, start, count, a);
        gather(call, places + places_in_row(call), start, count, b);
        call->kernels->add(a, b, sum_of(&call->inputs[SUM]), call->y + start, count);
    }
}

const Op BLEND_OP = {
    .name = "Blend",
    .input_count = 4,
    .input_types = {[X] = UINT8, [AXIS] = INT32, [PLACES] = INT32, [SUM] = FLOAT},
    .check = check_blend,
    .shape = blended_shape,
    .compute = compute_blend,
};
