// Checks a call's operands against its block, and finds the sizes that follow from them.
#include "call.h"

static bool are_rows(const Tensor *tensor) { return tensor->rank == 2; }

static bool needs_pictures(const Block *block) {
    bool mixes_pixels = block->expand.outputs && !is_pointwise(&block->expand);
    return mixes_pixels || block->filter_kind || block->excite.outputs || block->kernel.takes_gate || block->gives_mean;
}

static const char *check_input(const Block *block, const Tensor *x) {
    if (x->rank != 2 && x->rank != 4) {
        return "oxq.Block takes pictures with their channels last, or rows";
    }
    size_t channels = block->reads_planes ? (size_t)x->shape[1] : channels_of(x);
    if (channels != block->kernel.inputs) {
        return "The input of oxq.Block has other channels than its weights read";
    }
    return are_rows(x) && needs_pictures(block) ? "Only pointwise layers of oxq.Block can read rows" : NULL;
}

static const char *set_sweeps(Call *call, size_t height, size_t width) {
    const Block *block = call->block;
    CHECK(check_size(height, width));
    call->expand = sweep_of(&block->expand.windows, height, width);
    CHECK(check_size(call->expand.out_height, call->expand.out_width));
    Sweep *filter = &call->filter;
    *filter = sweep_of(&block->filter.windows, call->expand.out_height, call->expand.out_width);
    if (block->filter_kind == RESIZE) {
        filter->out_height = filter->height * filter->down.stride;
        filter->out_width = filter->width * filter->across.stride;
    }
    return check_size(filter->out_height, filter->out_width);
}

static const char *measure_gate(Call *call, const Tensor *gate) {
    bool is_by_channel = gate->shape[1] == 1 && gate->shape[2] == 1 && channels_of(gate) == call->block->middle;
    if (!is_by_channel || !broadcast(&call->samples, gate->shape[0])) {
        return "oxq.Block needs a gate for each channel, once or for each sample";
    }
    return NULL;
}

const char *measure(const Block *block, const Tensor *operands, Call *call) {
    const Tensor *x = operands;
    CHECK(check_input(block, x));
    *call = (Call){.block = block, .samples = are_rows(x) ? 1 : x->shape[0]};
    if (are_rows(x)) {
        // They are taken as the pixels of one narrow picture. There may be none.
        return set_sweeps(call, most((size_t)x->shape[0], 1), 1);
    }
    const int64_t *sides = x->shape + (block->reads_planes ? 2 : 1);
    CHECK(set_sweeps(call, (size_t)sides[0], (size_t)sides[1]));
    return block->kernel.takes_gate ? measure_gate(call, gate_of(operands)) : NULL;
}

const char *shape_of_block(const Kernel *kernel, const Tensor *operands, int64_t *shape) {
    const Block *block = (const Block *)kernel;
    Call call;
    CHECK(measure(block, operands, &call));
    if (are_rows(operands)) {
        shape[0] = operands->shape[0];
    } else {
        shape[0] = call.samples;
        shape[1] = block->gives_mean ? 1 : (int64_t)call.filter.out_height;
        shape[2] = block->gives_mean ? 1 : (int64_t)call.filter.out_width;
    }
    shape[operands->rank - 1] = (int64_t)kernel->outputs;
    return NULL;
}
