// One work-group takes a tile of one head's queries, and a block of keys at a time. A work-item has four of the queries:
// their scores with OWN_KEYS keys, and then their sums over a share of the features. Both products go through local
// memory in steps, so that it holds little whatever the size of a head; but narrow queries stay there. Where registers
// are few, the features of a wide head are shared out among PARTS work-groups, which each compute the scores.
// Where tiles are too few to fill the device, SPLITS work-groups each take some of the keys, and a second launch joins them.
{% include "kernels/attention/keys.cl" %}
{% if is_split %}
{% include "kernels/attention/joining.cl" %}
{% endif %}
#define TILE (4 * DOWN)
#define BLOCK (ACROSS * OWN_KEYS)
#define OWN_VECTORS ((PART_VECTORS + ACROSS - 1) / ACROSS)
#define QUERY(i) (first_query + (i) * DOWN + down)
// Rows of odd lengths are spread over the banks.
#define KEY_PITCH (STEP | 1)
#define QUERY_PITCH ({{ "KEY_VECTORS" if holds_queries else "STEP" }} | 1)
#define POWER_PITCH (DOWN | 1)
#define EACH(i, count) UNROLL for (int i = 0; i < (count); i++)
#define SHARE_OUT(row, column, rows, columns) \
    UNROLL_LOADS for (uint turn = 0, place = get_local_id(0), row, column; turn < CEIL_DIVIDE((rows) * (columns), GROUP_SIZE); turn++, place += GROUP_SIZE) \
        if (row = place / (columns), column = place % (columns), (rows) * (columns) % GROUP_SIZE == 0 || row < (rows))

HOOK void stage_values(OPERAND_LIST, local float4 *to, index batch, index kv_head, index first, index end, index first_vector) {
    SHARE_OUT(row, e, VALUE_ROWS, PART_VECTORS) {
        const float4 value = load_value(OPERANDS, batch, kv_head, LEAST(first + (index)row, end - 1), LEAST(first_vector + (index)e, VALUE_VECTORS - 1));
        to[place] = first + (index)row < end ? value : 0;
    }
}

