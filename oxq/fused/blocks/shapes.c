// Checks a call's operands against its block, and finds the sizes that follow from them.
#include "call.h"

// Settles the pads, and gives the size of the result: 0 if the window does not fit.
static size_t swept(Window *window, PaddingKind padding, size_t size) {
    if (padding != GIVEN_PADS) {
        size_t total = most((divided_up(size, window->stride) - 1) * window->stride + span_of(*window), size) - size;
        window->before = (total + (padding == SAME_LOWER)) / 2, window->after = total - window->before;
    }
    size_t padded = size + window->before + window->after;
    return padded < span_of(*window) ? 0 : (padded - span_of(*window)) / window->stride + 1;
}

static Sweep sweep_of(const Layer *layer, bool enlarges, size_t height, size_t width) {
    Window none = {1, 1, 1, 0, 0};
    Sweep sweep = {layer->down.taps ? layer->down : none, layer->down.taps ? layer->across : none, height, width};
    sweep.out_height = enlarges ? height * sweep.down.stride : swept(&sweep.down, layer->padding, height);
    sweep.out_width = enlarges ? width * sweep.across.stride : swept(&sweep.across, layer->padding, width);
    sweep.padded_width = sweep.across.before + width + sweep.across.after;
    return sweep;
}

static bool fits(size_t height, size_t width) {
    return height && width && height <= LONGEST_SIDE && width <= LONGEST_SIDE && height * width <= MOST_PIXELS;
}

static int64_t channels_of(const Tensor *tensor) { return tensor->shape[tensor->rank - 1]; }

const char *measure(const Block *block, const Tensor *operands, Call *call) {
    const Tensor *x = operands;
    for (size_t index = 0; index < operand_count(block); index++)
        if (operands[index].type != FLOAT || (x->rank != 2 && x->rank != 4) || operands[index].rank != x->rank)
            return "oxq.Block takes floats: pictures with their channels last, or rows";
    if ((block->reads_planes ? x->shape[1] : channels_of(x)) != (int64_t)block->inputs)
        return "The input of oxq.Block has other channels than its weights read";
    bool are_rows = x->rank == 2;
    bool mixes_pixels = block->expand.outputs && !is_pointwise(&block->expand);
    if (are_rows && (mixes_pixels || block->filter_kind || block->excite.outputs || block->takes_gate || block->gives_mean))
        return "Only pointwise layers of oxq.Block can read rows";

    // Rows are taken as the pixels of one narrow picture.
    const int64_t *sides = x->shape + 1 + block->reads_planes;
    size_t height = are_rows ? most((size_t)x->shape[0], 1) : (size_t)sides[0], width = are_rows ? 1 : (size_t)sides[1];
    *call = (Call){block};
    if (fits(height, width)) call->expand = sweep_of(&block->expand, false, height, width);
    height = call->expand.out_height, width = call->expand.out_width;
    if (fits(height, width)) call->filter = sweep_of(&block->filter, block->filter_kind == RESIZE, height, width);
    height = call->filter.out_height, width = call->filter.out_width;
    if (!fits(height, width)) return "The picture is empty, smaller than a window of oxq.Block, or has over 2^30 pixels";

    const Tensor *gate = operands + 1, *skip = gate + block->takes_gate;
    if (block->takes_gate && (gate->shape[0] != x->shape[0] || gate->shape[1] != 1 || gate->shape[2] != 1 || channels_of(gate) != (int64_t)block->middle))
        return "oxq.Block needs a gate for each sample and channel";
    if (!block->takes_skip) return NULL;
    bool has_same_pixels = skip->shape[0] == x->shape[0] && (are_rows || (skip->shape[1] == (int64_t)height && skip->shape[2] == (int64_t)width));
    return has_same_pixels && channels_of(skip) <= (int64_t)block->outputs ? NULL : "The skip of oxq.Block must have the result's pixels, and no more channels";
}

const char *shape_of_result(const Block *block, const Tensor *operands, Tensor *y) {
    Call call;
    const char *fault = measure(block, operands, &call);
    if (fault) return fault;
    *y = operands[0];
    if (y->rank == 4) {
        y->shape[1] = block->gives_mean ? 1 : (int64_t)call.filter.out_height;
        y->shape[2] = block->gives_mean ? 1 : (int64_t)call.filter.out_width;
    }
    y->shape[y->rank - 1] = (int64_t)block->outputs, y->count = 1;
    for (size_t axis = 0; axis < y->rank; axis++) y->count *= (size_t)y->shape[axis];
    return NULL;
}
