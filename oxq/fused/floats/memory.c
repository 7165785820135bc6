#include "memory.h"

#include <stdatomic.h>
#include <stdint.h>
#include <stdlib.h>

// It lies just before the memory that it describes.
typedef struct {
    void *start;
    size_t bytes;
} Header;

enum { MOST_SPARE = 64 };

static void *_Atomic spare[MOST_SPARE];
static atomic_size_t users;

static Header *header_of(void *memory) { return (Header *)memory - 1; }

void *allocate(size_t bytes) {
    char *start = calloc(1, bytes + sizeof(Header) + ALIGNMENT);
    if (!start) {
        return NULL;
    }
    char *memory = start + sizeof(Header);
    memory += -(uintptr_t)memory % ALIGNMENT;
    *header_of(memory) = (Header){.start = start, .bytes = bytes};
    return memory;
}

void release(void *memory) {
    if (memory) {
        free(header_of(memory)->start);
    }
}

void join_scratch(void) { users++; }

void leave_scratch(void) {
    if (--users) {
        return;
    }
    for (size_t slot = 0; slot < MOST_SPARE; slot++) {
        release(atomic_exchange(spare + slot, NULL));
    }
}

void *borrow_scratch(size_t bytes) {
    for (size_t slot = 0; slot < MOST_SPARE; slot++) {
        void *memory = spare[slot] ? atomic_exchange(spare + slot, NULL) : NULL;
        if (!memory) {
            continue;
        }
        if (header_of(memory)->bytes >= bytes) {
            return memory;
        }
        release(memory);
        break;
    }
    return allocate(bytes);
}

void return_scratch(void *memory) {
    for (size_t slot = 0; slot < MOST_SPARE; slot++) {
        void *none = NULL;
        if (atomic_compare_exchange_strong(spare + slot, &none, memory)) {
            return;
        }
    }
    release(memory);
}