KERNEL attention(KERNEL_ARGUMENTS) {
    FIND_OPERANDS();
    local float4 values[VALUE_ROWS * PART_VECTORS], folds[DOWN][ACROSS];
{% if holds_queries %}
    local float4 queries[TILE * QUERY_PITCH], keys[BLOCK * LARGER(KEY_PITCH, POWER_PITCH)];
{% else %}
    local float4 keys[LARGER((BLOCK + TILE) * KEY_PITCH, BLOCK * POWER_PITCH)];
    local float4 *queries = keys + BLOCK * KEY_PITCH;
{% endif %}
    local float4 *powers = keys;
    // The last tiles see the most keys, so they start first.
    const index piece = DIVIDE(WORK_GROUP, PARTS), first_vector = (WORK_GROUP - piece * PARTS) * PART_VECTORS;
    const index tile = DIVIDE(piece, SPLITS), split = piece - tile * SPLITS;
    const index planes = BATCH * HEADS, from_last = DIVIDE(tile, planes), plane = tile - from_last * planes;
    const index batch = DIVIDE(plane, HEADS), head = plane - batch * HEADS, kv_head = DIVIDE(head, HEADS_PER_KV);
    const index first_query = (CEIL_DIVIDE(QUERIES, TILE) - 1 - from_last) * TILE;
    const int down = (uint)get_local_id(0) / ACROSS, across = (uint)get_local_id(0) % ACROSS;
{% if holds_queries %}
    SHARE_OUT(row, d, TILE, KEY_VECTORS) queries[row * QUERY_PITCH + d] = load_query(OPERANDS, batch, head, LEAST(first_query + (index)row, QUERIES - 1), d);
{% endif %}

    // The lanes of `largest` and `total` are the work-item's four queries, and so are those of a key's scores.
    float4 sum[4][OWN_VECTORS], largest = -INFINITY, total = 0;
    EACH(i, 4) EACH(e, OWN_VECTORS) sum[i][e] = 0;

    index ends[4];
    EACH(i, 4) ends[i] = END_KEY(LEAST(QUERY(i), QUERIES - 1));
{% if is_split %}
    const index share = CEIL_DIVIDE(KEYS, SPLITS * BLOCK) * BLOCK, start = split * share, end = LEAST(start + share, KEYS);
{% else %}
    const index start = FIRST_KEY(END_KEY(first_query)), end = END_KEY(LEAST(first_query + TILE, QUERIES) - 1);
{% endif %}
    ROLLED for (index first = start; first < end; first += BLOCK) {
        float scores[OWN_KEYS][4];
        EACH(j, OWN_KEYS) EACH(i, 4) scores[j][i] = 0;
        ROLLED for (int step = 0; step < KEY_VECTORS; step += STEP) {
            barrier(CLK_LOCAL_MEM_FENCE);
#define IS_FEATURE(d) (KEY_VECTORS % STEP == 0 || step + (d) < KEY_VECTORS)
{% if not holds_queries %}
            SHARE_OUT(row, d, TILE, STEP)
                queries[row * QUERY_PITCH + d] = IS_FEATURE(d) ? load_query(OPERANDS, batch, head, LEAST(first_query + (index)row, QUERIES - 1), step + d) : 0;
{% endif %}
            SHARE_OUT(row, d, BLOCK, STEP)
                keys[row * KEY_PITCH + d] = IS_FEATURE(d) ? load_key(OPERANDS, batch, kv_head, LEAST(first + (index)row, end - 1), step + d) : 0;
            if (step == 0) stage_values(OPERANDS, values, batch, kv_head, first, end, first_vector);
            barrier(CLK_LOCAL_MEM_FENCE);
            UNROLL_LOADS for (int d = 0; d < STEP; d++) EACH(j, OWN_KEYS) EACH(i, 4) {
                const float4 q = queries[(i * DOWN + down) * QUERY_PITCH + {{ "step + " if holds_queries }}d], k = keys[(j * ACROSS + across) * KEY_PITCH + d];
                scores[j][i] = ADD_PRODUCTS(scores[j][i], q, k);
            }
        }

        float4 logits[OWN_KEYS], top = largest;
        EACH(j, OWN_KEYS) {
            const index key = first + j * ACROSS + across;
            EACH(i, 4) {
                const bool is_seen = key >= FIRST_KEY(ends[i]) && key < ends[i];
                scores[j][i] = is_seen ? logit(OPERANDS, batch, head, LEAST(QUERY(i), QUERIES - 1), key, scores[j][i] * SCALE) : -INFINITY;
            }
            logits[j] = (float4)(scores[j][0], scores[j][1], scores[j][2], scores[j][3]);
            top = fmax(top, logits[j]);
        }
        folds[down][across] = top;
        barrier(CLK_LOCAL_MEM_FENCE);
        EACH(other, ACROSS) top = fmax(top, folds[down][other]);
        const float4 shift = SHIFT(top), rescale = EXP(largest - shift);
        largest = top, total *= rescale;
        EACH(j, OWN_KEYS) total += powers[(j * ACROSS + across) * POWER_PITCH + down] = EXP(logits[j] - shift);
        EACH(e, OWN_VECTORS) sum[0][e] *= rescale.x, sum[1][e] *= rescale.y, sum[2][e] *= rescale.z, sum[3][e] *= rescale.w;

        ROLLED for (int step = 0; step < LEAST(BLOCK, end - first); step += VALUE_ROWS) {
            barrier(CLK_LOCAL_MEM_FENCE);
            UNROLL_LOADS for (int k = 0; k < VALUE_ROWS; k++) {
                const float4 power = powers[(step + k) * POWER_PITCH + down];
                EACH(e, OWN_VECTORS) {
                    const float4 value = values[k * PART_VECTORS + LEAST(e * ACROSS + across, PART_VECTORS - 1)];
                    ADD_WEIGHTED(sum[0][e], power.x, value), ADD_WEIGHTED(sum[1][e], power.y, value);
                    ADD_WEIGHTED(sum[2][e], power.z, value), ADD_WEIGHTED(sum[3][e], power.w, value);
                }
            }
            if (VALUE_ROWS < BLOCK) barrier(CLK_LOCAL_MEM_FENCE);
            if (step + VALUE_ROWS < BLOCK) stage_values(OPERANDS, values, batch, kv_head, first + step + VALUE_ROWS, end, first_vector);
        }
    }

    barrier(CLK_LOCAL_MEM_FENCE);
    folds[down][across] = total;
    barrier(CLK_LOCAL_MEM_FENCE);
    total = 0;
    EACH(other, ACROSS) total += folds[down][other];
#define IS_STORED(i, e) (QUERY(i) < QUERIES && (e) * ACROSS + across < LEAST(PART_VECTORS, VALUE_VECTORS - first_vector))
{% if is_split %}
    const float2 softmaxes[4] = { {% for i in "xyzw" %}(float2)(largest.{{ i }}, total.{{ i }}), {% endfor %}};
    EACH(i, 4) {
        const index query = QUERY(i);
        EACH(e, OWN_VECTORS) if (IS_STORED(i, e)) PARTIAL(head, split)[first_vector + e * ACROSS + across] = sum[i][e];
        if (query < QUERIES && first_vector + across == 0) PARTIAL(head, split)[VALUE_VECTORS] = (float4)(softmaxes[i], 0, 0);
    }
{% else %}
    total = DENOMINATOR(total, largest);
    float totals[4];
    totals[0] = total.x, totals[1] = total.y, totals[2] = total.z, totals[3] = total.w;
    EACH(i, 4) EACH(e, OWN_VECTORS)
        if (IS_STORED(i, e)) store(OPERANDS, batch, head, QUERY(i), first_vector + e * ACROSS + across, sum[i][e] * (1 / totals[i]));
{% endif %}
}
