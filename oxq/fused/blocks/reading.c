// Reads a block from its node. A file can say anything, so every number is checked.
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "layers.h"
#include "memory.h"

#define CHECK(call)                   \
    do {                              \
        const char *fault = (call);   \
        if (fault) return fault;      \
    } while (0)

// Two strides, two dilations, four pads, and the kind of padding.
enum { WINDOW_VALUES = 9 };

static const char NO_MEMORY[] = "There is no memory for the weights of oxq.Block";

typedef struct {
    const Node *node;
    Block *block;
    size_t next_input;
} Reader;

static bool is_within(int64_t value, int64_t low, int64_t high) { return low <= value && value <= high; }

static bool has(const Node *node, const char *name) { return node->integers(node, name, NULL, 0) > 0; }

static const char *read_activation(const Node *node, const char *stage, size_t channels, Activation *activation) {
    char name[32];
    snprintf(name, sizeof name, "%s_activation", stage);
    *activation = (Activation){CLAMP, -INFINITY, INFINITY};
    size_t count = node->floats(node, name, NULL, 0);
    if (!count) return NULL;
    float *values = calloc(count, sizeof(float));
    if (!values) return NO_MEMORY;
    node->floats(node, name, values, count);
    const char *fault = NULL;
    if (values[0] == LEAKY && (count == 2 || count == 1 + channels)) {
        activation->kind = LEAKY, activation->slopes = by_channel(values + 1, count - 1, channels);
        fault = activation->slopes ? NULL : NO_MEMORY;
    } else if (values[0] == CLAMP && count == 3 && values[1] <= values[2]) {
        activation->low = values[1], activation->high = values[2];
    } else if (values[0] > LEAKY && values[0] < ACTIVATION_KINDS && values[0] == (int)values[0] && count == 3) {
        activation->kind = (ActivationKind)values[0], activation->alpha = values[1], activation->beta = values[2];
    } else {
        fault = "An activation of oxq.Block needs a known kind, and that kind's parameters";
    }
    free(values);
    return fault;
}

static const char *read_windows(const int64_t *values, int64_t height, int64_t width, Layer *layer) {
    for (int index = 0; index < 8; index++)
        if (index < 4 ? !is_within(values[index], 1, MOST_STEP) : !is_within(values[index], 0, MOST_PAD))
            return "oxq.Block takes strides and dilations from 1 to 256, and pads from 0 to 4096";
    if (!is_within(values[8], 0, PADDING_KINDS - 1)) return "oxq.Block does not know this kind of padding";
    if (!is_within(height, 1, MOST_TAPS) || !is_within(width, 1, MOST_TAPS)) return "oxq.Block takes kernels from 1 to 64 wide";
    layer->down = (Window){(size_t)height, (size_t)values[0], (size_t)values[2], (size_t)values[4], (size_t)values[6]};
    layer->across = (Window){(size_t)width, (size_t)values[1], (size_t)values[3], (size_t)values[5], (size_t)values[7]};
    layer->padding = (PaddingKind)values[8];
    return NULL;
}

static bool is_by_channel(const Tensor *tensor, size_t channels) {
    return tensor->type == FLOAT && (tensor->count == 1 || tensor->count == channels);
}

// A layer takes the next four inputs: its weights, their scales by output and gains by input, and its bias.
static const char *read_layer(Reader *reader, const char *stage, size_t inputs, Layer *layer) {
    const Node *node = reader->node;
    const bool is_depthwise = layer == &reader->block->filter;
    int64_t values[WINDOW_VALUES + 1];
    if (node->integers(node, stage, values, WINDOW_VALUES + 1) != WINDOW_VALUES + 1) return "A layer of oxq.Block needs 10 integers";
    Tensor weights, scales, gains, bias;
    for (Tensor **each = (Tensor *[]){&weights, &scales, &gains, &bias, NULL}; *each; each++)
        if (reader->next_input >= node->inputs || !node->constant(node, reader->next_input++, *each))
            return "A layer of oxq.Block needs four constants: weights, scales, gains and a bias";
    if ((weights.type != INT8 && weights.type != FLOAT) || (weights.rank != 2 && weights.rank != 4))
        return "oxq.Block needs int8 or float weights, with 2 or 4 axes";
    bool has_taps = weights.rank == 4;
    CHECK(read_windows(values, has_taps ? weights.shape[2] : 1, has_taps ? weights.shape[3] : 1, layer));
    int64_t outputs = weights.shape[0], read = weights.shape[1];
    if (!is_within(outputs, 1, MOST_CHANNELS) || inputs * taps_of(layer) > LONGEST_ROW) return "A layer of oxq.Block is too large, or empty";
    if (is_depthwise ? read != 1 || outputs != (int64_t)inputs : read != (int64_t)inputs)
        return "The weights of a layer of oxq.Block do not fit the channels that it reads";
    layer->inputs = inputs, layer->outputs = (size_t)outputs, layer->is_integer = values[WINDOW_VALUES];
    if (!is_by_channel(&scales, layer->outputs) || !is_by_channel(&bias, layer->outputs) || !is_by_channel(&gains, inputs))
        return "oxq.Block needs floats for scales, gains and biases: one, or one for each channel";
    if (layer->is_integer && (is_depthwise || weights.type != INT8 || inputs * taps_of(layer) > LONGEST_INTEGER_ROW))
        return "oxq.Block multiplies in integers only in dense layers, with at most 8192 int8 weights for each output";
    layer->bias = by_channel(bias.data, bias.count, layer->outputs);
    if (!layer->bias || !(is_depthwise ? pack_depthwise : pack_dense)(layer, reader->block->loops, &weights, &scales, &gains))
        return NO_MEMORY;
    return read_activation(node, stage, layer->outputs, &layer->activation);
}

