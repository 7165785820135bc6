// Reads a block from its node.
#include "block.h"

// The places of the integers in these stages' attributes.
enum { POOL_TAPS = WINDOW_VALUES, POOL_VALUES = POOL_TAPS + 2 };
enum { RESIZE_FACTORS = 0, RESIZE_KIND = 2, RESIZE_VALUES };

static const char *read_expand(Block *block, Reader *reader) {
    block->middle = block->kernel.inputs;
    if (has(reader->node, "expand")) {
        CHECK(read_layer(reader, "expand", block->middle, pack_dense, &block->expand));
        block->middle = block->expand.outputs;
    }
    if (block->reads_planes && (!block->expand.outputs || is_pointwise(&block->expand))) {
        return "With channels_first, oxq.Block must start with a Conv that is not pointwise";
    }
    return NULL;
}

static const char *read_max_pool(Block *block, const Node *node) {
    int64_t values[POOL_VALUES];
    if (!read_integers(node, "max_pool", values, POOL_VALUES)) {
        return "max_pool of oxq.Block needs 11 integers";
    }
    block->filter.windows.is_of_pool = true;
    return read_windows(values, values + POOL_TAPS, &block->filter.windows);
}

// Reads a Resize as a window of two taps, whose strides are its factors.
static const char *read_resize(Block *block, const Node *node) {
    int64_t values[RESIZE_VALUES];
    if (!read_integers(node, "resize", values, RESIZE_VALUES) || !is_within(values[RESIZE_KIND], 0, RESIZE_KINDS - 1)) {
        return "resize of oxq.Block needs two factors and a known kind";
    }
    block->resize_kind = (ResizeKind)values[RESIZE_KIND];
    const int64_t window[WINDOW_VALUES] = {
        [STRIDES] = values[RESIZE_FACTORS],
        [STRIDES + 1] = values[RESIZE_FACTORS + 1],
        [DILATIONS] = 1,
        [DILATIONS + 1] = 1,
    };
    const int64_t two_taps[2] = {2, 2};
    return read_windows(window, two_taps, &block->filter.windows);
}

static const char *read_filter(Block *block, Reader *reader) {
    const Node *node = reader->node;
    if (has(node, "depthwise") + has(node, "max_pool") + has(node, "resize") > 1) {
        return "oxq.Block takes only one of depthwise, max_pool and resize";
    }
    if (has(node, "depthwise")) {
        block->filter_kind = DEPTHWISE;
        return read_layer(reader, "depthwise", block->middle, pack_depthwise, &block->filter);
    }
    if (has(node, "max_pool")) {
        block->filter_kind = MAX_POOL;
        return read_max_pool(block, node);
    }
    if (has(node, "resize")) {
        block->filter_kind = RESIZE;
        return read_resize(block, node);
    }
    return NULL;
}

static const char *read_squeeze_excite(Block *block, Reader *reader) {
    if (!has(reader->node, "squeeze") && !has(reader->node, "excite")) {
        return NULL;
    }
    CHECK(read_layer(reader, "squeeze", block->middle, pack_pointwise, &block->squeeze));
    CHECK(read_layer(reader, "excite", block->squeeze.outputs, pack_pointwise, &block->excite));
    if (block->kernel.takes_gate || block->excite.outputs != block->middle) {
        return "oxq.Block needs one gate for each channel";
    }
    return NULL;
}

static const char *read_project(Block *block, Reader *reader) {
    block->kernel.outputs = block->middle;
    if (has(reader->node, "project")) {
        CHECK(read_layer(reader, "project", block->middle, pack_pointwise, &block->project));
        block->kernel.outputs = block->project.outputs;
    }
    return NULL;
}

static const char *read_block(Kernel *kernel, Reader *reader) {
    Block *block = (Block *)kernel;
    block->reads_planes = has(reader->node, "channels_first");
    block->gives_mean = has(reader->node, "mean");
    CHECK(read_expand(block, reader));
    CHECK(read_filter(block, reader));
    CHECK(read_squeeze_excite(block, reader));
    CHECK(read_project(block, reader));
    if (block->gives_mean && (operand_count(kernel) > 1 || block->excite.outputs || block->project.outputs)) {
        return "With mean, oxq.Block takes no gate, project or skip";
    }
    return NULL;
}

static void free_block(Kernel *kernel) {
    Block *block = (Block *)kernel;
    free_layer(&block->expand);
    free_layer(&block->filter);
    free_layer(&block->squeeze);
    free_layer(&block->excite);
    free_layer(&block->project);
}

const FloatOp BLOCK_OP = {
    .name = "Block",
    .size = sizeof(Block),
    .may_take_gate = true,
    .read = read_block,
    .shape = shape_of_block,
    .run = run_block,
    .free = free_block,
};
