#include "windows.h"

// Reads a window along one axis: 0 for the height, or 1 for the width.
static const char *read_window(const int64_t *values, const int64_t taps[2], int axis, Window *window) {
    *window = (Window){
        .taps = (size_t)taps[axis],
        .stride = (size_t)values[STRIDES + axis],
        .dilation = (size_t)values[DILATIONS + axis],
        .before = (size_t)values[PADS_BEFORE + axis],
        .after = (size_t)values[PADS_AFTER + axis],
    };
    if (!is_within(values[STRIDES + axis], 1, MOST_STEP) || !is_within(values[DILATIONS + axis], 1, MOST_STEP)) {
        return "A kernel of oxq takes strides and dilations from 1 to " TEXT_OF(MOST_STEP);
    }
    if (!is_within(values[PADS_BEFORE + axis], 0, MOST_PAD) || !is_within(values[PADS_AFTER + axis], 0, MOST_PAD)) {
        return "A kernel of oxq takes pads from 0 to " TEXT_OF(MOST_PAD);
    }
    return is_within(taps[axis], 1, MOST_TAPS) ? NULL
                                               : "A kernel of oxq takes windows from 1 to " TEXT_OF(MOST_TAPS) " wide";
}

const char *read_windows(const int64_t values[WINDOW_VALUES], const int64_t taps[2], Windows *windows) {
    if (!is_within(values[PADDING], 0, PADDING_KINDS - 1)) {
        return "The kernels of oxq do not know this kind of padding";
    }
    windows->padding = (PaddingKind)values[PADDING];
    CHECK(read_window(values, taps, 0, &windows->down));
    return read_window(values, taps, 1, &windows->across);
}

// Gives a window SAME padding, on an axis of `size` pixels. Where the stride exceeds the span, the windows may need
// fewer pixels than there are. onnxruntime then crops about half of the rest from the start, and rounds that in one way
// for a MaxPool and in another for a Conv.
static Window with_same_padding(const Windows *windows, Window window, size_t size) {
    size_t reach = (divided_up(size, window.stride) - 1) * window.stride + span_of(window);
    size_t missing = excess(reach, size);
    size_t spare = excess(size, reach);
    bool is_lower = windows->padding == SAME_LOWER;
    window.before = (missing + is_lower) / 2;
    window.after = missing - window.before;
    window.cropped = excess(spare, is_lower + !windows->is_of_pool) / 2;
    return window;
}

// Pads the end of an axis that is less than a stride shorter than the window. onnxruntime's MaxPool allows that.
static Window with_overhang(Window window, size_t size) {
    size_t missing = excess(span_of(window), window.before + size + window.after);
    if (missing < window.stride) {
        window.after += missing;
    }
    return window;
}

// Settles the pads of one of the windows, for an axis of `size` pixels.
static Window settled(const Windows *windows, Window window, size_t size) {
    if (!window.taps) {
        return (Window){.taps = 1, .stride = 1, .dilation = 1};
    }
    if (windows->padding != GIVEN_PADS) {
        return with_same_padding(windows, window, size);
    }
    return windows->is_of_pool ? with_overhang(window, size) : window;
}

// Counts the places of a window along an axis: 0 if it does not fit.
static size_t places_of(Window window, size_t size) {
    size_t padded = window.before + size - window.cropped + window.after;
    return padded < span_of(window) ? 0 : (padded - span_of(window)) / window.stride + 1;
}

Sweep sweep_of(const Windows *windows, size_t height, size_t width) {
    Window down = settled(windows, windows->down, height);
    Window across = settled(windows, windows->across, width);
    return (Sweep){
        .down = down,
        .across = across,
        .height = height,
        .width = width,
        .padded_width = across.before + width + across.after,
        .out_height = places_of(down, height),
        .out_width = places_of(across, width),
    };
}

const char *check_size(size_t height, size_t width) {
    if (!height || !width) {
        return "The picture is empty, or smaller than the window of a kernel of oxq";
    }
    if (height > LONGEST_SIDE || width > LONGEST_SIDE || height * width > MOST_PIXELS) {
        return "A kernel of oxq takes at most " TEXT_OF(MOST_PIXELS) " pixels, and " TEXT_OF(LONGEST_SIDE) " a side";
    }
    return NULL;
}
