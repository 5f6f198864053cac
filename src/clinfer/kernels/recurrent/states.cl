{# What both schedules share: where the states are, and what happens to a unit once its products are known. #}
#define TICKS (STEPS * STAGES)
#define STATE_SIZE (DIRECTIONS * ROWS * WIDTH)
#define AT(pointer) (*(global const CELL *)(pointer))

// Ticks write the two halves of `carried` in turn, so that no state changes while it is being read.
HOOK global const SCALAR *states_before(OPERAND_LIST, index tick, index direction) {
    return (tick == 0 ? initial : carried + (tick & 1) * STATES * STATE_SIZE) + direction * ROWS * WIDTH;
}

HOOK global SCALAR *states_after(OPERAND_LIST, index tick, index direction) {
    return (tick == TICKS - 1 ? last : carried + (~tick & 1) * STATES * STATE_SIZE) + direction * ROWS * WIDTH;
}

HOOK global const WORDS *weights_of(OPERAND_LIST, index direction, index gate, index vector) {
    return (global const WORDS *)weights + ((direction * GATES + gate) * (WIDTH / LANES) + vector) * DEPTH;
}
{% if is_quantised %}

HOOK global const int *sums_of(OPERAND_LIST, index direction, index gate) {
    return weight_sums + (direction * GATES + gate) * WIDTH;
}

// A state is (byte - zero) * scale. The range holds 0.
typedef float2 Quantisation;
#define SCALE(by) (by).s0
#define ZERO(by) (by).s1

HOOK Quantisation quantisation_for(SCALAR low, SCALAR high) {
    const SCALAR scale = high > low ? (high - low) / 255 : 1;
    return (Quantisation)(scale, rint(-low / scale));
}

#define QUANTISE(x, by) clamp(rint((x) / SCALE(by)) + ZERO(by), (SCALAR)0, (SCALAR)255)
{% endif %}
{% for stage in stages %}

HOOK void finish{{ loop.index0 }}(OPERAND_LIST, index tick, index direction, index row, index unit, const CELL *product) {
    const index step = DIVIDE(tick, STAGES), length = lengths[row];
    const index time = step < length && REVERSED_DIRECTIONS >> direction & 1 ? length - 1 - step : step;
    global const SCALAR *inputs = projected + ((time * ROWS + row) * DIRECTIONS + direction) * INPUTS * WIDTH + unit;
    global const SCALAR *before = states_before(OPERANDS, tick, direction) + row * WIDTH + unit;
    global SCALAR *after = states_after(OPERANDS, tick, direction) + row * WIDTH + unit;

    CELL input[INPUTS], parameter[PARAMETERS], state[STATES], next[STATES];
    UNROLL for (int i = 0; i < INPUTS; i++) input[i] = AT(inputs + i * WIDTH);
    UNROLL for (int i = 0; i < PARAMETERS; i++) parameter[i] = AT(parameters + (direction * PARAMETERS + i) * WIDTH + unit);
    UNROLL for (int i = 0; i < STATES; i++) state[i] = AT(before + i * STATE_SIZE);
    cell{{ loop.index0 }}(OPERANDS, product, input, parameter, state, next);
    UNROLL for (int i = 0; i < STATES; i++) *(global CELL *)(after + i * STATE_SIZE) = step < length ? next[i] : state[i];
{% if loop.last %}
    *(global CELL *)(sequence + ((time * DIRECTIONS + direction) * ROWS + row) * WIDTH + unit) = step < length ? next[0] : (CELL)0;
{% endif %}
}
{% endfor %}
