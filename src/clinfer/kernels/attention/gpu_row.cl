// One work-group takes one query of up to four heads that share their keys, and one split of those keys, which it reads
// once for them all. The heads are the lanes of its scores. A team of neighbouring work-items shares out the features
// of a few keys, so that their loads coalesce; then each work-item has the softmax of one key. For the values,
// neighbours take neighbouring features, and each such slice takes a share of the keys.
{% include "kernels/attention/keys.cl" %}
{% if is_split %}
{% include "kernels/attention/joining.cl" %}
{% endif %}
{% set lanes_of_heads = "xyzw"[:tile_heads] %}
#define HEAD_TILES CEIL_DIVIDE(HEADS_PER_KV, TILE_HEADS)
#define HEAD(h) (kv_head * HEADS_PER_KV + LEAST(first_head + (h), HEADS_PER_KV - 1))
#define TEAM LEAST(GROUP_SIZE, 4)
#define TEAMS (GROUP_SIZE / TEAM)
#define PITCH (GROUP_SIZE + 2)  // which spreads a team's stores over the banks
#define FOLDERS LEAST(GROUP_SIZE, 16)
#define ACROSS LEAST(VALUE_VECTORS, GROUP_SIZE)
#define SLICES (GROUP_SIZE / ACROSS)
#define OWN_VECTORS ((VALUE_VECTORS + ACROSS - 1) / ACROSS)
#define EACH_SUM UNROLL for (int h = 0; h < TILE_HEADS; h++) UNROLL for (int i = 0; i < OWN_VECTORS; i++)
#define EACH_RESULT for (int place = item; place < LEAST(TILE_HEADS, HEADS_PER_KV - first_head) * VALUE_VECTORS; place += GROUP_SIZE)

HOOK float lane(float4 x, int h) { return h == 0 ? x.x : h == 1 ? x.y : h == 2 ? x.z : x.w; }

// A member's part of one key's scores.
HOOK float4 products_with(OPERAND_LIST, local const float4 *q, index batch, index kv_head, index key, int member) {
    float4 products = 0;
    UNROLL_LOADS for (int turn = 0; turn < (KEY_VECTORS + TEAM - 1) / TEAM; turn++) {
        const int d = LEAST(turn * TEAM + member, KEY_VECTORS - 1);
        const float4 k = load_key(OPERANDS, batch, kv_head, key, d);
        if (KEY_VECTORS % TEAM == 0 || turn * TEAM + member < KEY_VECTORS) {
{% for h in lanes_of_heads %}
            products.{{ h }} = ADD_PRODUCTS(products.{{ h }}, q[{{ loop.index0 }} * KEY_VECTORS + d], k);
{% endfor %}
        }
    }
    return products;
}

