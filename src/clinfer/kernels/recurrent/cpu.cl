// One work-item takes a block of rows and units in one direction. For each vector of units it multiplies a few rows by
// a few gates in registers, and runs the cell once all gates are there. The weights of those units stay in the cache
// for the next rows.
{% include "kernels/recurrent/states.cl" %}
{% if is_quantised %}

// Each work-item quantises all rows for itself, which costs little beside its share of the product.
HOOK Quantisation quantise_rows(OPERAND_LIST, global const SCALAR *state, global uchar *bytes) {
    const CELL lane = (CELL)({{ range(lanes) | join(", ") }});
    CELL low = 0, high = 0;
    for (index row = 0; row < ROWS; row++)
        for (index unit = 0; unit < UNITS; unit += LANES) {
            const CELL x = UNITS == WIDTH ? AT(state + row * WIDTH + unit) : lane < (CELL)(UNITS - unit) ? AT(state + row * WIDTH + unit) : (CELL)0;
            low = x < low ? x : low, high = x > high ? x : high;
        }
    SCALAR lowest = 0, highest = 0;
{% for lane in "0123456789abcdef"[:lanes] %}
    lowest = fmin(lowest, low.s{{ lane }}), highest = fmax(highest, high.s{{ lane }});
{% endfor %}
    const Quantisation by = quantisation_for(lowest, highest);
    for (index place = 0; place < ROWS * WIDTH; place += LANES)
        vstore{{ lanes }}(convert_uchar{{ lanes }}(convert_int{{ lanes }}(QUANTISE(AT(state + place), by))), 0, bytes + place);
    return by;
}
{% endif %}
{% for stage in stages %}
{% set first_gate, gates = stage.gates.start, stage.gates | length %}

HOOK void stage{{ loop.index0 }}(OPERAND_LIST, index tick, index direction, index start_row, index end_row, index start_vector, index end_vector) {
{% if is_quantised %}
    global WORD *operand = all_bytes + get_global_id(0) * ROWS * (WIDTH / 4);
    const Quantisation by = quantise_rows(OPERANDS, states_before(OPERANDS, tick, direction), (global uchar *)operand);
{% else %}
    global const WORD *operand = states_before(OPERANDS, tick, direction);
{% endif %}
    ROLLED for (index vector = start_vector; vector < end_vector; vector++)
        ROLLED for (index first_row = start_row; first_row < end_row; first_row += TILE_ROWS) {
            // Rows past the end repeat the last one, and are not stored.
            global const WORD *a[TILE_ROWS];
            UNROLL for (int i = 0; i < TILE_ROWS; i++) a[i] = operand + LEAST(first_row + i, end_row - 1) * {{ "(WIDTH / 4)" if is_quantised else "WIDTH" }};

            CELL product[TILE_ROWS][{{ gates }}];
            ROLLED for (int gate = 0; gate < {{ gates }}; gate += GATES_AT_ONCE) {
                WORDS sum[TILE_ROWS][GATES_AT_ONCE];
                UNROLL for (int i = 0; i < TILE_ROWS; i++)
                    UNROLL for (int j = 0; j < GATES_AT_ONCE; j++) sum[i][j] = 0;
                ROLLED for (index k = 0; k < DEPTH; k++)
                    UNROLL for (int j = 0; j < LEAST(GATES_AT_ONCE, {{ gates }}); j++) {
                        const WORDS b = weights_of(OPERANDS, direction, {{ first_gate }} + gate + j, vector)[k];
                        UNROLL for (int i = 0; i < TILE_ROWS; i++) sum[i][j] = MULTIPLY_ADD(sum[i][j], a[i][k], b);
                    }
                UNROLL for (int j = 0; j < LEAST(GATES_AT_ONCE, {{ gates }}); j++) {
{% if is_quantised %}
                    const WORDS offset = (int)by.zero * ((global const WORDS *)weight_sums)[(direction * GATES + {{ first_gate }} + gate + j) * (WIDTH / LANES) + vector];
                    UNROLL for (int i = 0; i < TILE_ROWS; i++) product[i][gate + j] = convert_float{{ lanes }}(sum[i][j] - offset) * by.scale;
{% else %}
                    UNROLL for (int i = 0; i < TILE_ROWS; i++) product[i][gate + j] = sum[i][j];
{% endif %}
                }
            }
            ROLLED for (int i = 0; i < LEAST(TILE_ROWS, end_row - first_row); i++)
                finish{{ loop.index0 }}(OPERANDS, tick, direction, first_row + i, vector * LANES, product[i]);
        }
}
{% endfor %}

KERNEL recurrent(KERNEL_ARGUMENTS) {
    FIND_OPERANDS();
    const index item = get_global_id(0), direction = item / (ROW_BLOCKS * UNIT_BLOCKS);
    const index row_block = item / UNIT_BLOCKS % ROW_BLOCKS, unit_block = item % UNIT_BLOCKS;
    const index start_row = ROWS * row_block / ROW_BLOCKS, end_row = ROWS * (row_block + 1) / ROW_BLOCKS;
    const index start_vector = WIDTH / LANES * unit_block / UNIT_BLOCKS, end_vector = WIDTH / LANES * (unit_block + 1) / UNIT_BLOCKS;

    {{ "ROLLED for (index tick = 0; tick < TICKS; tick++)" if is_whole else "const index tick = get_global_id(1);" }}
    switch (tick % STAGES) {
{% for stage in stages %}
        case {{ loop.index0 }}: stage{{ loop.index0 }}(OPERANDS, tick, direction, start_row, end_row, start_vector, end_vector); break;
{% endfor %}
    }
}
