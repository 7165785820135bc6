// Checks a call's operands against its block, and finds the sizes that follow from them.
#include "call.h"

// Gives a window SAME padding, on an axis of `size` pixels. Where the stride exceeds the span, the windows may need
// fewer pixels than there are. onnxruntime then crops about half of the rest from the start, and rounds that in one way
// for a MaxPool and in another for a Conv.
static Window with_same_padding(Window window, PaddingKind padding, FilterKind kind, size_t size) {
    size_t reach = (divided_up(size, window.stride) - 1) * window.stride + span_of(window);
    size_t missing = excess(reach, size);
    size_t spare = excess(size, reach);
    bool is_lower = padding == SAME_LOWER;
    window.before = (missing + is_lower) / 2;
    window.after = missing - window.before;
    window.cropped = excess(spare, is_lower + (kind != MAX_POOL)) / 2;
    return window;
}

// Pads the end of an axis that is less than a stride shorter than the window. onnxruntime's MaxPool allows that.
static Window with_overhang(Window window, size_t size) {
    size_t missing = excess(span_of(window), window.before + size + window.after);
    if (missing < window.stride) {
        window.after += missing;
    }
    return window;
}

// Settles a window's pads for an axis of `size` pixels. A stage that the block lacks has no taps, and changes nothing.
static Window settled(Window window, PaddingKind padding, FilterKind kind, size_t size) {
    if (!window.taps) {
        return (Window){.taps = 1, .stride = 1, .dilation = 1};
    }
    if (padding != GIVEN_PADS) {
        return with_same_padding(window, padding, kind, size);
    }
    return kind == MAX_POOL ? with_overhang(window, size) : window;
}

// Counts the places of a window along an axis: 0 if it does not fit.
static size_t places_of(Window window, size_t size) {
    size_t padded = window.before + size - window.cropped + window.after;
    return padded < span_of(window) ? 0 : (padded - span_of(window)) / window.stride + 1;
}

static Sweep sweep_of(const Layer *layer, FilterKind kind, size_t height, size_t width) {
    Window down = settled(layer->down, layer->padding, kind, height);
    Window across = settled(layer->across, layer->padding, kind, width);
    return (Sweep){
        .down = down,
        .across = across,
        .height = height,
        .width = width,
        .padded_width = across.before + width + across.after,
        .out_height = kind == RESIZE ? height * down.stride : places_of(down, height),
        .out_width = kind == RESIZE ? width * across.stride : places_of(across, width),
    };
}

static const char *check_limits(size_t height, size_t width) {
    if (height > LONGEST_SIDE || width > LONGEST_SIDE || height * width > MOST_PIXELS) {
        return "oxq.Block takes at most " TEXT_OF(MOST_PIXELS) " pixels, and " TEXT_OF(LONGEST_SIDE) " a side";
    }
    return NULL;
}

static const char *check_size(size_t height, size_t width) {
    return height && width ? check_limits(height, width)
                           : "The picture is empty, or smaller than a window of oxq.Block";
}

static bool are_rows(const Tensor *tensor) { return tensor->rank == 2; }

static Extent extent_of(const Tensor *tensor, bool has_channels_first) {
    if (are_rows(tensor)) {
        return (Extent){.samples = 1, .height = (size_t)tensor->shape[0], .width = 1};
    }
    const int64_t *sides = tensor->shape + (has_channels_first ? 2 : 1);
    return (Extent){.samples = (size_t)tensor->shape[0], .height = (size_t)sides[0], .width = (size_t)sides[1]};
}

static bool needs_pictures(const Block *block) {
    bool mixes_pixels = block->expand.outputs && !is_pointwise(&block->expand);
    return mixes_pixels || block->filter_kind || block->excite.outputs || block->takes_gate || block->gives_mean;
}