KERNEL attention(KERNEL_ARGUMENTS) {
    FIND_OPERANDS();
    local float4 q[TILE_HEADS * KEY_VECTORS], parts[LARGER(TEAM * PITCH, SLICES * TILE_HEADS * VALUE_VECTORS)], powers[GROUP_SIZE];
    volatile local float4 tops[FOLDERS];  // or Intel's CPU runtime hoists their loads out of the loop, past its barriers
    const index row = DIVIDE(WORK_GROUP, SPLITS), split = WORK_GROUP - row * SPLITS;
    const index tile = DIVIDE(row, HEAD_TILES), first_head = (row - tile * HEAD_TILES) * TILE_HEADS;
    const index plane = DIVIDE(tile, QUERIES), query = tile - plane * QUERIES;
    const index batch = DIVIDE(plane, HEADS / HEADS_PER_KV), kv_head = plane - batch * (HEADS / HEADS_PER_KV);
    const int item = get_local_id(0), team = item / TEAM, member = item % TEAM, slice = item / ACROSS, across = item % ACROSS;

    const index seen = END_KEY(query);
    for (int d = item; d < TILE_HEADS * KEY_VECTORS; d += GROUP_SIZE) q[d] = load_query(OPERANDS, batch, HEAD(d / KEY_VECTORS), query, d % KEY_VECTORS);
    float4 sum[TILE_HEADS][OWN_VECTORS], largest = -INFINITY, total = 0;
    EACH_SUM sum[h][i] = 0;
    barrier(CLK_LOCAL_MEM_FENCE);

    const index start = FIRST_KEY(seen) + split * SPLIT_KEYS, end = LEAST(start + SPLIT_KEYS, seen);
    ROLLED for (index first = start; first < end; first += GROUP_SIZE) {
        const int count = LEAST(GROUP_SIZE, end - first);
#define PRODUCTS(k) products_with(OPERANDS, q, batch, kv_head, first + (k), member)
        if (AT_ONCE > 8 && count == GROUP_SIZE) {  // with no branch between them, the keys' loads are in flight together
            float4 all[TEAM];
            UNROLL for (int j = 0; j < TEAM; j++) all[j] = PRODUCTS(j * TEAMS + team);
            UNROLL for (int j = 0; j < TEAM; j++) parts[member * PITCH + j * TEAMS + team] = all[j];
        } else
            ROLLED for (int k = team; k < count; k += TEAMS) parts[member * PITCH + k] = PRODUCTS(k);
        barrier(CLK_LOCAL_MEM_FENCE);

        // Through local memory, since shuffles make this kernel slower on an H100.
        float4 score = -INFINITY, before = largest;
        if (item < count) {
            float4 products = 0;
            UNROLL for (int other = 0; other < TEAM; other++) products += parts[other * PITCH + item];
{% for h in lanes_of_heads %}
            score.{{ h }} = logit(OPERANDS, batch, HEAD({{ loop.index0 }}), query, first + item, products.{{ h }} * SCALE);
{% endfor %}
        }
        powers[item] = score;
        barrier(CLK_LOCAL_MEM_FENCE);
        if (item < FOLDERS) {
            float4 top = score;
            UNROLL_LOADS for (int i = FOLDERS; i < GROUP_SIZE; i += FOLDERS) top = fmax(top, powers[item + i]);
            tops[item] = top;
        }
        barrier(CLK_LOCAL_MEM_FENCE);
        UNROLL_LOADS for (int i = 0; i < FOLDERS; i++) largest = fmax(largest, tops[i]);
        powers[item] = EXP(score - SHIFT(largest));
        barrier(CLK_LOCAL_MEM_FENCE);

        const float4 rescale = EXP(before - SHIFT(largest));
        total *= rescale;
        EACH_SUM sum[h][i] *= lane(rescale, h);
        ROLLED for (int next = slice; next < count; next += AT_ONCE * SLICES)
            UNROLL for (int n = 0; n < AT_ONCE; n++) {
                const int k = next + n * SLICES;
                const float4 power = k < count ? powers[LEAST(k, GROUP_SIZE - 1)] : 0;
                total += power;
                UNROLL for (int i = 0; i < OWN_VECTORS; i++) {
                    const float4 loaded = load_value(OPERANDS, batch, kv_head, LEAST(first + k, end - 1), LEAST(across + i * ACROSS, VALUE_VECTORS - 1));
                    const float4 value = k < count ? loaded : 0;
{% for h in lanes_of_heads %}
                    ADD_WEIGHTED(sum[{{ loop.index0 }}][i], power.{{ h }}, value);
{% endfor %}
                }
            }
    }

    barrier(CLK_LOCAL_MEM_FENCE);
    if (slice < SLICES && across == 0) powers[slice] = total;
    EACH_SUM if (slice < SLICES && across + i * ACROSS < VALUE_VECTORS) parts[(slice * TILE_HEADS + h) * VALUE_VECTORS + across + i * ACROSS] = sum[h][i];
    barrier(CLK_LOCAL_MEM_FENCE);
    EACH_RESULT {
        const int h = place / VALUE_VECTORS, e = place % VALUE_VECTORS;
        const index head = HEAD(h);
        float4 whole = 0;
        total = 0;
        for (int i = 0; i < SLICES; i++) whole += parts[i * TILE_HEADS * VALUE_VECTORS + place], total += powers[i];
        if (SPLITS == 1) store(OPERANDS, batch, head, query, e, whole / DENOMINATOR(lane(total, h), lane(largest, h)));
{% if is_split %}
        else {
            PARTIAL(head, split)[e] = whole;
            if (e == 0) PARTIAL(head, split)[VALUE_VECTORS] = (float4)(lane(largest, h), lane(total, h), 0, 0);
        }
{% endif %}
    }
{% if joins %}

    // The last split to finish joins them all, and none ever waits.
    local int is_last;
    if (SPLITS > 1) DEVICE_FENCE();
    barrier(CLK_GLOBAL_MEM_FENCE);
    if (item == 0) {
        is_last = SPLITS > 1 && atomic_inc(counters + row) == SPLITS - 1;
        if (is_last) atomic_xchg(counters + row, 0);
    }
    barrier(CLK_LOCAL_MEM_FENCE);
    if (!is_last) return;
    DEVICE_FENCE();
    EACH_RESULT join(OPERANDS, batch, HEAD(place / VALUE_VECTORS), query, place % VALUE_VECTORS);
{% endif %}
}
