// Offers the kernels on floats to onnxruntime: shows each its node, and lends it the session's threads.
#include <stdlib.h>
#include <string.h>

#include "../offers.h"
#include "cpus/cpus.h"

typedef struct {
    Node node; // First, so that a pointer to it is one to the whole.
    const KernelInfo *info;
} OfferedNode;

typedef struct {
    Threads threads; // Likewise.
    const Context *context;
} SessionThreads;

static const KernelInfo *info_of(const Node *node) { return ((const OfferedNode *)node)->info; }

// Tells whether a call succeeded, and frees its error if it did not.
static bool succeeds(Status *status) {
    if (status) {
        api->ReleaseStatus(status);
    }
    return !status;
}

static size_t integers(const Node *node, const char *name, int64_t *values, size_t room) {
    size_t count = 0;
    if (!succeeds(api->KernelInfoGetAttributeArray_int64(info_of(node), name, NULL, &count))) {
        return 0;
    }
    if (!count || count > room) {
        return count;
    }
    return succeeds(api->KernelInfoGetAttributeArray_int64(info_of(node), name, values, &room)) ? count : 0;
}

static size_t floats(const Node *node, const char *name, float *values, size_t room) {
    size_t count = 0;
    if (!succeeds(api->KernelInfoGetAttributeArray_float(info_of(node), name, NULL, &count))) {
        return 0;
    }
    if (!count || count > room) {
        return count;
    }
    return succeeds(api->KernelInfoGetAttributeArray_float(info_of(node), name, values, &room)) ? count : 0;
}

static bool constant(const Node *node, size_t input, Tensor *tensor) {
    int is_constant = 0;
    const Value *value = NULL;
    if (!succeeds(api->KernelInfoGetConstantInput_tensor(info_of(node), input, &is_constant, &value))) {
        return false;
    }
    return is_constant && succeeds(read_tensor(value, tensor));
}

// Finds the fastest loops, or those that OXQ_LOOPS names, which show how fast another CPU's are. Returns false if this
// CPU cannot run them.
static bool choose_loops(Loops *chosen) {
    const char *wanted = getenv("OXQ_LOOPS");
    Loops found[MOST_LOOPS];
    size_t count = list_loops(found);
    for (size_t index = 0; index < count; index++) {
        if (!wanted || !*wanted || !strcmp(wanted, found[index].name)) {
            *chosen = found[index];
            return true;
        }
    }
    return false;
}

static Status *create_kernel(const CustomOp *offer, const Api *given, const KernelInfo *info, void **kernel) {
    Loops loops;
    if (!choose_loops(&loops)) {
        return refusal("OXQ_LOOPS names no loops that this CPU can run");
    }
    OfferedNode offered = {.node = {.integers = integers, .floats = floats, .constant = constant}, .info = info};
    TRY(api->KernelInfo_GetInputCount(info, &offered.node.inputs));
    return refusal(make_kernel(((const Offer *)offer)->op, &offered.node, &loops, (Kernel **)kernel));
}

static void share(const Threads *threads, void (*work)(void *, size_t), size_t count, void *argument) {
    const Context *context = ((const SessionThreads *)threads)->context;
    if (!succeeds(api->KernelContext_ParallelFor(context, work, count, 0, argument))) {
        work(argument, 0); // Any one call of `work` takes all the tasks that are left.
    }
}

static Status *compute(void *kernel, Context *context) {
    Tensor operands[MOST_OPERANDS];
    for (size_t index = 0; index < operand_count(kernel); index++) {
        TRY(read_input(context, index, operands + index));
    }
    Tensor result;
    TRY(refusal(shape_of_result(kernel, operands, &result)));
    void *y;
    TRY(make_output(context, &result, &y));
    SessionThreads session = {.threads.share = share, .context = context};
    return refusal(run_kernel(kernel, operands, y, &session.threads));
}

static int output_type(const CustomOp *offer, size_t index) { return FLOAT; }
static void destroy_kernel(void *kernel) { free_kernel(kernel); }

// The first input is floats. The second stands for any number of others, of any types.
static size_t input_count(const CustomOp *offer) { return 2; }
static int input_type(const CustomOp *offer, size_t index) { return index ? UNDEFINED_TYPE : FLOAT; }
static int input_kind(const CustomOp *offer, size_t index) { return index ? VARIADIC : REQUIRED; }

static const CustomOp CALLBACKS = {
    COMMON_CALLBACKS,
    .GetInputType = input_type,
    .GetInputTypeCount = input_count,
    .GetInputCharacteristic = input_kind,
    .GetOutputType = output_type,
    .CreateKernelV2 = create_kernel,
    .KernelComputeV2 = compute,
    .KernelDestroy = destroy_kernel,
};

Status *offer_float_ops(Domain *domain) {
    for (const FloatOp *const *op = FLOAT_OPS; *op; op++) {
        TRY(offer_numbered(domain, &CALLBACKS, name_of_op(*op), *op));
    }
    return NULL;
}
