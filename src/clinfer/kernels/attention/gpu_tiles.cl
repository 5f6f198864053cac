// One work-group takes a tile of one head's queries, and as many keys at a time. A work-item has four of the queries:
// their scores with four keys, and then their sums over a share of the features. Both products go through local
// memory in steps, so that it holds little whatever the size of a head. Where registers are few, the features of a
// wide head are shared out among PARTS work-groups, which each compute the scores.
{% include "kernels/attention/keys.cl" %}
#define TILE (4 * SIDE)
#define STEP 8  // vectors of the keys' features; rows are one longer, which spreads them over the banks
#define OWN_VECTORS ((PART_VECTORS + SIDE - 1) / SIDE)
#define EACH(i) UNROLL for (int i = 0; i < 4; i++)
#define SHARE_OUT(place, count) \
    UNROLL_LOADS for (int part = 0, place = item; part < ((count) + GROUP_SIZE - 1) / GROUP_SIZE; part++, place += GROUP_SIZE) \
        if ((count) % GROUP_SIZE == 0 || place < (count))

KERNEL attention(KERNEL_ARGUMENTS) {
    FIND_OPERANDS();
    local float4 staged[TILE * LARGER(2 * (STEP + 1), SIDE + 1)], values[VALUE_ROWS][PART_VECTORS], folds[SIDE][SIDE];
    local float4 *queries = staged, *keys = staged + TILE * (STEP + 1), *powers = staged;
    // The last tiles see the most keys, so they start first.
    const index tile = DIVIDE(WORK_GROUP, PARTS), first_vector = (WORK_GROUP - tile * PARTS) * PART_VECTORS;
    const index planes = BATCH * HEADS, from_last = DIVIDE(tile, planes), plane = tile - from_last * planes;
    const index batch = DIVIDE(plane, HEADS), head = plane - batch * HEADS, kv_head = DIVIDE(head, HEADS_PER_KV);
    const index first_query = (CEIL_DIVIDE(QUERIES, TILE) - 1 - from_last) * TILE;
    const int item = get_local_id(0), down = item / SIDE, across = item % SIDE;

    // The lanes of `largest` and `total` are the work-item's four queries, and so are those of a key's scores.
    float4 sum[4][OWN_VECTORS], largest = -INFINITY, total = 0;
    EACH(i) UNROLL for (int e = 0; e < OWN_VECTORS; e++) sum[i][e] = 0;

    index ends[4];
    EACH(i) ends[i] = END_KEY(LEAST(first_query + 4 * down + i, QUERIES - 1));
    const index end = END_KEY(LEAST(first_query + TILE, QUERIES) - 1);
    ROLLED for (index first = FIRST_KEY(END_KEY(first_query)); first < end; first += TILE) {
        float scores[4][4];
        EACH(j) EACH(i) scores[j][i] = 0;
        ROLLED for (int step = 0; step < KEY_VECTORS; step += STEP) {
            barrier(CLK_LOCAL_MEM_FENCE);
            SHARE_OUT(place, TILE * STEP) {
                const int row = place / STEP, d = step + place % STEP;
                const bool is_inside = KEY_VECTORS % STEP == 0 || d < KEY_VECTORS;
                queries[place + row] = is_inside ? load_query(OPERANDS, batch, head, LEAST(first_query + row, QUERIES - 1), d) : 0;
                keys[place + row] = is_inside ? load_key(OPERANDS, batch, kv_head, LEAST(first + row, end - 1), d) : 0;
            }
            barrier(CLK_LOCAL_MEM_FENCE);
            UNROLL_LOADS for (int d = 0; d < STEP; d++) EACH(j) EACH(i) {
                const float4 q = queries[(4 * down + i) * (STEP + 1) + d], k = keys[(j * SIDE + across) * (STEP + 1) + d];
                scores[j][i] = q.x * k.x + (q.y * k.y + (q.z * k.z + (q.w * k.w + scores[j][i])));
            }
        }

        float4 logits[4], top = largest;
        EACH(j) {
            const index key = first + j * SIDE + across;
            EACH(i) {
                const index query = LEAST(first_query + 4 * down + i, QUERIES - 1);
                const bool is_seen = key >= FIRST_KEY(ends[i]) && key < ends[i];
                scores[j][i] = is_seen ? logit(OPERANDS, batch, head, query, key, scores[j][i] * SCALE) : -INFINITY;
            }
            logits[j] = (float4)(scores[j][0], scores[j][1], scores[j][2], scores[j][3]);
            top = fmax(top, logits[j]);
        }
        folds[down][across] = top;
        barrier(CLK_LOCAL_MEM_FENCE);
        UNROLL for (int other = 0; other < SIDE; other++) top = fmax(top, folds[down][other]);
        const float4 shift = SHIFT(top), rescale = EXP(largest - shift);
        largest = top, total *= rescale;
        EACH(j) total += powers[(j * SIDE + across) * (SIDE + 1) + down] = EXP(logits[j] - shift);
        UNROLL for (int e = 0; e < OWN_VECTORS; e++)
            sum[0][e] *= rescale.x, sum[1][e] *= rescale.y, sum[2][e] *= rescale.z, sum[3][e] *= rescale.w;

        ROLLED for (int step = 0; step < LEAST(TILE, end - first); step += VALUE_ROWS) {
            barrier(CLK_LOCAL_MEM_FENCE);
            SHARE_OUT(place, VALUE_ROWS * PART_VECTORS) {
                const int row = place / PART_VECTORS, e = place % PART_VECTORS;
                const float4 value = load_value(OPERANDS, batch, kv_head, LEAST(first + step + row, end - 1), LEAST(first_vector + e, VALUE_VECTORS - 1));
                values[row][e] = first + step + row < end ? value : 0;
            }
            barrier(CLK_LOCAL_MEM_FENCE);
            UNROLL_LOADS for (int k = 0; k < VALUE_ROWS; k++) {
                const float4 power = powers[(step + k) * (SIDE + 1) + down];
                UNROLL for (int e = 0; e < OWN_VECTORS; e++) {
                    const float4 value = values[k][LEAST(e * SIDE + across, PART_VECTORS - 1)];
                    ADD_WEIGHTED(sum[0][e], power.x, value), ADD_WEIGHTED(sum[1][e], power.y, value);
                    ADD_WEIGHTED(sum[2][e], power.z, value), ADD_WEIGHTED(sum[3][e], power.w, value);
                }
            }
        }
    }

    barrier(CLK_LOCAL_MEM_FENCE);
    folds[down][across] = total;
    barrier(CLK_LOCAL_MEM_FENCE);
    total = 0;
    UNROLL for (int other = 0; other < SIDE; other++) total += folds[down][other];
    total = DENOMINATOR(total, largest);
    float totals[4];
    totals[0] = total.x, totals[1] = total.y, totals[2] = total.z, totals[3] = total.w;
    EACH(i) UNROLL for (int e = 0; e < OWN_VECTORS; e++)
        if (first_query + 4 * down + i < QUERIES && e * SIDE + across < LEAST(PART_VECTORS, VALUE_VECTORS - first_vector))
            store(OPERANDS, batch, head, first_query + 4 * down + i, first_vector + e * SIDE + across, sum[i][e] * (1 / totals[i]));
}
