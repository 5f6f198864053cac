// One work-item takes a few vectors of one head's columns through all the tokens. Their sums do not wait for each other.
#define EACH_VECTOR UNROLL for (int j = 0; j < VECTORS; j++)
#define EACH_ROW ROLLED for (index row = 0; row < KEY_SIZE; row++)

KERNEL linear_attention(KERNEL_ARGUMENTS) {
    FIND_OPERANDS();
    const index item = WORK_ITEM, plane = DIVIDE(item, BLOCKS), column = (item - plane * BLOCKS) * VECTORS;
    const index batch = DIVIDE(plane, HEADS), head = plane - batch * HEADS, key_head = DIVIDE(head, HEADS_PER_KEY);

    VECTOR state[KEY_SIZE][VECTORS];
    EACH_ROW EACH_VECTOR state[row][j] = load_state(OPERANDS, batch, head, row, column + j);
    ROLLED for (index token = 0; token < TOKENS; token++) {
        const float decay = load_decay(OPERANDS, batch, token, head);
        VECTOR added[VECTORS], read[VECTORS] = {0};
        EACH_VECTOR added[j] = load_value(OPERANDS, batch, token, head, column + j);
{% if has_rates %}
        VECTOR recalled[VECTORS] = {0};
        EACH_ROW EACH_VECTOR recalled[j] += load_key(OPERANDS, batch, token, key_head, row) * state[row][j];
        EACH_VECTOR added[j] = load_rate(OPERANDS, batch, token, head) * (added[j] - decay * recalled[j]);
{% endif %}
        EACH_ROW EACH_VECTOR {
            state[row][j] = decay * state[row][j] + load_key(OPERANDS, batch, token, key_head, row) * added[j];
            read[j] += load_query(OPERANDS, batch, token, key_head, row) * state[row][j];
        }
        EACH_VECTOR store_output(OPERANDS, batch, token, head, column + j, read[j]);
        ROLLED for (index mark = 0; mark < MARKS; mark++)
            if (load_mark(OPERANDS, batch, mark) == token + 1)
                EACH_ROW EACH_VECTOR store_state(OPERANDS, batch, mark, head, row, column + j, state[row][j]);
    }
}
