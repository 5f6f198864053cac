// One work-item takes a vector of one head's columns through all the tokens. Its part of the state is a few kilobytes.
KERNEL linear_attention(KERNEL_ARGUMENTS) {
    FIND_OPERANDS();
    const index item = get_global_id(0), plane = DIVIDE(item, BLOCKS), column = item - plane * BLOCKS;
    const index batch = DIVIDE(plane, HEADS), head = plane - batch * HEADS, key_head = DIVIDE(head, HEADS_PER_KEY);

    VECTOR state[KEY_SIZE];
    ROLLED for (index row = 0; row < KEY_SIZE; row++) state[row] = load_state(OPERANDS, batch, head, row, column);
    ROLLED for (index token = 0; token < TOKENS; token++) {
        const float decay = load_decay(OPERANDS, batch, token, head);
        VECTOR added = load_value(OPERANDS, batch, token, head, column);
{% if has_rates %}
        // Four sums, so that each need not wait for the one before.
        VECTOR recalled[4] = {0};
        ROLLED for (index row = 0; row < KEY_SIZE; row += 4)
            UNROLL for (int i = 0; i < 4; i++)
                if (KEY_SIZE % 4 == 0 || row + i < KEY_SIZE) recalled[i] += load_key(OPERANDS, batch, token, key_head, row + i) * state[row + i];
        added = load_rate(OPERANDS, batch, token, head) * (added - decay * (recalled[0] + recalled[1] + recalled[2] + recalled[3]));
{% endif %}
        VECTOR read[4] = {0};
        ROLLED for (index row = 0; row < KEY_SIZE; row += 4)
            UNROLL for (int i = 0; i < 4; i++)
                if (KEY_SIZE % 4 == 0 || row + i < KEY_SIZE) {
                    state[row + i] = decay * state[row + i] + load_key(OPERANDS, batch, token, key_head, row + i) * added;
                    read[i] += load_query(OPERANDS, batch, token, key_head, row + i) * state[row + i];
                }
        store_output(OPERANDS, batch, token, head, column, read[0] + read[1] + read[2] + read[3]);
        ROLLED for (index mark = 0; mark < MARKS; mark++)
            if (load_mark(OPERANDS, batch, mark) == token + 1)
                ROLLED for (index row = 0; row < KEY_SIZE; row++) store_state(OPERANDS, batch, mark, head, row, column, state[row]);
    }
}
