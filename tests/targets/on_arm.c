// Runs a model with one float input "x" and one float output "y": on_arm MODEL INPUT OUTPUT COUNT SIZE...
// onnxruntime's wheel has no header, so its functions are called by their places in its table, which never change.

#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

enum { MESSAGE = 2, ENVIRONMENT = 3, SESSION = 7, RUN = 9, OPTIONS = 10, TENSOR = 49, DATA = 51, MEMORY = 69 };
enum { VERSION = 23, FATAL = 4, FLOAT = 1, MOST = 1 << 20 };
typedef void *(*Function)();
struct Base {
    const Function *(*api)(uint32_t);
};
const struct Base *OrtGetApiBase(void);

static const Function *api;
static float input[MOST];

static void check(void *status) {
    if (!status) {
        return;
    }
    fputs(api[MESSAGE](status), stderr);
    exit(1);
}

int main(int count, char **arguments) {
    int64_t shape[8];
    size_t rank = count - 5;
    size_t size = fread(input, 1, sizeof input, fopen(arguments[2], "rb"));
    for (size_t axis = 0; axis < rank; axis++) {
        shape[axis] = atol(arguments[5 + axis]);
    }

    api = OrtGetApiBase()->api(VERSION);
    void *environment;
    void *options;
    void *session;
    check(api[ENVIRONMENT](FATAL, "test", &environment));
    check(api[OPTIONS](&options));
    check(api[SESSION](environment, arguments[1], options, &session));

    const char *x_name = "x";
    const char *y_name = "y";
    void *memory;
    void *x;
    void *y = NULL;
    check(api[MEMORY](0, 0, &memory));
    check(api[TENSOR](memory, input, size, shape, rank, FLOAT, &x));
    check(api[RUN](session, NULL, &x_name, &x, (size_t)1, &y_name, (size_t)1, &y));

    void *values;
    check(api[DATA](y, &values));
    FILE *output = fopen(arguments[3], "wb");
    fwrite(values, sizeof(float), atol(arguments[4]), output);
    fclose(output);
    _Exit(0);
}
