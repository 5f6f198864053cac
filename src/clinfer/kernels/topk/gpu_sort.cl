// One byte of a stable radix sort takes three launches: count, scan and move. A work-group takes a block of a row's
// list. `table` is [row][digit][block]: first how many entries have that digit, and after the scan how many do in the
// blocks before, with the row's total last.
#define RADIX 256
#define BLOCK (RUN * GROUP_SIZE)
#define COUNTS(row, digit) (table + ((row) * RADIX + (digit)) * (BLOCKS + 1))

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
    global index *counts = COUNTS(0, WORK_GROUP);
    const index share = CEIL_DIVIDE(BLOCKS, GROUP_SIZE), start = get_local_id(0) * share, end = LEAST(start + share, BLOCKS);
    index sum = 0;
    for (index i = start; i < end; i++) sum += counts[i];
    sum = scan_group(totals, sum);
    for (index i = start; i < end; i++) sum += counts[i], counts[i] = sum - counts[i];
    if (get_local_id(0) == GROUP_SIZE - 1) counts[BLOCKS] = sum;
}
{% else %}
{% include "kernels/topk/gpu_lists.cl" %}

// A negative shift reaches past the key, into the place.
#define DIGIT(i) ((shift < 0 ? (uint)(PLACE_AT(row, i) >> (shift + {{ place_bits }})) : (uint)(KEY_AT(row, i) >> shift)) % RADIX)
#define EACH_ENTRY(i) UNROLL for (int turn = 0, i = item; turn < RUN; turn++, i += GROUP_SIZE)

KERNEL topk(KERNEL_ARGUMENTS) {
    FIND_OPERANDS();
    const int item = get_local_id(0);
    const index group = WORK_GROUP, row = DIVIDE(group, BLOCKS), block = group - row * BLOCKS, first = block * BLOCK;
{% if phase == "count" %}
    local uint counts[RADIX];
    for (int digit = item; digit < RADIX; digit += GROUP_SIZE) counts[digit] = 0;
    uint digits[RUN];
    EACH_ENTRY(i) digits[turn] = DIGIT(LEAST(first + i, LENGTH - 1));
    barrier(CLK_LOCAL_MEM_FENCE);
    EACH_ENTRY(i) if (first + i < LENGTH) atomic_inc(counts + digits[turn]);
    barrier(CLK_LOCAL_MEM_FENCE);
    for (int digit = item; digit < RADIX; digit += GROUP_SIZE) COUNTS(row, digit)[block] = counts[digit];
{% else %}
    local uint entries[BLOCK];  // a digit, above its place in the block
    local ushort before[16 * GROUP_SIZE] __attribute__((aligned(32)));  // for each nibble and run: how many entries, then how many come before them
    local index totals[GROUP_SIZE], origin[RADIX];
    EACH_ENTRY(i) {
        const uint digit = DIGIT(LEAST(first + i, LENGTH - 1));
        entries[i] = (first + i < LENGTH ? digit : RADIX - 1) << 16 | i;
    }

    const int share = CEIL_DIVIDE(RADIX, GROUP_SIZE), start = item * share, end = LEAST(start + share, RADIX);
    index sum = 0;
    for (int digit = start; digit < end; digit++) sum += COUNTS(row, digit)[BLOCKS];
    sum = scan_group(totals, sum);
    for (int digit = start; digit < end; digit++) origin[digit] = sum + COUNTS(row, digit)[block], sum += COUNTS(row, digit)[BLOCKS];

    // The block is sorted here first, a nibble at a time, so that neighbours then write side by side.
    ROLLED for (int low = 16; low < 24; low += 4) {
        barrier(CLK_LOCAL_MEM_FENCE);
        uint own[RUN];
        UNROLL for (int nibble = 0; nibble < 16; nibble++) before[nibble * GROUP_SIZE + item] = 0;
        UNROLL for (int i = 0; i < RUN; i++) own[i] = entries[item * RUN + i], before[(own[i] >> low & 15) * GROUP_SIZE + item]++;
        barrier(CLK_LOCAL_MEM_FENCE);
        const uint16 counts = convert_uint16(((local ushort16 *)before)[item]);
        const uint8 eight = counts.lo + counts.hi;
        const uint4 four = eight.lo + eight.hi;
        sum = scan_group(totals, four.x + four.y + four.z + four.w);
        uint16 starts;
{% for lane in "0123456789abcdef" %}
        starts.s{{ lane }} = sum, sum += counts.s{{ lane }};
{% endfor %}
        ((local ushort16 *)before)[item] = convert_ushort16(starts);
        barrier(CLK_LOCAL_MEM_FENCE);
        UNROLL for (int i = 0; i < RUN; i++) entries[before[(own[i] >> low & 15) * GROUP_SIZE + item]++] = own[i];
    }
    barrier(CLK_LOCAL_MEM_FENCE);
    EACH_ENTRY(i) if (i > 0 && entries[i - 1] >> 16 != entries[i] >> 16) origin[entries[i] >> 16] -= i;
    barrier(CLK_LOCAL_MEM_FENCE);

    EACH_ENTRY(i) if (first + i < LENGTH) {
        const index from = first + (entries[i] & 0xffff), rank = origin[entries[i] >> 16] + i;
{% if is_last %}
        if (rank < K) STORE_RESULT(row, rank, PLACE_AT(row, from));
{% else %}
        kept_keys[row * LENGTH + rank] = KEY_AT(row, from), kept_places[row * LENGTH + rank] = PLACE_AT(row, from);
{% endif %}
    }
{% endif %}
}
{% endif %}
