{# What the schedules share. #}

{# The sum of a group of x, which its offset multiplies. In vectors, since one chain of scalar sums is slow on a CPU. #}
{% macro total_of_group(matrix) %}
{% if matrix.has_offsets %}
    float4 fours = 0;
    UNROLL for (int i = 0; i < {{ matrix.group }}; i += 4) fours += vload4(0, x + first + i);
    const float total = (fours.x + fours.y) + (fours.z + fours.w);
{% endif %}
{% endmacro %}

{# A group's codes are summed first, and scaled once. #}
{% macro add_scaled(matrix, sum, dot, column) %}
{% set at = "%d(OPERANDS, matrix, %s, run, first)" % (matrix.name, column) %}
{{ sum }} += {{ dot }}{{ " * scales" + at if matrix.has_scales }}{{ ", %s += total * offsets%s" % (sum, at) if matrix.has_offsets }}
{%- endmacro %}

{% macro in_part(part) %}if (tile >= {{ part.first_tile }} && tile < {{ part.end_tile }}){% endmacro %}

{# The store hook's last arguments. #}
{% macro sums(part, spelling) %}{% for matrix in part.matrices %}, {{ spelling % loop.index0 }}{% endfor %}{% endmacro %}