static const char *read_pointwise(Reader *reader, const char *stage, size_t inputs, Layer *layer) {
    CHECK(read_layer(reader, stage, inputs, layer));
    return is_pointwise(layer) ? NULL : "In oxq.Block, squeeze, excite and project must be 1x1, with no stride or padding";
}

static const char *read_filter(Reader *reader) {
    const Node *node = reader->node;
    Block *block = reader->block;
    int64_t values[WINDOW_VALUES + 2];
    if (has(node, "depthwise") + has(node, "max_pool") + has(node, "resize") > 1)
        return "oxq.Block takes only one of depthwise, max_pool and resize";
    if (has(node, "depthwise")) {
        block->filter_kind = DEPTHWISE;
        return read_layer(reader, "depthwise", block->middle, &block->filter);
    }
    if (has(node, "max_pool")) {
        block->filter_kind = MAX_POOL;
        if (node->integers(node, "max_pool", values, WINDOW_VALUES + 2) != WINDOW_VALUES + 2) return "max_pool of oxq.Block needs 11 integers";
        return read_windows(values, values[WINDOW_VALUES], values[WINDOW_VALUES + 1], &block->filter);
    }
    if (has(node, "resize")) {
        if (node->integers(node, "resize", values, 3) != 3 || !is_within(values[2], 0, RESIZE_KINDS - 1))
            return "resize of oxq.Block needs two factors and a known kind";
        block->filter_kind = RESIZE, block->resize_kind = (ResizeKind)values[2];
        return read_windows((int64_t[WINDOW_VALUES]){values[0], values[1], 1, 1}, 2, 2, &block->filter);
    }
    return NULL;
}

static const char *read_stages(const Node *node, Block *block) {
    int64_t channels;
    if (node->integers(node, "channels", &channels, 1) != 1 || !is_within(channels, 1, MOST_CHANNELS))
        return "oxq.Block needs the channels of its input, from 1 to 65536";
    block->takes_gate = has(node, "gate"), block->takes_skip = has(node, "skip"), block->gives_mean = has(node, "mean");
    Reader reader = {node, block, operand_count(block)};
    block->inputs = (size_t)channels;
    if (has(node, "expand")) CHECK(read_layer(&reader, "expand", block->inputs, &block->expand));
    block->middle = block->expand.outputs ? block->expand.outputs : block->inputs;
    block->reads_planes = has(node, "channels_first");
    if (block->reads_planes && (!block->expand.outputs || is_pointwise(&block->expand)))
        return "With channels_first, oxq.Block must start with a Conv that is not pointwise";
    CHECK(read_filter(&reader));
    if (has(node, "squeeze") || has(node, "excite")) {
        CHECK(read_pointwise(&reader, "squeeze", block->middle, &block->squeeze));
        CHECK(read_pointwise(&reader, "excite", block->squeeze.outputs, &block->excite));
        if (block->takes_gate || block->excite.outputs != block->middle) return "oxq.Block needs one gate for each channel";
    }
    if (has(node, "project")) CHECK(read_pointwise(&reader, "project", block->middle, &block->project));
    block->outputs = block->project.outputs ? block->project.outputs : block->middle;
    if (block->gives_mean && (operand_count(block) > 1 || block->excite.outputs || block->project.outputs))
        return "With mean, oxq.Block takes no gate, project or skip";
    if (reader.next_input != node->inputs) return "oxq.Block has other inputs than its stages take";
    return read_activation(node, "skip", block->outputs, &block->after_skip);
}

const char *make_block(const Node *node, const Loops *loops, Block **made) {
    Block *block = calloc(1, sizeof(Block));
    if (!block) return NO_MEMORY;
    join_scratch();
    block->loops = loops;
    const char *fault = read_stages(node, block);
    if (fault) free_block(block);
    *made = fault ? NULL : block;
    return fault;
}

size_t operand_count(const Block *block) { return 1 + block->takes_gate + block->takes_skip; }

void free_block(Block *block) {
    if (!block) return;
    for (Layer **each = (Layer *[]){&block->expand, &block->filter, &block->squeeze, &block->excite, &block->project, NULL}; *each; each++) {
        Layer *layer = *each;
        release(layer->weights), release(layer->bias), release(layer->activation.slopes);
        release(layer->scales), release(layer->sums), release(layer->gains);
    }
    release(block->after_skip.slopes);
    free(block);
    leave_scratch();
}
