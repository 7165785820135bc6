// Runs the kernels on floats on each of this CPU's sets of loops, with no onnxruntime, so that they can be emulated.
// It reads nodes until its input ends: the op's name, counts of attributes and inputs, then each one's name, type,
// shape and bytes. For each node and each set of loops it writes how many floats follow, or -1 for a refusal.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "cpus/cpus.h"

enum { INT64 = 7, MOST_ENTRIES = 64, LARGEST_RESULT = 1 << 21, REFUSED = -1 };

// An attribute, or an input.
typedef struct {
    char name[32];
    Tensor tensor;
} Entry;

static struct {
    char op[32];
    uint64_t attributes;
    uint64_t inputs;
} counts;

static Entry entries[MOST_ENTRIES];

static size_t size_of(int type) {
    if (type == INT64) {
        return 8;
    }
    return type == FLOAT ? 4 : 1;
}

static void read_exactly(void *to, size_t bytes) {
    if (fread(to, 1, bytes, stdin) != bytes) {
        exit(2);
    }
}

static int64_t read_integer(void) {
    int64_t value;
    read_exactly(&value, sizeof value);
    return value;
}

static void read_entry(Entry *entry) {
    Tensor *tensor = &entry->tensor;
    read_exactly(entry->name, sizeof entry->name);
    tensor->type = (int)read_integer();
    tensor->rank = (size_t)read_integer();
    read_exactly(tensor->shape, tensor->rank * sizeof *tensor->shape);
    tensor->count = elements_from(tensor, 0);
    size_t bytes = tensor->count * size_of(tensor->type);
    void *data = malloc(bytes);
    read_exactly(data, bytes);
    tensor->data = data;
}

static size_t attribute(const char *name, int type, void *values, size_t room) {
    for (size_t index = 0; index < counts.attributes; index++) {
        const Tensor *tensor = &entries[index].tensor;
        if (strcmp(entries[index].name, name) || tensor->type != type) {
            continue;
        }
        if (tensor->count && tensor->count <= room) {
            memcpy(values, tensor->data, tensor->count * size_of(type));
        }
        return tensor->count;
    }
    return 0;
}

static size_t integers(const Node *node, const char *name, int64_t *values, size_t room) {
    return attribute(name, INT64, values, room);
}
static size_t floats(const Node *node, const char *name, float *values, size_t room) {
    return attribute(name, FLOAT, values, room);
}

static bool constant(const Node *node, size_t input, Tensor *tensor) {
    *tensor = entries[counts.attributes + input].tensor;
    return true;
}

static void share(const Threads *threads, void (*work)(void *, size_t), size_t count, void *argument) {
    for (size_t index = 0; index < count; index++) {
        work(argument, index);
    }
}

// Runs a kernel on its node's operands, and returns the count of the floats that it allocates as the result.
static int64_t compute(const Kernel *kernel, const Node *node, float **result) {
    Tensor operands[MOST_OPERANDS];
    for (size_t index = 0; index < operand_count(kernel); index++) {
        constant(node, index, operands + index);
    }
    Tensor y;
    if (shape_of_result(kernel, operands, &y) || y.count > LARGEST_RESULT) {
        return REFUSED;
    }
    *result = malloc(y.count * sizeof(float));
    return run_kernel(kernel, operands, *result, &(Threads){.share = share}) ? REFUSED : (int64_t)y.count;
}

static void run(const Loops *loops) {
    Node node = {.integers = integers, .floats = floats, .constant = constant, .inputs = counts.inputs};
    const FloatOp *const *op = FLOAT_OPS;
    while (strcmp(name_of_op(*op), counts.op)) {
        op++;
    }
    Kernel *kernel;
    float *result = NULL;
    int64_t count = make_kernel(*op, &node, loops, &kernel) ? REFUSED : compute(kernel, &node, &result);
    fwrite(&count, sizeof count, 1, stdout);
    if (count > 0) {
        fwrite(result, sizeof(float), (size_t)count, stdout);
    }
    free(result);
    free_kernel(kernel);
}

int main(void) {
    Loops loops[MOST_LOOPS];
    size_t sets = list_loops(loops);
    for (size_t set = 0; set < sets; set++) {
        printf("%s ", loops[set].name);
    }
    printf("\n");
    while (fread(&counts, sizeof counts, 1, stdin)) {
        size_t total = counts.attributes + counts.inputs;
        for (size_t index = 0; index < total; index++) {
            read_entry(entries + index);
        }
        for (size_t set = 0; set < sets; set++) {
            run(loops + set);
        }
        for (size_t index = 0; index < total; index++) {
            free((void *)entries[index].tensor.data);
        }
    }
}
