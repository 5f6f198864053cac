{# What the schedules share. #}

{# Adds a run of products to each of COUNT sums. A group's codes are summed first, and scaled once.
   With two `chains`, odd and even products have sums of their own, so that fewer wait for the one before. #}
{% macro add_run(matrix, vectors, space, count, is_rolled=false, chains=1) %}
{% set n = matrix.name %}
HOOK void add_group{{ n }}(OPERAND_LIST, VECTOR *sum, index matrix, index first_vector, index run, {{ space }} const float *x, int first) {
#define COLUMN(j) LEAST(first_vector + j, {{ vectors - 1 }})
    VECTOR dot[{{ count }}][{{ chains }}];
{% if matrix.has_offsets %}
    // In vectors, since a CPU would spend as long on one chain of scalar sums as on the products.
    float4 fours = 0;
    UNROLL for (int i = 0; i < {{ matrix.group }}; i += 4) fours += vload4(0, x + first + i);
    const float total = (fours.x + fours.y) + (fours.z + fours.w);
{% endif %}
    UNROLL for (int j = 0; j < {{ count }}; j++) dot[j][0]{{ " = dot[j][1]" if chains > 1 }} = 0;
    UNROLL for (int i = 0; i < {{ matrix.group }}; i++)
        UNROLL for (int j = 0; j < {{ count }}; j++) dot[j][i % {{ chains }}] += x[first + i] * codes{{ n }}(OPERANDS, matrix, COLUMN(j), run, first + i);
    UNROLL for (int j = 0; j < {{ count }}; j++) {
        sum[j] += (dot[j][0]{{ " + dot[j][1]" if chains > 1 }}){{ " * scales%d(OPERANDS, matrix, COLUMN(j), run, first)" % n if matrix.has_scales }};
{% if matrix.has_offsets %}
        sum[j] += total * offsets{{ n }}(OPERANDS, matrix, COLUMN(j), run, first);
{% endif %}
    }
#undef COLUMN
}

HOOK void add_run{{ n }}(OPERAND_LIST, VECTOR *sum, index matrix, index first_vector, index run, {{ space }} const float *x) {
{% if is_rolled %}
    // Unrolled, a compiler loads all groups first, and spills them.
    ROLLED for (int first = 0; first < RUN; first += {{ matrix.group }}) add_group{{ n }}(OPERANDS, sum, matrix, first_vector, run, x, first);
{% else %}
    // Spelled out, since a compiler may refuse to unroll so much, and constant shifts are cheaper.
{% for first in matrix.firsts %}
    add_group{{ n }}(OPERANDS, sum, matrix, first_vector, run, x, {{ first }});
{% endfor %}
{% endif %}
}
{% endmacro %}

{% macro in_part(part) %}if (tile >= {{ part.first_tile }} && tile < {{ part.end_tile }}){% endmacro %}

{# The store hook's last arguments. #}
{% macro sums(part, spelling) %}{% for matrix in part.matrices %}, {{ spelling % loop.index0 }}{% endfor %}{% endmacro %}
