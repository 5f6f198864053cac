// One launch runs several kernels, its links, one after another. There is a work-item for each core. They claim ever
// smaller runs of a link's items, and wait until all are done. So they only wait for work that is under way, whether or
// not the runtime runs them at the same time, and a core that wakes late just joins in.
//
// One that has waited for longer than any item takes is waiting for a core that the system has given to another
// program. It then leaves the rest to that one, and frees its own.
#define CLAIMED(link) (progress + COUNTER_GAP * (2 * (link) + 1))
#define DONE(link) (progress + COUNTER_GAP * (2 * (link) + 2))
#define RUN(link, items, call) \
    if (is_staying && (alone == 0 || alone == link + 1)) { \
        for (int first, count; (count = claim(CLAIMED(link), items, &first)) > 0; atomic_add(DONE(link), count)) { \
            ROLLED for (index item = first; item < first + count; item++) call; \
            mem_fence(CLK_GLOBAL_MEM_FENCE); \
        } \
        is_staying = reaches(DONE(link), items, patience); \
    }

static __attribute__((noinline)) int claim(volatile global int *claimed, int items, int *first) {
    const int left = items - *claimed;
    if (left <= 0) return 0;
    const int count = CEIL_DIVIDE(left, 2 * get_global_size(0) - 1);
    *first = atomic_add(claimed, count);
    return min(count, items - *first);
}

static __attribute__((noinline)) bool reaches(volatile global int *done, int items, index patience) {
    for (long turns = 1024L * patience; *done < items; turns--)
        if (turns == 0) return false;
    atomic_add(done, 0);  // orders the next link's loads after the wait
    return true;
}

KERNEL chain(KERNEL_ARGUMENTS) {
    FIND_OPERANDS();
    bool is_staying = true;
{% for link in links %}
    RUN({{ loop.index0 }}, {{ link.items }}, {{ link.function }}({{ link.arguments | join(", ") }}, item))
{% endfor %}
    if (atomic_inc(progress) == get_global_size(0) - 1)
        for (int i = 0; i <= 2 * {{ links | length }}; i++) progress[COUNTER_GAP * i] = 0;
}
