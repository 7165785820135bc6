// How the window of a Conv or a pool moves over a picture.
#pragma once

#include <stdbool.h>

#include "../tensor.h"

// Returns what a call says is wrong, if anything is.
#define CHECK(call)                 \
    do {                            \
        const char *fault = (call); \
        if (fault) {                \
            return fault;           \
        }                           \
    } while (0)

// The places of the integers in a stage's attribute. Each pair has the value for the height first.
enum { STRIDES = 0, DILATIONS = 2, PADS_BEFORE = 4, PADS_AFTER = 6, PADDING = 8, WINDOW_VALUES };

// Along one axis.
typedef struct {
    size_t taps;
    size_t stride;
    size_t dilation;
    // The pads.
    size_t before;
    size_t after;
    // The pixels that lie before the first window. Only a window with no pads has any.
    size_t cropped;
} Window;

// As a node gives them. With no taps, they stand for a stage that changes no size.
typedef struct {
    Window down;
    Window across;
    PaddingKind padding;
    bool is_of_pool;
} Windows;

// Over a picture of one size, with the pads settled.
typedef struct {
    Window down;
    Window across;
    size_t height;
    size_t width;
    size_t padded_width;
    size_t out_height;
    size_t out_width;
} Sweep;

// Counts the pixels from a window's first tap to its last.
static inline size_t span_of(Window window) { return (window.taps - 1) * window.dilation + 1; }

// Finds the first pixel that a window reads at one of its places, counted from the first pixel of padding.
static inline size_t start_of(Window window, size_t place) { return window.cropped + place * window.stride; }

static inline bool has_pads(Window window) { return window.before || window.after; }

static inline bool is_one_to_one(Window window) { return window.taps == 1 && window.stride == 1 && !has_pads(window); }

// Tells whether a pixel, counted from the first of the padding, is one of the `size` that the picture has.
static inline bool is_inside(Window window, size_t padded_pixel, size_t size) {
    return padded_pixel >= window.before && padded_pixel - window.before < size;
}

// Broadcasts a size with another, as ONNX does. Returns false if they do not fit.
static inline bool broadcast(int64_t *size, int64_t other) {
    if (*size == 1) {
        *size = other;
    }
    return other == 1 || other == *size;
}

const char *read_windows(const int64_t values[WINDOW_VALUES], const int64_t taps[2], Windows *);
// The result has no height, or no width, if a window does not fit.
Sweep sweep_of(const Windows *, size_t height, size_t width);
// Checks that a picture is neither empty nor too large.
const char *check_size(size_t height, size_t width);
