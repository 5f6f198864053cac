{# What the schedules share. #}

{# Adds a run of products to each of COUNT sums. A group's codes are summed first, and scaled once. #}
{% macro add_run(matrix, vectors, space, count) %}
HOOK void add_run{{ matrix.name }}(OPERAND_LIST, VECTOR *sum, index first_vector, index run, {{ space }} const float *x) {
#define COLUMN(j) LEAST(first_vector + j, {{ vectors - 1 }})
    UNROLL for (int first = 0; first < RUN; first += {{ matrix.group }}) {
        VECTOR dot[{{ count }}];
        float total = 0;
        UNROLL for (int j = 0; j < {{ count }}; j++) dot[j] = 0;
        UNROLL for (int k = first; k < first + {{ matrix.group }}; k++) {
            UNROLL for (int j = 0; j < {{ count }}; j++) dot[j] += x[k] * codes{{ matrix.name }}(OPERANDS, COLUMN(j), run, k);
            total += x[k];
        }
        UNROLL for (int j = 0; j < {{ count }}; j++) {
            sum[j] += dot[j]{{ " * scales%d(OPERANDS, COLUMN(j), run, first)" % matrix.name if matrix.has_scales }};
{% if matrix.has_offsets %}
            sum[j] += total * offsets{{ matrix.name }}(OPERANDS, COLUMN(j), run, first);
{% endif %}
        }
    }
#undef COLUMN
}
{% endmacro %}

{% macro in_part(part) %}if (tile >= {{ part.first_tile }} && tile < {{ part.end_tile }}){% endmacro %}

{# The store hook's last arguments. #}
{% macro sums(part, spelling) %}{% for matrix in part.matrices %}, {{ spelling % loop.index0 }}{% endfor %}{% endmacro %}
