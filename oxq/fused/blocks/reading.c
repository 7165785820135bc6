// Reads a block from its node. A file can say anything, so every number is checked.
#include <stdio.h>
#include <stdlib.h>

#include "layers.h"
#include "memory.h"

// The places of the integers in a stage's attribute. Each pair has the value for the height first.
enum { STRIDES = 0, DILATIONS = 2, PADS_BEFORE = 4, PADS_AFTER = 6, PADDING = 8, WINDOW_VALUES };
enum { IS_INTEGER = WINDOW_VALUES, LAYER_VALUES };
enum { POOL_TAPS = WINDOW_VALUES, POOL_VALUES = POOL_TAPS + 2 };
enum { RESIZE_FACTORS = 0, RESIZE_KIND = 2, RESIZE_VALUES };

static const char NO_MEMORY[] = "There is no memory for the weights of oxq.Block";

typedef struct {
    const Node *node;
    Block *block;
    size_t next_input;
} Reader;

static bool is_within(int64_t value, int64_t low, int64_t high) { return low <= value && value <= high; }

static bool has(const Node *node, const char *name) { return node->integers(node, name, NULL, 0) > 0; }

// Reads an attribute, or returns false if it does not have exactly `count` integers.
static bool read_integers(const Node *node, const char *name, int64_t *values, size_t count) {
    return node->integers(node, name, values, count) == count;
}

static bool is_gate(float kind) {
    return kind == SIGMOID || kind == HARD_SIGMOID || kind == SWISH || kind == HARD_SWISH;
}

// Sets an activation from its kind and that kind's `count` parameters.
static const char *set_activation(Activation *activation, float kind, const float *values, size_t count,
                                  size_t channels) {
    if (kind == CLAMP && count == 2 && values[0] <= values[1]) {
        activation->low = values[0];
        activation->high = values[1];
        return NULL;
    }
    if (kind == LEAKY && (count == 1 || count == channels)) {
        activation->kind = LEAKY;
        activation->slopes = by_channel(values, count, channels);
        return activation->slopes ? NULL : NO_MEMORY;
    }
    if (is_gate(kind) && count == 2) {
        activation->kind = (ActivationKind)kind;
        activation->alpha = values[0];
        activation->beta = values[1];
        return NULL;
    }
    return "An activation of oxq.Block needs a known kind, and that kind's parameters";
}

// Reads a stage's activation, if it has one.
static const char *read_activation(const Node *node, const char *stage, size_t channels, Activation *activation) {
    *activation = NO_ACTIVATION;
    char name[32];
    snprintf(name, sizeof name, "%s_activation", stage);
    size_t count = node->floats(node, name, NULL, 0);
    if (!count) {
        return NULL;
    }
    float *values = calloc(count, sizeof(float));
    if (!values) {
        return NO_MEMORY;
    }
    node->floats(node, name, values, count);
    const char *fault = set_activation(activation, values[0], values + 1, count - 1, channels);
    free(values);
    return fault;
}

// Reads a window along one axis: 0 for the height, or 1 for the width.
static const char *read_window(const int64_t *values, const int64_t taps[2], int axis, Window *window) {
    if (!is_within(values[STRIDES + axis], 1, MOST_STEP) || !is_within(values[DILATIONS + axis], 1, MOST_STEP)) {
        return "oxq.Block takes strides and dilations from 1 to " TEXT_OF(MOST_STEP);
    }
    if (!is_within(values[PADS_BEFORE + axis], 0, MOST_PAD) || !is_within(values[PADS_AFTER + axis], 0, MOST_PAD)) {
        return "oxq.Block takes pads from 0 to " TEXT_OF(MOST_PAD);
    }
    if (!is_within(taps[axis], 1, MOST_TAPS)) {
        return "oxq.Block takes kernels from 1 to " TEXT_OF(MOST_TAPS) " wide";
    }
    *window = (Window){
        .taps = (size_t)taps[axis],
        .stride = (size_t)values[STRIDES + axis],
        .dilation = (size_t)values[DILATIONS + axis],
        .before = (size_t)values[PADS_BEFORE + axis],
        .after = (size_t)values[PADS_AFTER + axis],
    };
    return NULL;
}

static const char *read_windows(const int64_t *values, const int64_t taps[2], Layer *layer) {
    if (!is_within(values[PADDING], 0, PADDING_KINDS - 1)) {
        return "oxq.Block does not know this kind of padding";
    }
    layer->padding = (PaddingKind)values[PADDING];
    CHECK(read_window(values, taps, 0, &layer->down));
    return read_window(values, taps, 1, &layer->across);
}