static const char *check_kinds(const Block *block, const Tensor *operands) {
    const Tensor *x = operands;
    for (size_t index = 0; index < operand_count(block); index++) {
        if (operands[index].type != FLOAT || (x->rank != 2 && x->rank != 4) || operands[index].rank != x->rank) {
            return "oxq.Block takes floats: pictures with their channels last, or rows";
        }
    }
    size_t channels = block->reads_planes ? (size_t)x->shape[1] : channels_of(x);
    if (channels != block->inputs) {
        return "The input of oxq.Block has other channels than its weights read";
    }
    return are_rows(x) && needs_pictures(block) ? "Only pointwise layers of oxq.Block can read rows" : NULL;
}

static const char *set_sweeps(Call *call, size_t height, size_t width) {
    const Block *block = call->block;
    CHECK(check_size(height, width));
    call->expand = sweep_of(&block->expand, NO_FILTER, height, width);
    CHECK(check_size(call->expand.out_height, call->expand.out_width));
    call->filter = sweep_of(&block->filter, block->filter_kind, call->expand.out_height, call->expand.out_width);
    return check_size(call->filter.out_height, call->filter.out_width);
}

// Sets the sweeps, and the extent that the input alone gives the result.
static const char *measure_input(Call *call, const Tensor *x) {
    Extent extent = extent_of(x, call->block->reads_planes);
    if (are_rows(x)) {
        call->result_extent = extent;
        return set_sweeps(call, most(extent.height, 1), extent.width); // There may be no rows.
    }
    CHECK(set_sweeps(call, extent.height, extent.width));
    call->result_extent = (Extent){
        .samples = extent.samples,
        .height = call->block->gives_mean ? 1 : call->filter.out_height,
        .width = call->block->gives_mean ? 1 : call->filter.out_width,
    };
    return NULL;
}

// Broadcasts a size with another, as ONNX does. Returns false if they do not fit.
static bool broadcast(size_t *size, size_t other) {
    if (*size == 1) {
        *size = other;
    }
    return other == 1 || other == *size;
}

static const char *measure_gate(Call *call, const Tensor *gate) {
    Extent extent = extent_of(gate, false);
    bool is_by_channel = extent.height == 1 && extent.width == 1 && channels_of(gate) == call->block->middle;
    if (!is_by_channel || !broadcast(&call->result_extent.samples, extent.samples)) {
        return "oxq.Block needs a gate for each channel, once or for each sample";
    }
    return NULL;
}

static const char *measure_skip(Call *call, const Tensor *skip) {
    Extent extent = extent_of(skip, false);
    Extent *result = &call->result_extent;
    call->skip_extent = extent;
    call->broadcasts_pixels = extent.height != result->height || extent.width != result->width;
    bool fits = broadcast(&result->samples, extent.samples) && broadcast(&result->height, extent.height) &&
                broadcast(&result->width, extent.width);
    if (!fits || channels_of(skip) > call->block->outputs) {
        return "The skip of oxq.Block must broadcast with the result's batch and pixels, and have no more channels";
    }
    return check_limits(result->height, result->width);
}

const char *measure(const Block *block, const Tensor *operands, Call *call) {
    *call = (Call){.block = block};
    CHECK(check_kinds(block, operands));
    CHECK(measure_input(call, operands));
    if (block->takes_gate) {
        CHECK(measure_gate(call, gate_of(block, operands)));
    }
    return block->takes_skip ? measure_skip(call, skip_of(block, operands)) : NULL;
}

const char *shape_of_result(const Block *block, const Tensor *operands, Tensor *y) {
    Call call;
    CHECK(measure(block, operands, &call));
    *y = (Tensor){.type = FLOAT, .rank = operands->rank};
    if (are_rows(y)) {
        y->shape[0] = (int64_t)call.result_extent.height;
    } else {
        y->shape[0] = (int64_t)call.result_extent.samples;
        y->shape[1] = (int64_t)call.result_extent.height;
        y->shape[2] = (int64_t)call.result_extent.width;
    }
    y->shape[y->rank - 1] = (int64_t)block->outputs;
    y->count = elements_from(y, 0);
    return NULL;
}
