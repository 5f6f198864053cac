{# What the schedules share. #}

{# The sum of a group of x, which its offset multiplies. In vectors, since one chain of scalar sums is slow on a CPU. #}
{% macro total_of_group(length, start) %}
    float4 fours = 0;
    UNROLL for (int i = 0; i < {{ length }}; i += 4) fours += vload4(0, {{ start }} + i);
    const float total = (fours.x + fours.y) + (fours.z + fours.w);
{%- endmacro %}

{% macro prefetch_next_tile(part, matrix) %}
// A tile is too short for the CPU to notice a stream in it, so each run sends for its share of the next tile.
HOOK void prefetch_next_tile{{ matrix.name }}(OPERAND_LIST, index matrix, index first_vector, index run) {
    if (first_vector + 2 * TILE_VECTORS > {{ part.vectors }}) return;
    const int columns = TILE_VECTORS * LANES;
{% for hook, row_bytes in matrix.fields %}
{% set share = "(%s * columns / (DEPTH / RUN))" % row_bytes %}
    UNROLL for (int at = 0; at < {{ share }}; at += 64)
        PREFETCH({{ hook }}(OPERANDS, matrix, DIVIDE(first_vector * LANES, 16)) + {{ row_bytes }} * columns + run * {{ share }} + at);
{% endfor %}
}
{% endmacro %}

{% macro in_part(part) %}if (tile >= {{ part.first_tile }} && tile < {{ part.end_tile }}){% endmacro %}

{# The store hook's last arguments. #}
{% macro sums(part, spelling) %}{% for matrix in part.matrices %}, {{ spelling % loop.index0 }}{% endfor %}{% endmacro %}
