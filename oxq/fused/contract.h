// What the library and oxq's Python must agree on: the library's limits, and the numbers that files hold.
// contract.py reads this file, so each value is a plain decimal number, on a line of its own.
#pragma once

// The axes of any tensor.
#define MOST_RANK 8
// The names under which each op is offered. A file needs one for each body of that op, as names.py explains.
// Every session that registers the library pays for all of them as it loads.
#define MOST_NAMES 256

// The limits of the kernels on floats. Within them, no size that is computed from them can overflow.

// The inputs of a layer, or its outputs.
#define MOST_CHANNELS 65536
// The height of a kernel or a pool's window, or its width.
#define MOST_TAPS 64
// A stride, a dilation, or a factor of a Resize.
#define MOST_STEP 256
// The padding on one side.
#define MOST_PAD 4096
// A layer's input channels times its taps.
#define LONGEST_ROW 1048576
// The same, in a layer that multiplies in integers. In a longer row, a sum of products could overflow.
#define LONGEST_INTEGER_ROW 65536
// The height of a picture, or its width.
#define LONGEST_SIDE 16777216
// A picture's height times its width.
#define MOST_PIXELS 1073741824

// The limits of the ops on codes.

// The ratio of a product. A larger one would saturate every product but zero, just as this one does.
#define MOST_PRODUCT_RATIO 256
// A weight of a sum, which must fit in a signed lane of 16 bits.
#define MOST_SUM_WEIGHT 32767
// The ratio of a sum.
#define MOST_SUM_RATIO 32

// Files hold the numbers below, so they never change. The last name of each list counts the others.

typedef enum {
    CLAMP = 0,
    LEAKY = 1,
    SIGMOID = 2,
    HARD_SIGMOID = 3,
    SWISH = 4,
    HARD_SWISH = 5,
    GELU = 6,
    ACTIVATION_KINDS,
} ActivationKind;

// Which of a layer's inputs share a grid of 8 bits.
typedef enum {
    UNROUNDED = 0,
    BY_PIXEL = 1,
    BY_STRIP = 2,
    ROUNDING_KINDS,
} RoundingKind;

typedef enum {
    GIVEN_PADS = 0,
    SAME_UPPER = 1,
    SAME_LOWER = 2,
    PADDING_KINDS,
} PaddingKind;

// All but the first are linear, and are named after the way they place their pixels.
typedef enum {
    NEAREST = 0,
    HALF_PIXEL = 1,
    ASYMMETRIC = 2,
    ALIGN_CORNERS = 3,
    RESIZE_KINDS,
} ResizeKind;
