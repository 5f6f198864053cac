// One work-group takes a tile of one head's queries, and one warp 16 of them, which stay in its registers. Keys and
// values pass through local memory in blocks, each on its way while the other is multiplied. A work-item's scores
// are just those that it needs as an operand of the second product, so they never leave their registers.
{% include "kernels/attention/keys.cl" %}
{% include "kernels/chunks.cl" %}

{{ staging | join("\n") }}
#define TILE (GROUP_SIZE / 2)
#define KEY_PAIRS ((KEY_CHUNKS + 1) / 2)
#define VALUE_PAIRS ((VALUE_CHUNKS + 1) / 2)
{% for name, lines, size in (("query", "TILE", "KEY"), ("key", "BLOCK", "KEY"), ("value", "BLOCK", "VALUE")) %}

// Lines past the end are zeros.
HOOK void fetch_{{ name }}(OPERAND_LIST, local uint4 *stage, index batch, index head, index first, index end) {
    SHARE_OUT(turn, place, {{ lines }} * {{ size }}_PITCH) {
        const uint line = place / {{ size }}_PITCH, chunk = place % {{ size }}_PITCH;
        const index position = LEAST(first + (index)line, end - 1);
        const bool is_inside = first + (index)line < end && chunk < {{ size }}_CHUNKS;
        local uint4 *to = stage + PLACE(line, chunk, {{ size }}_PITCH);
{% if name in copied %}
        copy_{{ name }}(OPERANDS, batch, head, position, chunk, to, is_inside);
{% else %}
        *to = is_inside ? pack_chunk(load_{{ name }}(OPERANDS, batch, head, position, chunk)) : (uint4)0;
{% endif %}
    }
    END_BATCH_OF_COPIES();
}
{% endfor %}

#define AWAIT_FETCH() AWAIT_ALL_BATCHES_BUT(0); barrier(CLK_LOCAL_MEM_FENCE)
#define OF_NEIGHBOUR(x, bits) (float2)(swap_in_warp((x).lo, bits), swap_in_warp((x).hi, bits))

KERNEL attention(KERNEL_ARGUMENTS) {
    FIND_OPERANDS();
    local uint4 keys[BLOCK * KEY_PITCH] ALIGNED, values[LARGER(BLOCK * VALUE_PITCH, TILE * KEY_PITCH)] ALIGNED;
    // The last tiles see the most keys, so they start first.
    const index planes = BATCH * HEADS, from_last = DIVIDE(get_group_id(0), planes), plane = get_group_id(0) - from_last * planes;
    const index batch = DIVIDE(plane, HEADS), head = plane - batch * HEADS, kv_head = DIVIDE(head, HEADS_PER_KV);
    const index first_query = (CEIL_DIVIDE(QUERIES, TILE) - 1 - from_last) * TILE;
    const uint warp = get_local_id(0) / 32, own = get_local_id(0) % 32;
    const index upper = first_query + 16 * warp + own / 4;  // its other query is 8 below
    const index start = FIRST_KEY(END_KEY(first_query)), end = END_KEY(LEAST(first_query + TILE, QUERIES) - 1);
    const index ends[2] = {END_KEY(LEAST(upper, QUERIES - 1)), END_KEY(LEAST(upper + 8, QUERIES - 1))};

    fetch_query(OPERANDS, values, batch, head, first_query, QUERIES);
    fetch_key(OPERANDS, keys, batch, kv_head, start, end);
    AWAIT_FETCH();
    uint4 q[KEY_PAIRS];
    UNROLL for (int d = 0; d < KEY_PAIRS; d++) q[d] = load_matrices(values + PLACE(16 * warp + own % 16, 2 * d + own / 16, KEY_PITCH));

    float4 sum[2 * VALUE_PAIRS];
    float2 largest = -INFINITY, total = 0;
    UNROLL for (int e = 0; e < 2 * VALUE_PAIRS; e++) sum[e] = 0;
    ROLLED for (index first = start; first < end; first += BLOCK) {
        AWAIT_FETCH();
        fetch_value(OPERANDS, values, batch, kv_head, first, end);
        float4 scores[BLOCK / 8];
        UNROLL for (int j = 0; j < BLOCK / 8; j++) scores[j] = 0;
        UNROLL for (int d = 0; d < KEY_PAIRS; d++)
            UNROLL for (int j = 0; j < BLOCK / 8; j += 2) {
                const uint4 k = load_matrices(keys + 8 * j * KEY_PITCH + PLACE(own / 16 * 8 + own % 8, 2 * d + own / 8 % 2, KEY_PITCH));
                scores[j] = multiply_fp16(scores[j], q[d], k.lo), scores[j + 1] = multiply_fp16(scores[j + 1], q[d], k.hi);
            }

        float2 top = largest;
        UNROLL for (int j = 0; j < BLOCK / 8; j++) {
            float logits[4] = {scores[j].x, scores[j].y, scores[j].z, scores[j].w};
            UNROLL for (int i = 0; i < 4; i++) {
                const index query = LEAST(upper + i / 2 * 8, QUERIES - 1), key = first + 8 * j + own % 4 * 2 + i % 2;
                const float if_seen = logit(OPERANDS, batch, head, query, LEAST(key, KEYS - 1), logits[i] * SCALE);
                logits[i] = key >= FIRST_KEY(ends[i / 2]) && key < ends[i / 2] ? if_seen : -INFINITY;
            }
            scores[j] = (float4)(logits[0], logits[1], logits[2], logits[3]);
            top = fmax(top, fmax(scores[j].even, scores[j].odd));
        }
        top = fmax(top, OF_NEIGHBOUR(top, 1));
        top = fmax(top, OF_NEIGHBOUR(top, 2));
        const float2 shift = SHIFT(top), rescale = native_exp(largest - shift);
        largest = top, total *= rescale;
        UNROLL for (int j = 0; j < BLOCK / 8; j++) {
            scores[j] = native_exp(scores[j] - shift.xxyy);
            total += scores[j].even + scores[j].odd;
        }
        UNROLL for (int e = 0; e < 2 * VALUE_PAIRS; e++) sum[e] *= rescale.xxyy;

        AWAIT_FETCH();
        if (first + BLOCK < end) fetch_key(OPERANDS, keys, batch, kv_head, first + BLOCK, end);
        UNROLL for (int j = 0; j < BLOCK / 8; j += 2) {
            const float4 left = scores[j], right = scores[j + 1];  // lane by lane, or Oclgrind crashes
            const uint4 powers = pack_chunk((float8)(left.x, left.y, left.z, left.w, right.x, right.y, right.z, right.w));
            UNROLL for (int e = 0; e < 2 * VALUE_PAIRS; e += 2) {
                const uint4 v = load_transposed(values + 8 * j * VALUE_PITCH + PLACE(own % 16, e + own / 16, VALUE_PITCH));
                sum[e] = multiply_fp16(sum[e], powers, v.lo), sum[e + 1] = multiply_fp16(sum[e + 1], powers, v.hi);
            }
        }
    }

    total += OF_NEIGHBOUR(total, 1);
    total += OF_NEIGHBOUR(total, 2);
    const float2 inverse = 1 / DENOMINATOR(total, largest);
    UNROLL for (int e = 0; e < VALUE_CHUNKS; e++) {
        const index pair = 4 * e + own % 4;
        if (2 * pair < VALUE_SIZE && upper < QUERIES) store(OPERANDS, batch, head, upper, pair, sum[e].lo * inverse.lo);
        if (2 * pair < VALUE_SIZE && upper + 8 < QUERIES) store(OPERANDS, batch, head, upper + 8, pair, sum[e].hi * inverse.hi);
    }
}
