// One work-group takes one query and one split of the keys, a key for each work-item at a time.
{% include "kernels/attention/keys.cl" %}
{% include "kernels/attention/slices.cl" %}
#define FOLDERS LEAST(GROUP_SIZE, 16)

KERNEL attention(KERNEL_ARGUMENTS) {
    FIND_OPERANDS();
    local float4 q[KEY_VECTORS], sums[SLICES][VALUE_VECTORS];
    local float scores[GROUP_SIZE], powers[GROUP_SIZE], totals[SLICES];
    volatile local float tops[FOLDERS];  // or Intel's CPU runtime hoists their loads out of the loop, past its barriers
    const index row = DIVIDE(WORK_GROUP, SPLITS), split = WORK_GROUP - row * SPLITS;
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
        // Through local memory, since shuffles make this kernel a sixth slower on an H100.
        const float before = largest;
        scores[item] = score;
        barrier(CLK_LOCAL_MEM_FENCE);
        if (item < FOLDERS) {
            UNROLL for (int i = FOLDERS; i < GROUP_SIZE; i += FOLDERS) score = fmax(score, scores[item + i]);
            tops[item] = score;
        }
        barrier(CLK_LOCAL_MEM_FENCE);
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
            PARTIAL(row, split)[e] = whole;
            if (e == 0) PARTIAL(row, split)[VALUE_VECTORS] = (float4)(largest, total, 0, 0);
        }
{% endif %}
    }
{% if joins %}

    // The last split to finish joins them all, and none ever waits. The others stay until the last barrier, since PoCL
    // miscompiles branches between a return and a barrier.
    local int is_last;
    if (SPLITS > 1) DEVICE_FENCE();
    barrier(CLK_GLOBAL_MEM_FENCE);
    if (item == 0) {
        is_last = SPLITS > 1 && atomic_inc(counters + row) == SPLITS - 1;
        if (is_last) atomic_xchg(counters + row, 0);
    }
    barrier(CLK_LOCAL_MEM_FENCE);
    if (is_last) DEVICE_FENCE();

{% include "kernels/attention/joining.cl" %}
{% endif %}
}
