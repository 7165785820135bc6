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

// Pads the end of an axis that is less than a stride shorter than the window. onnxruntime's MaxPool gives a pixel
// there.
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

static const char *check_size(size_t height, size_t width) {
    if (!height || !width) {
        return "The picture is empty, or smaller than a window of oxq.Block";
    }
    if (height > LONGEST_SIDE || width > LONGEST_SIDE || height * width > MOST_PIXELS) {
        return "oxq.Block takes pictures of at most " TEXT_OF(MOST_PIXELS) " pixels, and " TEXT_OF(
            LONGEST_SIDE) " a side";
    }
    return NULL;
}

static bool are_rows(const Tensor *tensor) { return tensor->rank == 2; }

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

// Sets both sweeps of a call. Rows are taken as the pixels of one narrow picture.
static const char *set_sweeps(const Tensor *x, Call *call) {
    const Block *block = call->block;
    const int64_t *sides = x->shape + 1 + block->reads_planes;
    size_t height = are_rows(x) ? most((size_t)x->shape[0], 1) : (size_t)sides[0];
    size_t width = are_rows(x) ? 1 : (size_t)sides[1];
    CHECK(check_size(height, width));
    call->expand = sweep_of(&block->expand, NO_FILTER, height, width);
    CHECK(check_size(call->expand.out_height, call->expand.out_width));
    call->filter = sweep_of(&block->filter, block->filter_kind, call->expand.out_height, call->expand.out_width);
    return check_size(call->filter.out_height, call->filter.out_width);
}

static const char *check_gate(const Block *block, const Tensor *x, const Tensor *gate) {
    bool has_one_pixel = gate->shape[1] == 1 && gate->shape[2] == 1;
    if (gate->shape[0] != x->shape[0] || !has_one_pixel || channels_of(gate) != block->middle) {
        return "oxq.Block needs a gate for each sample and channel";
    }
    return NULL;
}

static const char *check_skip(const Call *call, const Tensor *x, const Tensor *skip) {
    const Sweep *last = &call->filter;
    bool has_same_sides =
        are_rows(x) || ((size_t)skip->shape[1] == last->out_height && (size_t)skip->shape[2] == last->out_width);
    if (skip->shape[0] != x->shape[0] || !has_same_sides || channels_of(skip) > call->block->outputs) {
        return "The skip of oxq.Block must have the result's pixels, and no more channels";
    }
    return NULL;
}

const char *measure(const Block *block, const Tensor *operands, Call *call) {
    *call = (Call){.block = block};
    CHECK(check_kinds(block, operands));
    CHECK(set_sweeps(operands, call));
    if (block->takes_gate) {
        CHECK(check_gate(block, operands, gate_of(block, operands)));
    }
    return block->takes_skip ? check_skip(call, operands, skip_of(block, operands)) : NULL;
}

const char *shape_of_result(const Block *block, const Tensor *operands, Tensor *y) {
    Call call;
    CHECK(measure(block, operands, &call));
    *y = operands[0];
    if (!are_rows(y)) {
        y->shape[1] = block->gives_mean ? 1 : (int64_t)call.filter.out_height;
        y->shape[2] = block->gives_mean ? 1 : (int64_t)call.filter.out_width;
    }
    y->shape[y->rank - 1] = (int64_t)block->outputs;
    y->count = elements_from(y, 0);
    return NULL;
}
