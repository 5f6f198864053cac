{# What the schedules share. #}

{# The sum of a group of x, which its offset multiplies. In vectors, since one chain of scalar sums is slow on a CPU. #}
{% macro total_of_group(length, start) %}
    float4 fours = 0;
    UNROLL for (int i = 0; i < {{ length }}; i += 4) fours += vload4(0, {{ start }} + i);
    const float total = (fours.x + fours.y) + (fours.z + fours.w);
{%- endmacro %}

{% macro in_part(part) %}if (tile >= {{ part.first_tile }} && tile < {{ part.end_tile }}){% endmacro %}

{# The store hook's last arguments. #}
{% macro sums(part, spelling) %}{% for matrix in part.matrices %}, {{ spelling % loop.index0 }}{% endfor %}{% endmacro %}
