// One launch runs several kernels, its links, one after another. There is a work-item for each core. They claim ever
// smaller runs of a link's items, and wait until all are done. So they only wait for work that is under way, whether or
// not the runtime runs them at the same time, and a core that wakes late just joins in. Each begins with its own share
// of the items, and so finds in its cache what it prefetched, and the rows that it wrote in the link before.
//
// One that has waited for longer than any item takes is waiting for a core that the system has given to another
// program. It then leaves the rest to that one, and frees its own.
#define SHARES LEAST((int)get_global_size(0), MOST_SHARES)
#define DONE(link) (progress + 1 + (link))
#define CLAIMED(link, share) (DONE(link) + COUNTER_GAP * (1 + (share)))
#define RUN(link, items, call) \
    if (is_staying && (alone == 0 || alone == link + 1)) { \
        for (int first, count; (count = claim(progress, link, items, &first)) > 0; atomic_add(DONE(link), count)) { \
            ROLLED for (index item = first; item < first + count; item++) call; \
            DEVICE_FENCE(); \
        } \
        is_staying = reaches(DONE(link), items, patience); \
    }

static __attribute__((noinline)) int claim(volatile global int *progress, int link, long items, int *first) {
    const int parts = 2 * CEIL_DIVIDE(get_global_size(0), SHARES) - (SHARES == 1);
    for (int tried = 0; tried < SHARES; tried++) {
        const int share = ((int)get_global_id(0) + tried) % SHARES, start = items * share / SHARES;
        const int size = items * (share + 1) / SHARES - start, left = size - *CLAIMED(link, share);
        if (left <= 0) continue;
        const int count = CEIL_DIVIDE(left, parts), taken = atomic_add(CLAIMED(link, share), count);
        *first = start + taken;
        if (taken < size) return min(count, size - taken);
    }
    return 0;
}

static __attribute__((noinline)) bool reaches(volatile global int *done, int items, index patience) {
    for (long turns = 1024L * patience; *done < items; turns--)
        if (turns == 0) return false;
    DEVICE_FENCE();
    return true;
}

KERNEL chain(KERNEL_ARGUMENTS) {
    FIND_OPERANDS();
    bool is_staying = true;
{% for link in links %}
    RUN({{ loop.index0 }}, {{ link.items }}, {{ link.function }}({{ link.arguments | join(", ") }}, item))
{% endfor %}
    if (atomic_inc(progress) == get_global_size(0) - 1)
        for (int i = 0; i < COUNTER_GAP * (1 + SHARES); i++) progress[i] = 0;
}
