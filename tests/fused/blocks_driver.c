// Runs blocks on each of this CPU's sets of loops, with no onnxruntime, so that they can be emulated and sanitized.
// It reads nodes until its input ends: a count of attributes and of inputs, then each one's name, type, shape and bytes.
// For each node and each set of loops it writes how many floats follow, or -1 for a refusal.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "block.h"

enum { INT64 = 7, MOST_ENTRIES = 64, LARGEST_RESULT = 1 << 21 };

typedef struct {
    char name[32];
    Tensor tensor;
} Entry;

static Entry entries[MOST_ENTRIES];
static size_t attributes;

static void read_exactly(void *to, size_t bytes) {
    if (fread(to, 1, bytes, stdin) != bytes) exit(2);
}

static void read_entry(Entry *entry) {
    Tensor *tensor = &entry->tensor;
    int64_t head[2];
    read_exactly(entry->name, sizeof entry->name);
    read_exactly(head, sizeof head);
    *tensor = (Tensor){.type = (int)head[0], .rank = (size_t)head[1], .count = 1};
    read_exactly(tensor->shape, 8 * tensor->rank);
    for (size_t axis = 0; axis < tensor->rank; axis++) tensor->count *= (size_t)tensor->shape[axis];
    size_t bytes = tensor->count * (tensor->type == INT64 ? 8 : tensor->type == FLOAT ? 4 : 1);
    read_exactly((void *)(tensor->data = malloc(bytes)), bytes);
}

static size_t attribute(const char *name, int type, size_t size, void *values, size_t room) {
    for (size_t index = 0; index < attributes; index++) {
        const Tensor *tensor = &entries[index].tensor;
        if (strcmp(entries[index].name, name) || tensor->type != type) continue;
        if (tensor->count && tensor->count <= room) memcpy(values, tensor->data, tensor->count * size);
        return tensor->count;
    }
    return 0;
}

static size_t integers(const Node *node, const char *name, int64_t *values, size_t room) { return attribute(name, INT64, 8, values, room); }
static size_t floats(const Node *node, const char *name, float *values, size_t room) { return attribute(name, FLOAT, 4, values, room); }

static bool constant(const Node *node, size_t input, Tensor *tensor) {
    *tensor = entries[attributes + input].tensor;
    return true;
}

static void share(const Threads *threads, void (*work)(void *, size_t), size_t count, void *argument) {
    for (size_t index = 0; index < count; index++) work(argument, index);
}

static void run(const Node *node, const Loops *loops) {
    Block *block;
    Tensor operands[MOST_OPERANDS], y;
    int64_t count = -1;
    float *result = NULL;
    if (!make_block(node, loops, &block)) {
        for (size_t index = 0; index < operand_count(block); index++) constant(node, index, operands + index);
        if (!shape_of_result(block, operands, &y) && y.count <= LARGEST_RESULT) {
            result = malloc(4 * y.count);
            if (!run_block(block, operands, result, &(Threads){share})) count = (int64_t)y.count;
        }
    }
    fwrite(&count, 8, 1, stdout);
    if (count > 0) fwrite(result, 4, (size_t)count, stdout);
    free(result);
    free_block(block);
}

int main(void) {
    for (const Loops *const *loops = available_loops(); *loops; loops++) printf("%s ", name_of_loops(*loops));
    printf("\n");
    for (size_t counts[2]; fread(counts, 8, 2, stdin) == 2;) {
        attributes = counts[0];
        for (size_t index = 0; index < counts[0] + counts[1]; index++) read_entry(entries + index);
        for (const Loops *const *loops = available_loops(); *loops; loops++) run(&(Node){integers, floats, constant, counts[1]}, *loops);
        for (size_t index = 0; index < counts[0] + counts[1]; index++) free((void *)entries[index].tensor.data);
    }
}
