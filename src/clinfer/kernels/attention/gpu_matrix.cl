// One work-group takes a tile of one head's queries, and one warp a block of them, which stay in its registers. Keys and
// values pass through local memory, each on its way while the other is multiplied. A work-item's scores are just those
// that it needs as an operand of the second product, so they never leave their registers.
{% if in_groups %}
//
// Warp groups multiply straight from local memory, the queries too, and have room there to fetch a whole block ahead.
{% endif %}
{% include "kernels/attention/keys.cl" %}
{% include "kernels/chunks.cl" %}

{{ staging | join("\n") }}
#define TILE (GROUP_SIZE / WARP * UNIT_ROWS)
#define KEY_BLOCKS ((KEY_CHUNKS + 1) / 2)
#define VALUE_BLOCKS {{ "(VALUE_PITCH / 2)" if in_groups else "((VALUE_CHUNKS + 1) / 2)" }}
#define EACH(i, count) UNROLL for (int i = 0; i < (count); i++)
#define OF_ROW(x, pair) (x)[(pair) % HELD_ROWS]
#define ADD(a, b) (a + b)
{% for name, lines, size in (("query", "TILE", "KEY"), ("key", "BLOCK", "KEY"), ("value", "BLOCK", "VALUE")) %}

// Lines past the end are zeros.
HOOK void fetch_{{ name }}(OPERAND_LIST, local uint4 *stage, index batch, index head, index first, index end) {
{% if copies %}
    SHARE_OUT(turn, place, {{ lines }} * {{ size }}_PITCH) {
{% else %}
    ROLLED for (uint place = get_local_id(0); place < {{ lines }} * {{ size }}_PITCH; place += GROUP_SIZE) {
{% endif %}
        const uint line = place / {{ size }}_PITCH, chunk = place % {{ size }}_PITCH;
        const index position = LEAST(first + (index)line, end - 1);
        const bool is_inside = first + (index)line < end && chunk < {{ size }}_CHUNKS;
        local uint4 *to = stage + PLACE(line, chunk, {{ size }}_PITCH);
{% if name in copied %}
        copy_{{ name }}(OPERANDS, batch, head, position, chunk, to, is_inside);
{% else %}
        *to = is_inside ? chunk_of_{{ name }}(OPERANDS, batch, head, position, chunk) : (uint4)0;
{% endif %}
    }
    END_BATCH_OF_COPIES();
}
{% endfor %}

#define AWAIT_FETCH() AWAIT_ALL_BATCHES_BUT(0); {{ "PUBLISH_STAGE(); " if in_groups and copied | length < 3 }}barrier(CLK_LOCAL_MEM_FENCE)

KERNEL attention(KERNEL_ARGUMENTS) {
    FIND_OPERANDS();
{% if in_groups %}
#define STAGE (BLOCK * (KEY_PITCH + VALUE_PITCH))
    LARGE_LOCAL(shared, SHARED_CHUNKS);
    local uint4 *keys = shared, *values = keys + BLOCK * KEY_PITCH, *queries = shared + 2 * STAGE;
{% elif holds_queries %}
    local uint4 keys[BLOCK * KEY_PITCH] ALIGNED, values[LARGER(BLOCK * VALUE_PITCH, TILE * KEY_PITCH)] ALIGNED;
    local uint4 *queries = values;
{% else %}
    // With too few registers for the queries too, they are read anew for each block of keys.
    local uint4 keys[BLOCK * KEY_PITCH] ALIGNED, values[BLOCK * VALUE_PITCH] ALIGNED, queries[TILE * KEY_PITCH] ALIGNED;
{% endif %}
    // The last tiles see the most keys, so they start first.
    const index planes = BATCH * HEADS, from_last = DIVIDE(WORK_GROUP, planes), plane = WORK_GROUP - from_last * planes;
    const index batch = DIVIDE(plane, HEADS), head = plane - batch * HEADS, kv_head = DIVIDE(head, HEADS_PER_KV);
    const index first_query = (CEIL_DIVIDE(QUERIES, TILE) - 1 - from_last) * TILE;
    const index start = FIRST_KEY(END_KEY(first_query)), end = END_KEY(LEAST(first_query + TILE, QUERIES) - 1);
    const uint first_line = (uint)get_local_id(0) / WARP * UNIT_ROWS;
#define QUERY(pair) (first_query + (index)(first_line + SUM_ROW(pair)))
#define READ_QUERIES(d) READ_ROWS(queries, first_line, 2 * (d), KEY_PITCH)
    index ends[HELD_ROWS];
    float largest[HELD_ROWS], total[HELD_ROWS];
    EACH(r, HELD_ROWS) ends[r] = END_KEY(LEAST(QUERY(r), QUERIES - 1)), largest[r] = -INFINITY, total[r] = 0;

    fetch_query(OPERANDS, queries, batch, head, first_query, QUERIES);
    fetch_key(OPERANDS, keys, batch, kv_head, start, end);
{% if in_groups %}
    fetch_value(OPERANDS, values, batch, kv_head, start, end);
{% elif holds_queries %}
    AWAIT_FETCH();
    Rows held[KEY_BLOCKS];
    EACH(d, KEY_BLOCKS) held[d] = READ_QUERIES(d);
{% endif %}

    float2 sum[VALUE_BLOCKS][BLOCK_PAIRS];
    EACH(e, VALUE_BLOCKS) EACH_PAIR(n) sum[e][n] = 0;
    ROLLED for (index first = start; first < end; first += BLOCK) {
        AWAIT_FETCH();
        float2 scores[BLOCK / 16][BLOCK_PAIRS];
        EACH(j, BLOCK / 16) EACH_PAIR(n) scores[j][n] = 0;
{% if in_groups %}
        local uint4 *next = keys == shared ? shared + STAGE : shared;
        BEGIN_PRODUCTS();
        EACH(d, KEY_BLOCKS) multiply_by_lines(scores[0], queries + first_line / 64 * 64 * KEY_PITCH + 2 * d, keys + 2 * d);
        END_PRODUCTS();
        if (first + BLOCK < end) {
            fetch_key(OPERANDS, next, batch, kv_head, first + BLOCK, end);
            fetch_value(OPERANDS, next + BLOCK * KEY_PITCH, batch, kv_head, first + BLOCK, end);
        }
        AWAIT_PRODUCTS_BUT(0);
        take_sums(scores[0]);
{% else %}
        fetch_value(OPERANDS, values, batch, kv_head, first, end);
        {{ "UNROLL" if holds_queries else "ROLLED" }} for (int d = 0; d < KEY_BLOCKS; d++) {
            const Rows q = {{ "held[d]" if holds_queries else "READ_QUERIES(d)" }};
            EACH(j, BLOCK / 16) {
                const Columns k = READ_COLUMNS(keys + 16 * j * KEY_PITCH, 0, 2 * d, KEY_PITCH);
                MULTIPLY_fp16(scores[j], q, k)
            }
        }
{% endif %}

#define KEY(j, pair, i) (first + (index)(16 * (j) + SUM_COLUMN(pair) + (i)))
#define IF_SEEN(key, pair, score) ((key) >= FIRST_KEY(OF_ROW(ends, pair)) && (key) < OF_ROW(ends, pair) ? (score) : -INFINITY)
#define RAISE_TOP(j, pair) OF_ROW(top, pair) = fmax(OF_ROW(top, pair), fmax(scores[j][pair].x, scores[j][pair].y))
        float top[HELD_ROWS], rescale[HELD_ROWS];
        EACH(r, HELD_ROWS) top[r] = largest[r];
        EACH(j, BLOCK / 16) EACH_PAIR(n) {
            float logits[2] = {scores[j][n].x, scores[j][n].y};
            EACH(i, 2) {
                const index key = KEY(j, n, i);
                const float if_seen = logit(OPERANDS, batch, head, LEAST(QUERY(n), QUERIES - 1), LEAST(key, KEYS - 1), logits[i] * SCALE);
                logits[i] = {{ "if_seen" if copies else "IF_SEEN(key, n, if_seen)" }};
            }
            scores[j][n] = (float2)(logits[0], logits[1]){{ ", RAISE_TOP(j, n)" if not copies }};
        }
{% if copies %}
        // Only blocks at an edge need the mask. Other makers' registers have no room for this second pass.
        bool is_cut = false;
        EACH(r, HELD_ROWS) is_cut |= first < FIRST_KEY(ends[r]) || first + BLOCK > ends[r];
        if (is_cut) EACH(j, BLOCK / 16) EACH_PAIR(n)
            scores[j][n] = (float2)(IF_SEEN(KEY(j, n, 0), n, scores[j][n].x), IF_SEEN(KEY(j, n, 1), n, scores[j][n].y));
        EACH(j, BLOCK / 16) EACH_PAIR(n) RAISE_TOP(j, n);
{% endif %}
        EACH(r, HELD_ROWS) {
            FOLD_ROW(top[r], fmax);
            rescale[r] = flushed_exp(largest[r] - SHIFT(top[r])), largest[r] = top[r], total[r] *= rescale[r];
        }
        EACH(j, BLOCK / 16) EACH_PAIR(n) {
            const float2 shifted = scores[j][n] - SHIFT(OF_ROW(top, n));
            scores[j][n] = (float2)(flushed_exp(shifted.x), flushed_exp(shifted.y));
            OF_ROW(total, n) += scores[j][n].x + scores[j][n].y;
        }
{% if not copies %}
        if (rescale[0] != 1)  // of its only row. Without the branch, Intel's compiler keeps a second copy of the sums.
{% endif %}
        EACH(e, VALUE_BLOCKS) EACH_PAIR(n) sum[e][n] *= OF_ROW(rescale, n);

{% if in_groups %}
        Rows powers[BLOCK / 16];
        EACH(j, BLOCK / 16) PACK_ROWS(powers[j], scores[j]);
        take_sums(sum[0]);  // so that the rescaling comes first
        BEGIN_PRODUCTS();
        EACH(j, BLOCK / 16) multiply_rows_by_panels(sum[0], powers[j], values + 16 * j * VALUE_PITCH);
        END_PRODUCTS();
        AWAIT_PRODUCTS_BUT(0);
        take_sums(sum[0]);
        keys = next, values = next + BLOCK * KEY_PITCH;
{% else %}
        AWAIT_FETCH();
        if (first + BLOCK < end) fetch_key(OPERANDS, keys, batch, kv_head, first + BLOCK, end);
        EACH(j, BLOCK / 16) {
            Rows powers;
            PACK_ROWS(powers, scores[j]);
            EACH(e, VALUE_BLOCKS) {
                const Columns v = READ_TRANSPOSED(values + 16 * j * VALUE_PITCH, 2 * e, VALUE_PITCH);
                MULTIPLY_fp16(sum[e], powers, v)
            }
        }
{% endif %}
    }

    EACH(r, HELD_ROWS) {
        FOLD_ROW(total[r], ADD);
        total[r] = 1 / DENOMINATOR(total[r], largest[r]);
    }
    EACH(e, VALUE_BLOCKS) EACH_PAIR(n) {
        const index feature = 16 * e + SUM_COLUMN(n);
        if (feature < VALUE_SIZE && QUERY(n) < QUERIES) store(OPERANDS, batch, head, QUERY(n), DIVIDE(feature, 2), sum[e][n] * OF_ROW(total, n));
    }
}
