// One work-group takes one query and one split of the keys, a key for each work-item at a time. For the values the
// work-items regroup: neighbours take neighbouring features, and each such slice takes a share of the keys.
{% include "kernels/attention/keys.cl" %}
#define ACROSS LEAST(VALUE_VECTORS, GROUP_SIZE)
#define SLICES (GROUP_SIZE / ACROSS)
#define OWN_VECTORS ((VALUE_VECTORS + ACROSS - 1) / ACROSS)
#define FOLDERS LEAST(GROUP_SIZE, 16)
#define LEAVE_SUMS() \
    if (slice < SLICES && across == 0) totals[slice] = total; \
    UNROLL for (int i = 0; i < OWN_VECTORS; i++) \
        if (slice < SLICES && across + i * ACROSS < VALUE_VECTORS) sums[slice][across + i * ACROSS] = sum[i]

// Each split leaves its sums, its largest score and its total, and the last to finish joins them; none ever waits. Only
// atomics are sure to be seen by another work-group within a launch.
#define PARTIAL (4 * VALUE_VECTORS + 2)
#define PUBLISH(partial, place, x) atomic_xchg((global int *)(partial) + (place), as_int(x))
#define COLLECT(partial, place) as_float(atomic_or((global int *)(partial) + (place), 0))

KERNEL attention(KERNEL_ARGUMENTS) {
    FIND_OPERANDS();
    local float4 q[KEY_VECTORS], sums[SLICES][VALUE_VECTORS];
    local float scores[GROUP_SIZE], powers[GROUP_SIZE], totals[SLICES];
    volatile local float tops[FOLDERS];  // or Intel's CPU runtime hoists their loads out of the loop, past its barriers
    const index row = DIVIDE(get_group_id(0), SPLITS), split = get_group_id(0) - row * SPLITS;
    const index plane = DIVIDE(row, QUERIES), query = row - plane * QUERIES;
    const index batch = DIVIDE(plane, HEADS), head = plane - batch * HEADS, kv_head = DIVIDE(head, HEADS_PER_KV);
    const int item = get_local_id(0), slice = item / ACROSS, across = item % ACROSS;

    const index seen = END_KEY(query);
    for (int d = item; d < KEY_VECTORS; d += GROUP_SIZE) q[d] = load_query(OPERANDS, batch, head, query, d);
    float4 sum[OWN_VECTORS];
    UNROLL for (int i = 0; i < OWN_VECTORS; i++) sum[i] = 0;
    float largest = -INFINITY, total = 0;
    barrier(CLK_LOCAL_MEM_FENCE);

    const index start = FIRST_KEY(seen) + split * SPLIT_KEYS, end = LEAST(start + SPLIT_KEYS, seen);
    ROLLED for (index first = start; first < end; first += GROUP_SIZE) {
        float score = -INFINITY;
        if (first + item < end) {
            float4 products = 0;
            UNROLL for (int d = 0; d < KEY_VECTORS; d++) products += q[d] * load_key(OPERANDS, batch, kv_head, first + item, d);
            score = logit(OPERANDS, batch, head, query, first + item, (products.x + products.y + products.z + products.w) * SCALE);
        }
        scores[item] = score;
        barrier(CLK_LOCAL_MEM_FENCE);
        if (item < FOLDERS) {
            UNROLL for (int i = FOLDERS; i < GROUP_SIZE; i += FOLDERS) score = fmax(score, scores[item + i]);
            tops[item] = score;
        }
        barrier(CLK_LOCAL_MEM_FENCE);
        const float before = largest;
        UNROLL for (int i = 0; i < FOLDERS; i++) largest = fmax(largest, tops[i]);
        powers[item] = EXP(scores[item] - SHIFT(largest));
        barrier(CLK_LOCAL_MEM_FENCE);

        const float rescale = EXP(before - SHIFT(largest));
        total *= rescale;
        UNROLL for (int i = 0; i < OWN_VECTORS; i++) sum[i] *= rescale;
        // Eight keys at a time and no branch, so that their loads are in flight together.
        ROLLED for (int next = slice; next < LEAST(GROUP_SIZE, end - first); next += 8 * SLICES)
            UNROLL for (int n = 0; n < 8; n++) {
                const int k = next + n * SLICES;
                const bool is_key = k < LEAST(GROUP_SIZE, end - first);
                const float power = is_key ? powers[LEAST(k, GROUP_SIZE - 1)] : 0;
                total += power;
                UNROLL for (int i = 0; i < OWN_VECTORS; i++) {
                    const float4 value = load_value(OPERANDS, batch, kv_head, LEAST(first + k, end - 1), LEAST(across + i * ACROSS, VALUE_VECTORS - 1));
                    ADD_WEIGHTED(sum[i], power, is_key ? value : 0);
                }
            }
    }

    LEAVE_SUMS();
    barrier(CLK_LOCAL_MEM_FENCE);
    for (int e = item; e < VALUE_VECTORS; e += GROUP_SIZE) {
        float4 whole = 0;
        total = 0;
        for (int i = 0; i < SLICES; i++) whole += sums[i][e], total += totals[i];
        if (SPLITS == 1) store(OPERANDS, batch, head, query, e, whole / DENOMINATOR(total, largest));
{% if is_split %}
        else {
            global float *own = partials + get_group_id(0) * PARTIAL;
            PUBLISH(own, 4 * e, whole.x), PUBLISH(own, 4 * e + 1, whole.y), PUBLISH(own, 4 * e + 2, whole.z), PUBLISH(own, 4 * e + 3, whole.w);
            if (e == 0) PUBLISH(own, PARTIAL - 2, largest), PUBLISH(own, PARTIAL - 1, total);
        }
{% endif %}
    }
{% if is_split %}

    // The other groups stay until the last barrier: PoCL miscompiles branches between a return and a barrier.
    local int is_last;
    if (SPLITS > 1) write_mem_fence(CLK_GLOBAL_MEM_FENCE);
    barrier(CLK_GLOBAL_MEM_FENCE);
    if (item == 0) {
        is_last = SPLITS > 1 && atomic_inc(counters + row) == SPLITS - 1;
        if (is_last) atomic_xchg(counters + row, 0);
    }
    barrier(CLK_LOCAL_MEM_FENCE);
    if (is_last) read_mem_fence(CLK_GLOBAL_MEM_FENCE);

    // The slices share out the splits, as they did the keys.
    largest = -INFINITY, total = 0;
    UNROLL for (int i = 0; i < OWN_VECTORS; i++) sum[i] = 0;
    for (index other = slice; is_last && other < SPLITS && slice < SLICES; other += SLICES) {
        global float *theirs = partials + (row * SPLITS + other) * PARTIAL;
        const float before = largest, top = COLLECT(theirs, PARTIAL - 2);
        largest = fmax(largest, top);
        const float rescale = EXP(before - SHIFT(largest)), weight = EXP(top - SHIFT(largest));
        total = total * rescale + weight * COLLECT(theirs, PARTIAL - 1);
        UNROLL for (int i = 0; i < OWN_VECTORS; i++) {
            const int at = 4 * LEAST(across + i * ACROSS, VALUE_VECTORS - 1);
            const float4 part = (float4)(COLLECT(theirs, at), COLLECT(theirs, at + 1), COLLECT(theirs, at + 2), COLLECT(theirs, at + 3));
            sum[i] = sum[i] * rescale + weight * part;
        }
    }
    LEAVE_SUMS();
    if (slice < SLICES && across == 0) scores[slice] = largest;
    barrier(CLK_LOCAL_MEM_FENCE);
    if (!is_last) return;
    for (int i = 0; i < SLICES; i++) largest = fmax(largest, scores[i]);
    for (int e = item; e < VALUE_VECTORS; e += GROUP_SIZE) {
        float4 whole = 0;
        total = 0;
        for (int i = 0; i < SLICES; i++) {
            const float weight = EXP(scores[i] - SHIFT(largest));
            whole += weight * sums[i][e], total += weight * totals[i];
        }
        store(OPERANDS, batch, head, query, e, whole / DENOMINATOR(total, largest));
    }
{% endif %}
}