// Reads the node's next input, or returns false if there is none or it is not a constant.
static bool take_constant(Reader *reader, Tensor *tensor) {
    const Node *node = reader->node;
    return reader->next_input < node->inputs && node->constant(node, reader->next_input++, tensor);
}

// Reads the node's next four inputs.
static const char *take_constants(Reader *reader, Constants *given) {
    if (!take_constant(reader, &given->weights) || !take_constant(reader, &given->scales) ||
        !take_constant(reader, &given->gains) || !take_constant(reader, &given->bias)) {
        return "A layer of oxq.Block needs four constants: weights, scales, gains and a bias";
    }
    const Tensor *weights = &given->weights;
    if ((weights->type != INT8 && weights->type != FLOAT) || (weights->rank != 2 && weights->rank != 4)) {
        return "oxq.Block needs int8 or float weights, with 2 or 4 axes";
    }
    return NULL;
}

static bool is_by_channel(const Tensor *tensor, size_t channels) {
    return tensor->type == FLOAT && (tensor->count == 1 || tensor->count == channels);
}

// Checks that a layer is within the limits, and that its constants fit it.
static const char *check_layer(const Layer *layer, const Constants *given, bool is_depthwise) {
    if (!layer->outputs || layer->outputs > MOST_CHANNELS || row_length_of(layer) > LONGEST_ROW) {
        return "A layer of oxq.Block is too large, or empty";
    }
    size_t read = (size_t)given->weights.shape[1];
    bool fits = is_depthwise ? read == 1 && layer->outputs == layer->inputs : read == layer->inputs;
    if (!fits) {
        return "The weights of a layer of oxq.Block do not fit the channels that it reads";
    }
    if (!is_by_channel(&given->scales, layer->outputs) || !is_by_channel(&given->bias, layer->outputs) ||
        !is_by_channel(&given->gains, layer->inputs)) {
        return "oxq.Block needs floats for scales, gains and biases: one, or one for each channel";
    }
    if (!layer->is_integer) {
        return NULL;
    }
    if (is_depthwise || given->weights.type != INT8) {
        return "oxq.Block multiplies in integers only in dense layers with int8 weights";
    }
    if (row_length_of(layer) > LONGEST_INTEGER_ROW) {
        return "In integers, oxq.Block takes at most " TEXT_OF(LONGEST_INTEGER_ROW) " weights for each output";
    }
    return NULL;
}

// Reads a layer that takes `inputs` channels, from its stage's attributes and the node's next four inputs.
static const char *read_layer(Reader *reader, const char *stage, size_t inputs, Layer *layer) {
    int64_t values[LAYER_VALUES];
    if (!read_integers(reader->node, stage, values, LAYER_VALUES)) {
        return "A layer of oxq.Block needs 10 integers";
    }
    Constants given;
    CHECK(take_constants(reader, &given));
    const int64_t one_tap[2] = {1, 1};
    CHECK(read_windows(values, given.weights.rank == 4 ? given.weights.shape + 2 : one_tap, layer));
    layer->inputs = inputs;
    layer->outputs = (size_t)given.weights.shape[0];
    layer->is_integer = values[IS_INTEGER];
    bool is_depthwise = layer == &reader->block->filter;
    CHECK(check_layer(layer, &given, is_depthwise));

    const Loops *loops = reader->block->loops;
    bool is_packed = is_depthwise ? pack_depthwise(layer, loops, &given) : pack_dense(layer, loops, &given);
    layer->bias = by_channel(given.bias.data, given.bias.count, layer->outputs);
    if (!is_packed || !layer->bias) {
        return NO_MEMORY;
    }
    return read_activation(reader->node, stage, layer->outputs, &layer->activation);
}

static const char *read_pointwise(Reader *reader, const char *stage, size_t inputs, Layer *layer) {
    CHECK(read_layer(reader, stage, inputs, layer));
    return is_pointwise(layer) ? NULL
                               : "In oxq.Block, squeeze, excite and project must be 1x1, with no stride or padding";
}

static const char *read_expand(Reader *reader) {
    Block *block = reader->block;
    block->middle = block->inputs;
    if (has(reader->node, "expand")) {
        CHECK(read_layer(reader, "expand", block->inputs, &block->expand));
        block->middle = block->expand.outputs;
    }
    if (block->reads_planes && (!block->expand.outputs || is_pointwise(&block->expand))) {
        return "With channels_first, oxq.Block must start with a Conv that is not pointwise";
    }
    return NULL;
}

