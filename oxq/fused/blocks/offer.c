// Offers the block to onnxruntime: shows it its node, and lends it the session's threads.
#include <stdlib.h>
#include <string.h>

#include "../offers.h"
#include "block.h"

enum { ANY_TYPE = 0, VARIADIC = 2 };

typedef struct {
    Node node;  // First, so that a pointer to it is one to the whole.
    const KernelInfo *info;
} OfferedNode;

typedef struct {
    Threads threads;
    const Context *context;
} SessionThreads;

static const KernelInfo *info_of(const Node *node) { return ((const OfferedNode *)node)->info; }

static bool succeeds(Status *status) {
    if (status) api->ReleaseStatus(status);
    return !status;
}

static size_t integers(const Node *node, const char *name, int64_t *values, size_t room) {
    size_t count = 0;
    if (!succeeds(api->KernelInfoGetAttributeArray_int64(info_of(node), name, NULL, &count))) return 0;
    return !count || count > room || succeeds(api->KernelInfoGetAttributeArray_int64(info_of(node), name, values, &room)) ? count : 0;
}

static size_t floats(const Node *node, const char *name, float *values, size_t room) {
    size_t count = 0;
    if (!succeeds(api->KernelInfoGetAttributeArray_float(info_of(node), name, NULL, &count))) return 0;
    return !count || count > room || succeeds(api->KernelInfoGetAttributeArray_float(info_of(node), name, values, &room)) ? count : 0;
}

static bool constant(const Node *node, size_t input, Tensor *tensor) {
    int is_constant = 0;
    const Value *value = NULL;
    return succeeds(api->KernelInfoGetConstantInput_tensor(info_of(node), input, &is_constant, &value)) && is_constant &&
           succeeds(read_tensor(value, tensor));
}

// The environment can name slower loops, to see what another CPU would compute.
static const Loops *chosen_loops(void) {
    const char *wanted = getenv("OXQ_LOOPS");
    const Loops *const *loops = available_loops();
    while (*loops && wanted && *wanted && strcmp(wanted, name_of_loops(*loops))) loops++;
    return *loops;
}

static Status *create_kernel(const CustomOp *offer, const Api *given, const KernelInfo *info, void **kernel) {
    OfferedNode offered = {{integers, floats, constant}, info};
    const Loops *loops = chosen_loops();
    if (!loops) return refusal("OXQ_LOOPS names no loops that this CPU can run");
    TRY(api->KernelInfo_GetInputCount(info, &offered.node.inputs));
    return refusal(make_block(&offered.node, loops, (Block **)kernel));
}

static void share(const Threads *threads, void (*work)(void *, size_t), size_t count, void *argument) {
    // Any one call of `work` takes all the tasks that are left.
    if (!succeeds(api->KernelContext_ParallelFor(((const SessionThreads *)threads)->context, work, count, 0, argument))) work(argument, 0);
}

static Status *compute(void *block, Context *context) {
    Tensor operands[MOST_OPERANDS], result;
    for (size_t index = 0; index < operand_count(block); index++) TRY(read_input(context, index, operands + index));
    TRY(refusal(shape_of_result(block, operands, &result)));
    void *y;
    TRY(make_output(context, &result, &y));
    SessionThreads session = {{share}, context};
    return refusal(run_block(block, operands, y, &session.threads));
}

static const char *name(const CustomOp *offer) { return "Block"; }
static int input_type(const CustomOp *offer, size_t index) { return index ? ANY_TYPE : FLOAT; }
static size_t input_count(const CustomOp *offer) { return 2; }
static int input_kind(const CustomOp *offer, size_t index) { return index ? VARIADIC : 0; }
static int output_type(const CustomOp *offer, size_t index) { return FLOAT; }
static int zero(const CustomOp *offer) { return 0; }
static void destroy_kernel(void *block) { free_block(block); }

Status *offer_block(Domain *domain) {
    static const CustomOp offer = {API_VERSION, NULL, name, provider, input_type, input_count, output_type, output_count, NULL,
                                   destroy_kernel, input_kind, as_usual, as_usual, zero, zero, one, one, create_kernel, compute, NULL, one, one};
    return api->CustomOpDomain_Add(domain, &offer);
}
