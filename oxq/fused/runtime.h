// The few parts of onnxruntime's C interface that the library uses. Its wheel has no header, and its ABI freezes
// the place of every function. tests/fused/test_runtime_header.py checks this file against the real one.
#pragma once

#include <stddef.h>
#include <stdint.h>

enum { API_VERSION = 17 };

// An error's code, two kinds of input, a kind of memory, and a type of element.
enum { INVALID_ARGUMENT = 2 };
enum { REQUIRED = 0, VARIADIC = 2 };
enum { DEFAULT_MEMORY = 0 };
enum { UNDEFINED_TYPE = 0 };

typedef struct Status Status; // NULL means success.
typedef struct Context Context;
typedef struct Domain Domain;
typedef struct KernelInfo KernelInfo;
typedef struct SessionOptions SessionOptions;
typedef struct TypeAndShape TypeAndShape;
typedef struct Value Value;
typedef struct CustomOp CustomOp;

// Declares the slots that lie between two that are used.
#define BETWEEN(before, after) void *unused_##after[after - before - 1]

typedef struct {
    Status *(*CreateStatus)(int code, const char *message);
    BETWEEN(0, 26);
    Status *(*CreateCustomOpDomain)(const char *name, Domain **);
    Status *(*CustomOpDomain_Add)(Domain *, const CustomOp *);
    Status *(*AddCustomOpDomain)(SessionOptions *, Domain *);
    BETWEEN(28, 51);
    Status *(*GetTensorMutableData)(const Value *, void **);
    BETWEEN(51, 60);
    Status *(*GetTensorElementType)(const TypeAndShape *, int *);
    Status *(*GetDimensionsCount)(const TypeAndShape *, size_t *);
    Status *(*GetDimensions)(const TypeAndShape *, int64_t *, size_t);
    BETWEEN(62, 65);
    Status *(*GetTensorTypeAndShape)(const Value *, TypeAndShape **);
    BETWEEN(65, 90);
    Status *(*KernelContext_GetInput)(const Context *, size_t, const Value **);
    Status *(*KernelContext_GetOutput)(Context *, size_t, const int64_t *, size_t, Value **);
    BETWEEN(91, 93);
    void (*ReleaseStatus)(Status *);
    BETWEEN(93, 99);
    void (*ReleaseTensorTypeAndShapeInfo)(TypeAndShape *);
    BETWEEN(99, 101);
    void (*ReleaseCustomOpDomain)(Domain *);
    BETWEEN(101, 162);
    Status *(*KernelInfoGetAttributeArray_float)(const KernelInfo *, const char *name, float *, size_t *count);
    Status *(*KernelInfoGetAttributeArray_int64)(const KernelInfo *, const char *name, int64_t *, size_t *count);
    BETWEEN(163, 230);
    Status *(*KernelInfo_GetInputCount)(const KernelInfo *, size_t *);
    BETWEEN(230, 249);
    Status *(*KernelInfoGetConstantInput_tensor)(const KernelInfo *, size_t, int *is_constant, const Value **);
    BETWEEN(249, 274);
    Status *(*KernelContext_ParallelFor)(const Context *, void (*)(void *, size_t), size_t total, size_t batches,
                                         void *);
} Api;

typedef struct {
    const Api *(*GetApi)(uint32_t version);
} ApiBase;

struct CustomOp {
    uint32_t version;
    void *CreateKernel;
    const char *(*GetName)(const CustomOp *);
    const char *(*GetExecutionProviderType)(const CustomOp *);
    int (*GetInputType)(const CustomOp *, size_t);
    size_t (*GetInputTypeCount)(const CustomOp *);
    int (*GetOutputType)(const CustomOp *, size_t);
    size_t (*GetOutputTypeCount)(const CustomOp *);
    void *KernelCompute;
    void (*KernelDestroy)(void *kernel);
    int (*GetInputCharacteristic)(const CustomOp *, size_t);
    int (*GetOutputCharacteristic)(const CustomOp *, size_t);
    int (*GetInputMemoryType)(const CustomOp *, size_t);
    int (*GetVariadicInputMinArity)(const CustomOp *);
    int (*GetVariadicInputHomogeneity)(const CustomOp *);
    int (*GetVariadicOutputMinArity)(const CustomOp *);
    int (*GetVariadicOutputHomogeneity)(const CustomOp *);
    Status *(*CreateKernelV2)(const CustomOp *, const Api *, const KernelInfo *, void **kernel);
    Status *(*KernelComputeV2)(void *kernel, Context *);
    void *InferOutputShapeFn;
    int (*GetStartVersion)(const CustomOp *);
    int (*GetEndVersion)(const CustomOp *);
};
