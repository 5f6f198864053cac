// One launch runs all steps. A team of work-items takes a block of rows in one direction, and each member a block of
// units. For each vector of units it multiplies a few rows by a few gates in registers, and runs the cell once all
// gates are there. The weights of those units stay in the cache for the next rows.
{% include "kernels/recurrent/states.cl" %}

typedef struct { index start, end; } Range;

HOOK Range share_of(index count, index part, index parts) { return (Range){count * part / parts, count * (part + 1) / parts}; }

#define ROW_WORDS {{ "(WIDTH / 4)" if is_quantised else "WIDTH" }}
{% if is_quantised %}

// Each work-item quantises all rows for itself, which costs little beside its share of the product.
HOOK Quantisation quantise_rows(OPERAND_LIST, global const SCALAR *state, global uchar *bytes) {
    const CELL lane = (CELL)({{ range(lanes) | join(", ") }});
    CELL low = 0, high = 0;
    for (index row = 0; row < ROWS; row++)
        for (index unit = 0; unit < UNITS; unit += LANES) {
            CELL x = AT(state + row * WIDTH + unit);
            if (UNITS % LANES != 0) x = lane < (CELL)(UNITS - unit) ? x : (CELL)0;
            low = x < low ? x : low, high = x > high ? x : high;
        }
    SCALAR lowest = 0, highest = 0;
    for (int i = 0; i < LANES; i++) lowest = fmin(lowest, ((SCALAR *)&low)[i]), highest = fmax(highest, ((SCALAR *)&high)[i]);

    const Quantisation by = quantisation_for(lowest, highest);
    for (index place = 0; place < ROWS * WIDTH; place += LANES)
        vstore{{ lanes }}(convert_uchar{{ lanes }}(convert_int{{ lanes }}(QUANTISE(AT(state + place), by))), 0, bytes + place);
    return by;
}
{% endif %}
{% for stage in stages %}
{% set n, gates = loop.index0, stage.gates | length %}
{% set at_once = [gates_at_once, gates] | min %}

// Rows past the last repeat it, and are not stored.
MULTIPLIER void multiply{{ n }}(global const WORD *rows, index last_row, global const WORDS *b, WORDS sums[][TILE_ROWS]) {
    WORDS sum[{{ at_once }}][TILE_ROWS];
    UNROLL for (int j = 0; j < {{ at_once }}; j++)
        UNROLL for (int i = 0; i < TILE_ROWS; i++) sum[j][i] = 0;
    global const WORD *a[TILE_ROWS];
    UNROLL for (int i = 0; i < TILE_ROWS; i++) a[i] = rows + LEAST(i, last_row) * ROW_WORDS;

    _Pragma("unroll 2") for (long k = 0; k < DEPTH; k++) {
        WORDS weight[{{ at_once }}];
        UNROLL for (int j = 0; j < {{ at_once }}; j++) weight[j] = b[j * (WIDTH / LANES) * DEPTH + k];
        UNROLL for (int i = 0; i < TILE_ROWS; i++)
            UNROLL for (int j = 0; j < {{ at_once }}; j++) sum[j][i] = MULTIPLY_ADD(sum[j][i], a[i][k], weight[j]);
    }
    UNROLL for (int j = 0; j < {{ at_once }}; j++)
        UNROLL for (int i = 0; i < TILE_ROWS; i++) sums[j][i] = sum[j][i];
}

HOOK void stage{{ n }}(OPERAND_LIST, index tick, index direction, Range rows, Range vectors) {
{% if is_quantised %}
    global WORD *operand = all_bytes + get_global_id(0) * ROWS * ROW_WORDS;
    const Quantisation by = quantise_rows(OPERANDS, states_before(OPERANDS, tick, direction), (global uchar *)operand);
{% else %}
    global const WORD *operand = states_before(OPERANDS, tick, direction);
{% endif %}
    ROLLED for (index vector = vectors.start; vector < vectors.end; vector++)
        ROLLED for (index first_row = rows.start; first_row < rows.end; first_row += TILE_ROWS) {
            WORDS sums[{{ gates }}][TILE_ROWS];
            ROLLED for (int gate = 0; gate < {{ gates }}; gate += {{ at_once }}) {
                global const WORDS *b = weights_of(OPERANDS, direction, {{ stage.gates.start }} + gate, vector);
                multiply{{ n }}(operand + first_row * ROW_WORDS, rows.end - 1 - first_row, b, sums + gate);
            }
            ROLLED for (int i = 0; i < LEAST(TILE_ROWS, rows.end - first_row); i++) {
                CELL product[{{ gates }}];
                UNROLL for (int gate = 0; gate < {{ gates }}; gate++) {
{% if is_quantised %}
                    global const WORDS *totals = (global const WORDS *)sums_of(OPERANDS, direction, {{ stage.gates.start }} + gate);
                    product[gate] = convert_float{{ lanes }}(sums[gate][i] - (int)ZERO(by) * totals[vector]) * SCALE(by);
{% else %}
                    product[gate] = sums[gate][i];
{% endif %}
                }
                finish{{ n }}(OPERANDS, tick, direction, first_row + i, vector * LANES, product);
            }
        }
}
{% endfor %}

HOOK void run_block(OPERAND_LIST, index tick, index team, index block) {
    const Range rows = share_of(ROWS, team % ROW_BLOCKS, ROW_BLOCKS), vectors = share_of(WIDTH / LANES, block, UNIT_BLOCKS);
{% for stage in stages %}
    if (tick % STAGES == {{ loop.index0 }}) stage{{ loop.index0 }}(OPERANDS, tick, team / ROW_BLOCKS, rows, vectors);
{% endfor %}
}

KERNEL recurrent(KERNEL_ARGUMENTS) {
    FIND_OPERANDS();
    const index item = get_global_id(0), team = item / UNIT_BLOCKS;
#if UNIT_BLOCKS == 1
    ROLLED for (index tick = 0; tick < TICKS; tick++) run_block(OPERANDS, tick, team, 0);
#else
    // A team waits for itself after each tick, since a launch would cost more than the tick. A member starts on its own
    // block, whose weights are in its cache, and goes on to any that is unclaimed. So it only ever waits for work that
    // is under way, whether or not the runtime runs the members at the same time.
    volatile global int *finished = progress + team * (UNIT_BLOCKS + 1) * COUNTER_GAP;
    ROLLED for (index tick = 0; tick < TICKS; tick++) {
        ROLLED for (index turn = 0; turn < UNIT_BLOCKS; turn++) {
            const index block = (item + turn) % UNIT_BLOCKS;
            volatile global int *claimed = finished + (1 + block) * COUNTER_GAP;
            if (*claimed != tick || atomic_cmpxchg(claimed, (int)tick, (int)tick + 1) != tick) continue;
            run_block(OPERANDS, tick, team, block);
            DEVICE_FENCE();
            atomic_inc(finished);
        }
        while (*finished < (tick + 1) * UNIT_BLOCKS) {}
        DEVICE_FENCE();
    }
#endif
}
