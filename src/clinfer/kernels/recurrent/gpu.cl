// A tile is a few rows by a few vectors of units. A work-item multiplies those rows by one gate's weights for one
// vector, over one slice of K; neighbours take neighbouring steps of K, so their loads coalesce. The slices meet in
// local memory, and then a work-item for each unit and row runs the cell.
//
// A work-group takes one tile, or for a small layer all the tiles that depend on each other.
{% if waits %}
//
// One launch has the work-groups of all ticks. Each draws a ticket as it starts, which names its tick and its tile, and
// loads weights until the tick before is done. It waits only for earlier tickets, whose holders are running, so the
// device need not have room for any number of them.
{% endif %}
{% include "kernels/recurrent/states.cl" %}

#define COLUMNS (TILE_GATES * TILE_VECTORS)
#define TILES_ACROSS CEIL_DIVIDE(WIDTH / 4, TILE_VECTORS)
#define LAST_SLICES LEAST(SLICES, 8)
#define TURNS CEIL_DIVIDE(DEPTH, SLICES)
#define TICK_GROUPS (DIRECTIONS * DIRECTION_GROUPS)
{% if waits %}
#define HELD LEAST(TURNS, 8)
#define DONE(tick) ((volatile global uint *)progress + (1 + (tick) % TICK_COUNTERS) * COUNTER_GAP)
{% endif %}

// Past the last unit it repeats that one, and nothing is stored.
HOOK global const WORDS *column_of(OPERAND_LIST, index direction, int first_gate, index tile, int column) {
    const index vector = LEAST(tile % TILES_ACROSS * TILE_VECTORS + column % TILE_VECTORS, WIDTH / 4 - 1);
    return weights_of(OPERANDS, direction, first_gate + column / TILE_VECTORS, vector);
}
{% if is_quantised %}

HOOK Quantisation find_range(OPERAND_LIST, global const SCALAR *state, local float2 *ranges) {
    const int item = get_local_id(0);
    float2 range = 0;  // the negated lowest, and the highest
    for (index place = item; place < ROWS * WIDTH; place += GROUP_SIZE)
        if (place % WIDTH < UNITS) range = fmax(range, (float2)(-state[place], state[place]));
    ranges[item] = range;
    barrier(CLK_LOCAL_MEM_FENCE);
    for (int reach = GROUP_SIZE / 2; reach > 0; reach /= 2) {
        if (item < reach) ranges[item] = fmax(ranges[item], ranges[item + reach]);
        barrier(CLK_LOCAL_MEM_FENCE);
    }
    return quantisation_for(-ranges[0].x, ranges[0].y);
}

HOOK int word_of(global const SCALAR *row, index k, Quantisation by) {
    const int4 bytes = convert_int4(QUANTISE(((global const float4 *)row)[k], by));
    return bytes.s0 | bytes.s1 << 8 | bytes.s2 << 16 | bytes.s3 << 24;
}
{% endif %}