static const char *read_max_pool(const Node *node, Block *block) {
    int64_t values[POOL_VALUES];
    if (!read_integers(node, "max_pool", values, POOL_VALUES)) {
        return "max_pool of oxq.Block needs 11 integers";
    }
    return read_windows(values, values + POOL_TAPS, &block->filter);
}

// Reads a Resize as a window of two taps, whose strides are its factors.
static const char *read_resize(const Node *node, Block *block) {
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
    return read_windows(window, two_taps, &block->filter);
}

static const char *read_filter(Reader *reader) {
    const Node *node = reader->node;
    Block *block = reader->block;
    if (has(node, "depthwise") + has(node, "max_pool") + has(node, "resize") > 1) {
        return "oxq.Block takes only one of depthwise, max_pool and resize";
    }
    if (has(node, "depthwise")) {
        block->filter_kind = DEPTHWISE;
        return read_layer(reader, "depthwise", block->middle, &block->filter);
    }
    if (has(node, "max_pool")) {
        block->filter_kind = MAX_POOL;
        return read_max_pool(node, block);
    }
    if (has(node, "resize")) {
        block->filter_kind = RESIZE;
        return read_resize(node, block);
    }
    return NULL;
}

static const char *read_squeeze_excite(Reader *reader) {
    Block *block = reader->block;
    if (!has(reader->node, "squeeze") && !has(reader->node, "excite")) {
        return NULL;
    }
    CHECK(read_pointwise(reader, "squeeze", block->middle, &block->squeeze));
    CHECK(read_pointwise(reader, "excite", block->squeeze.outputs, &block->excite));
    if (block->takes_gate || block->excite.outputs != block->middle) {
        return "oxq.Block needs one gate for each channel";
    }
    return NULL;
}

static const char *read_project(Reader *reader) {
    Block *block = reader->block;
    block->outputs = block->middle;
    if (has(reader->node, "project")) {
        CHECK(read_pointwise(reader, "project", block->middle, &block->project));
        block->outputs = block->project.outputs;
    }
    return NULL;
}

static const char *read_stages(const Node *node, Block *block) {
    int64_t channels;
    if (!read_integers(node, "channels", &channels, 1) || !is_within(channels, 1, MOST_CHANNELS)) {
        return "oxq.Block needs the channels of its input, from 1 to " TEXT_OF(MOST_CHANNELS);
    }
    block->inputs = (size_t)channels;
    block->reads_planes = has(node, "channels_first");
    block->takes_gate = has(node, "gate");
    block->takes_skip = has(node, "skip");
    block->gives_mean = has(node, "mean");

    Reader reader = {.node = node, .block = block, .next_input = operand_count(block)};
    CHECK(read_expand(&reader));
    CHECK(read_filter(&reader));
    CHECK(read_squeeze_excite(&reader));
    CHECK(read_project(&reader));
    if (block->gives_mean && (operand_count(block) > 1 || block->excite.outputs || block->project.outputs)) {
        return "With mean, oxq.Block takes no gate, project or skip";
    }
    if (reader.next_input != node->inputs) {
        return "oxq.Block has other inputs than its stages take";
    }
    return read_activation(node, "skip", block->outputs, &block->after_skip);
}

const char *make_block(const Node *node, const Loops *loops, Block **made) {
    *made = NULL;
    Block *block = calloc(1, sizeof(Block));
    if (!block) {
        return NO_MEMORY;
    }
    join_scratch();
    block->loops = loops;
    const char *fault = read_stages(node, block);
    if (fault) {
        free_block(block);
        return fault;
    }
    *made = block;
    return NULL;
}

size_t operand_count(const Block *block) { return 1 + block->takes_gate + block->takes_skip; }

static void free_layer(Layer *layer) {
    release(layer->weights);
    release(layer->bias);
    release(layer->activation.slopes);
    release(layer->scales);
    release(layer->sums);
    release(layer->gains);
}

void free_block(Block *block) {
    if (!block) {
        return;
    }
    free_layer(&block->expand);
    free_layer(&block->filter);
    free_layer(&block->squeeze);
    free_layer(&block->excite);
    free_layer(&block->project);
    release(block->after_skip.slopes);
    free(block);
    leave_scratch();
}
