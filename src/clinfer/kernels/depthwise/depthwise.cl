// A strip is a few neighbouring outputs on one line of the image, for one vector of channels. Their windows overlap,
// so each input column is loaded once and added to every output that it meets.
HOOK void compute_strip(OPERAND_LIST, index line, index first, index vector) {
    VECTOR sum[STRIP];
    UNROLL for (int i = 0; i < STRIP; i++) sum[i] = 0;

    {{ "ROLLED " if is_cpu }}for (index filter_line = 0; filter_line < FILTER_LINES; filter_line++) {
        if (!is_inside(OPERANDS, line, filter_line)) continue;
        VECTOR weight[TAPS], x;
        UNROLL for (int tap = 0; tap < TAPS; tap++) weight[tap] = load_weight(OPERANDS, filter_line, tap, vector);
{% for column, meetings in uses %}
        x = load_{{ "inner" if column in inner else "padded" }}(OPERANDS, line, filter_line, first * STRIDE + {{ column }}{{ " - BEFORE" if column in inner }}, vector);
       {% for output, tap in meetings %} sum[{{ output }}] += x * weight[{{ tap }}];{% endfor +%}
{% endfor %}
    }

{% if is_cpu %}
    // A rolled epilogue builds quickly; it runs over a copy so that the sums above stay in registers.
    VECTOR finished[STRIP];
    UNROLL for (int i = 0; i < STRIP; i++) finished[i] = sum[i];
    ROLLED for (int i = 0; i < LEAST(STRIP, WIDTH - first); i++) store(OPERANDS, line, first + i, vector, finished[i]);
{% else %}
    UNROLL for (int i = 0; i < STRIP; i++)
        if (first + i < WIDTH) store(OPERANDS, line, first + i, vector, sum[i]);
{% endif %}
}

KERNEL depthwise(KERNEL_ARGUMENTS) {
    FIND_OPERANDS();
    const index item = WORK_ITEM, strips = CEIL_DIVIDE(WIDTH, STRIP);
{% if is_cpu %}
    // One work-item takes all channels of a strip, which lie together in memory.
    const index line = DIVIDE(item, strips), first = (item - line * strips) * STRIP;
    ROLLED for (index vector = 0; vector < VECTORS; vector++) compute_strip(OPERANDS, line, first, vector);
{% else %}
    // One work-item takes one strip, and its neighbours take the next channels.
    const index place = DIVIDE(item, VECTORS), line = DIVIDE(place, strips);
    if (line < LINES) compute_strip(OPERANDS, line, (place - line * strips) * STRIP, item - place * VECTORS);
{% endif %}
}
