// Aligned memory, and scratch that is kept between calls.
#pragma once

#include <stddef.h>

// The widest vector, in bytes and in floats.
enum { ALIGNMENT = 64, MOST_LANES = 16 };

// Allocates zeroed memory, or returns NULL.
void *allocate(size_t bytes);
void release(void *);

// All blocks share their scratch, so that it stays in the cache. It is freed when the last of them leaves.
void join_scratch(void);
void leave_scratch(void);

// Finds spare memory, which holds anything, or allocates more. Returns NULL if there is none.
void *borrow_scratch(size_t bytes);
void return_scratch(void *);
