// Runs a model that oxq made, on zeros: run_model MODEL [LIBRARY]
// The model has one float input. Paths are wide strings on Windows, so convert the model's there.
#include <onnxruntime_c_api.h>
#include <stdio.h>
#include <stdlib.h>

enum { MOST_AXES = 8, SHOWN = 10 };
static const OrtApi *ort;

static void check(OrtStatus *status) {
    if (!status) {
        return;
    }
    fprintf(stderr, "%s\n", ort->GetErrorMessage(status));
    exit(1);
}

// Makes the model's input, with 1 for each free size.
static OrtValue *zeros_for(const OrtSession *session, OrtAllocator *allocator) {
    OrtTypeInfo *type;
    const OrtTensorTypeAndShapeInfo *info;
    int64_t shape[MOST_AXES];
    size_t rank;
    check(ort->SessionGetInputTypeInfo(session, 0, &type));
    check(ort->CastTypeInfoToTensorInfo(type, &info));
    check(ort->GetDimensionsCount(info, &rank));
    if (rank > MOST_AXES) {
        check(ort->CreateStatus(ORT_INVALID_ARGUMENT, "The input has too many axes"));
    }
    check(ort->GetDimensions(info, shape, rank));
    ort->ReleaseTypeInfo(type);
    size_t count = 1;
    for (size_t axis = 0; axis < rank; axis++) {
        if (shape[axis] < 0) {
            shape[axis] = 1;
        }
        count *= (size_t)shape[axis];
    }

    OrtValue *input;
    float *values;
    check(ort->CreateTensorAsOrtValue(allocator, shape, rank, ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT, &input));
    check(ort->GetTensorMutableData(input, (void **)&values));
    for (size_t index = 0; index < count; index++) {
        values[index] = 0;
    }
    return input;
}

static void show(OrtValue *output) {
    OrtTensorTypeAndShapeInfo *info;
    size_t count;
    float *scores;
    check(ort->GetTensorTypeAndShape(output, &info));
    check(ort->GetTensorShapeElementCount(info, &count));
    ort->ReleaseTensorTypeAndShapeInfo(info);
    check(ort->GetTensorMutableData(output, (void **)&scores));
    for (size_t index = 0; index < count && index < SHOWN; index++) {
        printf("%.4f ", scores[index]);
    }
    puts("");
}

int main(int count, char **arguments) {
    if (count < 2) {
        fputs("Usage: run_model MODEL [LIBRARY]\n", stderr);
        return 2;
    }
    ort = OrtGetApiBase()->GetApi(ORT_API_VERSION);
    OrtEnv *environment;
    OrtSessionOptions *options;
    OrtSession *session;
    check(ort->CreateEnv(ORT_LOGGING_LEVEL_WARNING, "example", &environment));
    check(ort->CreateSessionOptions(&options));
    // The only line that is particular to oxq. The library is the file that `oxq fused-ops` writes.
    if (count > 2) {
        check(ort->RegisterCustomOpsLibrary_V2(options, arguments[2]));
    }
    check(ort->CreateSession(environment, arguments[1], options, &session));

    OrtAllocator *allocator;
    char *input_name;
    char *output_name;
    check(ort->GetAllocatorWithDefaultOptions(&allocator));
    check(ort->SessionGetInputName(session, 0, allocator, &input_name));
    check(ort->SessionGetOutputName(session, 0, allocator, &output_name));
    OrtValue *input = zeros_for(session, allocator);
    OrtValue *output = NULL;
    check(ort->Run(session, NULL, (const char *const *)&input_name, (const OrtValue *const *)&input, 1,
                   (const char *const *)&output_name, 1, &output));
    show(output);

    check(ort->AllocatorFree(allocator, input_name));
    check(ort->AllocatorFree(allocator, output_name));
    ort->ReleaseValue(input);
    ort->ReleaseValue(output);
    ort->ReleaseSession(session);
    ort->ReleaseSessionOptions(options);
    ort->ReleaseEnv(environment);
    return 0;
}