KERNEL recurrent(KERNEL_ARGUMENTS) {
    FIND_OPERANDS();
    local WORDS partial[TILE_ROWS * COLUMNS * SLICES];
{% if is_quantised %}
    local float2 ranges[GROUP_SIZE];
{% endif %}
    const int item = get_local_id(0);
{% if waits %}
    local uint ticket;
    if (item == 0) ticket = atomic_inc((global uint *)progress);
    barrier(CLK_LOCAL_MEM_FENCE);
    const index this_tick = DIVIDE(ticket, TICK_GROUPS), group = ticket - this_tick * TICK_GROUPS;
{% else %}
    const index group = WORK_GROUP;
{% endif %}
    const index direction = DIVIDE(group, DIRECTION_GROUPS), first_tile = (group - direction * DIRECTION_GROUPS) * GROUP_TILES;

    {{ "ROLLED for (index tick = 0; tick < TICKS; tick++) {" if is_whole and not waits else "{\n        const index tick = this_tick;" }}
        const int stage = tick % STAGES;
        const int first_gate = {% for stage in stages[:-1] %}stage == {{ loop.index0 }} ? {{ stage.gates.start }} : {% endfor %}{{ stages[-1].gates.start }};
        const int gates = {% for stage in stages[:-1] %}stage == {{ loop.index0 }} ? {{ stage.gates | length }} : {% endfor %}{{ stages[-1].gates | length }};
{% if waits %}
        global const WORDS *own = column_of(OPERANDS, direction, first_gate, first_tile, LEAST(item / SLICES, gates - 1));
        WORDS held[HELD];
        UNROLL for (int step = 0; step < HELD; step++) held[step] = own[LEAST(step * SLICES + item % SLICES, DEPTH - 1)];
        if (item == 0 && tick > 0) {
            while (*DONE(tick - 1) < CEIL_DIVIDE(tick, TICK_COUNTERS) * TICK_GROUPS) {}
            DEVICE_FENCE();
        }
        barrier(CLK_GLOBAL_MEM_FENCE);
{% endif %}
        global const SCALAR *state = states_before(OPERANDS, tick, direction);
{% if is_quantised %}
        const Quantisation by = find_range(OPERANDS, state, ranges);
{% endif %}

        ROLLED for (index tile = first_tile; tile < first_tile + GROUP_TILES; tile++) {
            const index first_row = DIVIDE(tile, TILES_ACROSS) * TILE_ROWS, first_vector = tile % TILES_ACROSS * TILE_VECTORS;

            for (int place = item; place < gates * TILE_VECTORS * SLICES; place += GROUP_SIZE) {
                global const WORDS *b = column_of(OPERANDS, direction, first_gate, tile, place / SLICES);
                WORDS sum[TILE_ROWS];
                UNROLL for (int i = 0; i < TILE_ROWS; i++) sum[i] = 0;
{% for unrolling, first, end, weight in ([("", 0, "HELD", "held[step]"), (" 8", "HELD", "TURNS", "b[k]")] if waits else [(" 8", 0, "TURNS", "b[k]")]) %}
                _Pragma("unroll{{ unrolling }}") for (index step = {{ first }}; step < {{ end }}; step++) {
                    const index k = step * SLICES + place % SLICES;
                    if (DEPTH % SLICES != 0 && k >= DEPTH) break;
                    UNROLL for (int i = 0; i < TILE_ROWS; i++) {
                        global const SCALAR *row = state + LEAST(first_row + i, ROWS - 1) * WIDTH;
                        sum[i] = MULTIPLY_ADD(sum[i], {{ "word_of(row, k, by)" if is_quantised else "row[k]" }}, {{ weight }});
                    }
                }
{% endfor %}
                UNROLL for (int i = 0; i < TILE_ROWS; i++) partial[i * COLUMNS * SLICES + place] = sum[i];
            }
            barrier(CLK_LOCAL_MEM_FENCE);

#if SLICES > 8
            for (int place = item; place < TILE_ROWS * COLUMNS * LAST_SLICES; place += GROUP_SIZE) {
                if (STAGES > 1 && place / LAST_SLICES % COLUMNS >= gates * TILE_VECTORS) continue;
                local WORDS *slices = partial + place / LAST_SLICES * SLICES + place % LAST_SLICES;
                WORDS sum = 0;
                UNROLL for (int slice = 0; slice < SLICES; slice += LAST_SLICES) sum += slices[slice];
                *slices = sum;
            }
            barrier(CLK_LOCAL_MEM_FENCE);
#endif

            for (int place = item; place < TILE_ROWS * TILE_VECTORS * 4; place += GROUP_SIZE) {
                const int i = place / (TILE_VECTORS * 4), column = place / 4 % TILE_VECTORS, lane = place % 4;
                const index row = first_row + i, unit = (first_vector + column) * 4 + lane;
                if (row >= ROWS || unit >= WIDTH) continue;
                CELL product[TILE_GATES];
                UNROLL for (int gate = 0; gate < TILE_GATES; gate++) {
                    if (gate >= gates) break;
                    local const WORD *slices = (local WORD *)(partial + (i * COLUMNS + gate * TILE_VECTORS + column) * SLICES) + lane;
                    WORD sum = 0;
                    UNROLL for (int slice = 0; slice < LAST_SLICES; slice++) sum += slices[4 * slice];
{% if is_quantised %}
                    product[gate] = (sum - (int)ZERO(by) * sums_of(OPERANDS, direction, first_gate + gate)[unit]) * SCALE(by);
{% else %}
                    product[gate] = sum;
{% endif %}
                }
{% for stage in stages %}
                if (stage == {{ loop.index0 }}) finish{{ loop.index0 }}(OPERANDS, tick, direction, row, unit, product);
{% endfor %}
            }
            barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE);
        }
{% if waits %}
        if (item == 0) {
            DEVICE_FENCE();
            atomic_inc(DONE(tick));
        }
{% endif %}
    }
}
