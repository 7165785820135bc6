#include "tasks.h"

enum { MOST_WORKERS = 16 };

typedef struct {
    Crew *crew;
    Task *task;
    size_t count;
    size_t scratch_bytes;
    atomic_size_t next;
} Queue;

// Takes tasks until none is left. A thread that comes late finds none, and so needs no memory.
static void work(void *shared, size_t ignored) {
    Queue *queue = shared;
    Crew *crew = queue->crew;
    size_t index = queue->next++;
    if (index >= queue->count) {
        return;
    }
    Worker worker = {.scratch = borrow_scratch(queue->scratch_bytes), .prepared = SIZE_MAX};
    if (!worker.scratch) {
        crew->lacks_memory = true;
        return;
    }
    crew->lay_out(crew->job, &(Arena){.memory = worker.scratch});
    for (; index < queue->count; index = queue->next++) {
        queue->task(crew->job, &worker, index);
    }
    return_scratch(worker.scratch);
}

void run_tasks(Crew *crew, Task *task, size_t count) {
    if (crew->lacks_memory) {
        return;
    }
    Arena counted = {0};
    crew->lay_out(crew->job, &counted);
    Queue queue = {.crew = crew, .task = task, .count = count, .scratch_bytes = counted.used};
    if (count > 1 && crew->is_worth_sharing) {
        crew->threads->share(crew->threads, work, least(count, MOST_WORKERS), &queue);
    } else {
        work(&queue, 0);
    }
}

size_t count_parts(const Loops *loops, size_t chunks, size_t outputs) {
    size_t groups = divided_up(outputs, GROUP * loops->lanes);
    // Two threads share an odd number of tasks unevenly.
    size_t wanted = chunks < 2 * LEAST_TASKS && chunks % 2 ? most(LEAST_TASKS / chunks, 2) : 1;
    return most(least(wanted, groups / 2), 1);
}

Chunks cut_into_chunks(const Loops *loops, size_t pixels, size_t channels, size_t weight_bytes, size_t outputs) {
    // Many pictures are a multiple of 7 wide, and the widest loops take 7 pixels as well as 8.
    size_t run = pixels % (loops->run - 1) ? loops->run : loops->run - 1;
    // Narrow pixels stay in the first cache. Weights that no cache holds are fetched anew for each chunk.
    size_t runs = weight_bytes > CACHE_BYTES ? 16 : 4 * most(8 * MOST_LANES / padded(channels), 1);
    size_t chunks = most(pixels / (runs * run), 1);
    size_t each = rounded_up(divided_up(pixels, chunks), run);
    chunks = divided_up(pixels, each);
    return (Chunks){.pixels = each, .chunks = chunks, .parts = count_parts(loops, chunks, outputs)};
}

Range vectors_of_part(const Loops *loops, size_t channels, size_t parts, size_t part) {
    size_t vectors = divided_up(channels, loops->lanes);
    size_t groups = divided_up(vectors, GROUP);
    return (Range){.start = part * groups / parts * GROUP, .end = least((part + 1) * groups / parts * GROUP, vectors)};
}
