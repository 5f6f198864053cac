{# What both schedules share: how a pass folds its terms, and its lanes. #}
{% macro combiners(passes) %}
{% for pass in passes %}
#define COMBINE{{ loop.index0 }}(a, b) ({{ pass.combine }})
{% endfor %}
{% endmacro %}

{% macro earlier(count) %}{% for number in range(count) %}, reduced{{ number }}{% endfor %}{% endmacro %}

{% macro fold_lanes(number, lanes) %}
{% for half in (8, 4, 2, 1) if half < lanes %}
partial{{ number }}.{{ "s" ~ "0123456789abcdef"[:half] }} = COMBINE{{ number }}(partial{{ number }}.{{ "s" ~ "0123456789abcdef"[:half] }}, partial{{ number }}.{{ "s" ~ "0123456789abcdef"[half:2 * half] }});
{% endfor %}
{% endmacro %}
