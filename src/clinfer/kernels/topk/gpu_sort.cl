// One digit of a stable radix sort takes three launches: count, scan and move. A work-group takes a block of a row's
// list, and a work-item a run of that block. `table` is [row][digit][block]: first how many entries have that digit,
// and after the scan where the first of them goes.

// Turns the counts in `totals` into the sum of those before each, and returns this work-item's.
HOOK index scan_group(local index *totals, index own) {
    const int item = get_local_id(0);
    index sum = totals[item] = own;
    for (int reach = 1; reach < GROUP_SIZE; reach *= 2) {
        barrier(CLK_LOCAL_MEM_FENCE);
        sum += item >= reach ? totals[item - reach] : 0;
        barrier(CLK_LOCAL_MEM_FENCE);
        totals[item] = sum;
    }
    return sum - own;
}

{% if phase == "scan" %}
KERNEL topk(KERNEL_ARGUMENTS) {
    FIND_OPERANDS();
    local index totals[GROUP_SIZE];
    global index *counts = table + WORK_GROUP * RADIX * BLOCKS;
    const index share = CEIL_DIVIDE(RADIX * BLOCKS, GROUP_SIZE), start = get_local_id(0) * share;
    const index end = LEAST(start + share, RADIX * BLOCKS);
    index sum = 0;
    for (index i = start; i < end; i++) sum += counts[i];
    sum = scan_group(totals, sum);
    for (index i = start; i < end; i++) sum += counts[i], counts[i] = sum - counts[i];
}
{% else %}
{% include "kernels/topk/gpu_lists.cl" %}

// A negative shift reaches past the key, into the place.
#define DIGIT(key, place) ((shift < 0 ? (uint)((place) >> (shift + {{ place_bits }})) : (uint)((key) >> shift)) % RADIX)

KERNEL topk(KERNEL_ARGUMENTS) {
    FIND_OPERANDS();
    const int item = get_local_id(0);
    const index group = WORK_GROUP, row = DIVIDE(group, BLOCKS), block = group - row * BLOCKS;
    const index start = (block * GROUP_SIZE + item) * RUN, end = LEAST(start + RUN, LENGTH);

    // For each digit and run: how many entries, and then how many of the block's come before them.
    local ushort before[RADIX * GROUP_SIZE];
    local index totals[GROUP_SIZE];
    for (int digit = 0; digit < RADIX; digit++) before[digit * GROUP_SIZE + item] = 0;
    for (index i = start; i < end; i++) before[DIGIT(KEY_AT(row, i), PLACE_AT(row, i)) * GROUP_SIZE + item]++;
    barrier(CLK_LOCAL_MEM_FENCE);
    index sum = 0;
    for (int i = item * RADIX; i < (item + 1) * RADIX; i++) sum += before[i];
    sum = scan_group(totals, sum);
    for (int i = item * RADIX; i < (item + 1) * RADIX; i++) sum += before[i], before[i] = sum - before[i];
    barrier(CLK_LOCAL_MEM_FENCE);

{% if phase == "count" %}
    for (int digit = item; digit < RADIX; digit += GROUP_SIZE) {
        const index next = digit + 1 < RADIX ? before[(digit + 1) * GROUP_SIZE] : totals[GROUP_SIZE - 1];
        table[(row * RADIX + digit) * BLOCKS + block] = next - before[digit * GROUP_SIZE];
    }
{% else %}
    local index origin[RADIX];
    for (int digit = item; digit < RADIX; digit += GROUP_SIZE)
        origin[digit] = table[(row * RADIX + digit) * BLOCKS + block] - before[digit * GROUP_SIZE];
    barrier(CLK_LOCAL_MEM_FENCE);
    for (index i = start; i < end; i++) {
        const KEY key = KEY_AT(row, i);
        const index place = PLACE_AT(row, i), digit = DIGIT(key, place);
        const index rank = origin[digit] + before[digit * GROUP_SIZE + item]++;
{% if is_last %}
        if (rank < K) STORE_RESULT(row, rank, place);
{% else %}
        kept_keys[row * LENGTH + rank] = key, kept_places[row * LENGTH + rank] = place;
{% endif %}
    }
{% endif %}
}
{% endif %}
