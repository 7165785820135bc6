// The library's one entry point, and the way its ops read onnxruntime's tensors.
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>

#include "offers.h"

#ifdef _WIN32
#define EXPORTED __declspec(dllexport)
#else
#define EXPORTED __attribute__((visibility("default")))
#endif

const Api *_Atomic api;

static Status *read_type_and_shape(const TypeAndShape *info, Tensor *tensor) {
    TRY(api->GetTensorElementType(info, &tensor->type));
    TRY(api->GetDimensionsCount(info, &tensor->rank));
    if (tensor->rank > MOST_RANK) {
        return refusal("The fused ops of oxq take at most " TEXT_OF(MOST_RANK) " axes");
    }
    TRY(api->GetDimensions(info, tensor->shape, tensor->rank));
    tensor->count = elements_from(tensor, 0);
    return NULL;
}

Status *read_tensor(const Value *value, Tensor *tensor) {
    if (!value) {
        return refusal("A fused op of oxq lacks an input");
    }
    TypeAndShape *info;
    TRY(api->GetTensorTypeAndShape(value, &info));
    Status *status = read_type_and_shape(info, tensor);
    api->ReleaseTensorTypeAndShapeInfo(info);
    TRY(status);
    return api->GetTensorMutableData(value, (void **)&tensor->data);
}

Status *read_input(const Context *context, size_t index, Tensor *tensor) {
    const Value *value;
    TRY(api->KernelContext_GetInput(context, index, &value));
    return read_tensor(value, tensor);
}

Status *make_output(Context *context, const Tensor *like, void **data) {
    Value *y;
    TRY(api->KernelContext_GetOutput(context, 0, like->shape, like->rank, &y));
    return api->GetTensorMutableData(y, data);
}

Status *offer_numbered(Domain *domain, const CustomOp *callbacks, const char *name, const void *op) {
    Offer *offers = calloc(MOST_NAMES, sizeof *offers); // They last as long as the domain.
    if (!offers) {
        return refusal("There is no memory for the fused ops of oxq");
    }
    for (int number = 0; number < MOST_NAMES; number++) {
        Offer *offer = offers + number;
        offer->callbacks = *callbacks;
        offer->op = op;
        snprintf(offer->name, sizeof offer->name, number ? "%s_%d" : "%s", name, number);
        TRY(api->CustomOpDomain_Add(domain, &offer->callbacks));
    }
    return NULL;
}

// Finds the domain that holds the ops, and makes it on the first call. Sessions only borrow a domain, so one serves
// them all and is never freed.
static Status *shared_domain(Domain **found) {
    static Domain *_Atomic shared;
    if (!shared) {
        Domain *made;
        TRY(api->CreateCustomOpDomain("oxq", &made));
        TRY(offer_ops(made));
        TRY(offer_float_ops(made));
        Domain *none = NULL;
        if (!atomic_compare_exchange_strong(&shared, &none, made)) {
            api->ReleaseCustomOpDomain(made);
        }
    }
    *found = shared;
    return NULL;
}

// Adds the ops to a session's options. onnxruntime calls this when it loads the library.
EXPORTED Status *RegisterCustomOps(SessionOptions *options, const ApiBase *base) {
    const Api *offered = base->GetApi(API_VERSION);
    if (!offered) {
        return base->GetApi(1)->CreateStatus(INVALID_ARGUMENT, "The fused ops of oxq need a newer onnxruntime");
    }
    api = offered;
    Domain *domain;
    TRY(shared_domain(&domain));
    return api->AddCustomOpDomain(options, domain);
}
