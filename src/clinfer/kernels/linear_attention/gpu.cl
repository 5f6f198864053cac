// One work-group takes COLUMNS of one head's state through all the tokens, which it stages a CHUNK at a time. One
// work-item holds a slice of a column's rows in registers. A token costs one barrier, behind which the slices add up
// their sums; those go to two places in turn, so that the next token's do not overwrite them.
#define QUADS CEIL_DIVIDE(KEY_SIZE, 4 * SLICES)
#define ROWS (4 * QUADS * SLICES)
#define EACH_ROW(row) \
    UNROLL for (int i = 0, row = 4 * QUADS * slice; i < 4 * QUADS; i++, row++) if (ROWS == KEY_SIZE || row < KEY_SIZE)
#define QUAD(x, i) ((float4)(x[4 * (i)], x[4 * (i) + 1], x[4 * (i) + 2], x[4 * (i) + 3]))

KERNEL linear_attention(KERNEL_ARGUMENTS) {
    FIND_OPERANDS();
    local float4 queries[CHUNK * ROWS / 4], keys[CHUNK * ROWS / 4], sums[2][GROUP_SIZE];
    local float values[CHUNK][COLUMNS], decays[CHUNK], rates[CHUNK];
    const index plane = DIVIDE(WORK_GROUP, BLOCKS), first_column = (WORK_GROUP - plane * BLOCKS) * COLUMNS;
    const index batch = DIVIDE(plane, HEADS), head = plane - batch * HEADS, key_head = DIVIDE(head, HEADS_PER_KEY);
    const uint item = get_local_id(0), own = item % COLUMNS, slice = item / COLUMNS;
    const bool is_inside = first_column + own < VALUE_SIZE;
    const index column = LEAST(first_column + (index)own, VALUE_SIZE - 1);

    float state[4 * QUADS];
    UNROLL for (int i = 0; i < 4 * QUADS; i++) state[i] = 0;
    EACH_ROW(row) state[i] = load_state(OPERANDS, batch, head, row, column);
    index marks[MARKS];
    UNROLL for (int mark = 0; mark < MARKS; mark++) marks[mark] = load_mark(OPERANDS, batch, mark);

    ROLLED for (index first = 0; first < TOKENS; first += CHUNK) {
        const index count = LEAST(CHUNK, TOKENS - first);
        barrier(CLK_LOCAL_MEM_FENCE);
        _Pragma("unroll 8") for (index place = item; place < count * ROWS; place += GROUP_SIZE) {
            const index token = first + DIVIDE(place, ROWS), row = (uint)place % ROWS;
            ((local float *)queries)[place] = row < KEY_SIZE ? load_query(OPERANDS, batch, token, key_head, row) : 0;
            ((local float *)keys)[place] = row < KEY_SIZE ? load_key(OPERANDS, batch, token, key_head, row) : 0;
        }
        for (index t = slice; t < count; t += SLICES) values[t][own] = load_value(OPERANDS, batch, first + t, head, column);
        for (index t = item; t < count; t += GROUP_SIZE) {
            decays[t] = load_decay(OPERANDS, batch, first + t, head);
            rates[t] = {{ "load_rate(OPERANDS, batch, first + t, head)" if has_rates else "1" }};
        }
        barrier(CLK_LOCAL_MEM_FENCE);

        ROLLED for (index t = 0; t < count; t++) {
            float4 k[QUADS], recalled = 0, read = 0, overlap = 0;
            UNROLL for (int i = 0; i < QUADS; i++) {
                const float4 q = queries[(t * SLICES + slice) * QUADS + i];
                k[i] = keys[(t * SLICES + slice) * QUADS + i];
                recalled += k[i] * QUAD(state, i), read += q * QUAD(state, i), overlap += q * k[i];
            }
            const float decay = decays[t], rate = rates[t], value = values[t][own];
            sums[t & 1][item] = (float4)(dot(recalled, (float4)1), dot(read, (float4)1), dot(overlap, (float4)1), 0);
            barrier(CLK_LOCAL_MEM_FENCE);
            float4 total = 0;
            UNROLL_LOADS for (int other = 0; other < SLICES; other++) total += sums[t & 1][other * COLUMNS + own];
            const float added = {{ "rate * (value - decay * total.x)" if has_rates else "value" }};
            if (slice == 0 && is_inside) store_output(OPERANDS, batch, first + t, head, column, decay * total.y + total.z * added);
            UNROLL for (int i = 0; i < QUADS; i++) {
                const float4 next = decay * QUAD(state, i) + k[i] * added;
                state[4 * i] = next.x, state[4 * i + 1] = next.y, state[4 * i + 2] = next.z, state[4 * i + 3] = next.w;
            }
            UNROLL for (int mark = 0; mark < MARKS; mark++)
                if (marks[mark] == first + t + 1 && is_inside)
                    EACH_ROW(row) store_state(OPERANDS, batch, mark, head, row, column, state[i]);
        }
    }
}
