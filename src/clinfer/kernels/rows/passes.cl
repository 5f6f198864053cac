{# What both schedules share: how a pass folds its terms, and its lanes. #}
{% macro combiners(passes) %}
{% for pass in passes %}
#define COMBINE{{ loop.index0 }}(a, b) ({{ pass.combine }})
#define COMBINE_SCALARS{{ loop.index0 }}(a, b) ({{ pass.combine_scalars }})
{% endfor %}
{% endmacro %}

{% macro earlier(count) %}{% for number in range(count) %}, reduced{{ number }}{% endfor %}{% endmacro %}

{% macro fold_lanes(number, lanes) %}
{% for half in (8, 4, 2, 1) if half < lanes %}
partial{{ number }}.{{ "s" ~ "0123456789abcdef"[:half] }} = COMBINE{{ "_SCALARS" if half == 1 }}{{ number }}(partial{{ number }}.{{ "s" ~ "0123456789abcdef"[:half] }}, partial{{ number }}.{{ "s" ~ "0123456789abcdef"[half:2 * half] }});
{% endfor %}
{% endmacro %}

{# Folds every `stride`-th step from `start`. A long row goes by blocks, so that a sum's rounding errors stay small. #}
{% macro walk(pass, n, start, stride, rolled) %}
{{ pass.type }} partial{{ n }} = {{ pass.identity }};
{% if pass.is_short and stride == 1 %}
UNROLL for (index step = 0; step < {{ pass.steps }}; step++) {
    const {{ pass.type }} term = term{{ n }}(OPERANDS, outer, inner, step{{ earlier(n) }});
    partial{{ n }} = COMBINE{{ n }}(partial{{ n }}, term);
}
{% elif pass.by_fours %}
// Only one comparison in four waits for the one before. The last step may count more than once.
ROLLED for (index first = 0; first < {{ pass.steps }}; first += 4) {
    {{ pass.type }} terms[4];
    UNROLL for (int i = 0; i < 4; i++) terms[i] = term{{ n }}(OPERANDS, outer, inner, LEAST(first + i, {{ pass.steps }} - 1){{ earlier(n) }});
    UNROLL for (int i = 0; i < 2; i++) terms[i] = COMBINE{{ n }}(terms[i], terms[i + 2]);
    terms[0] = COMBINE{{ n }}(terms[0], terms[1]);
    partial{{ n }} = COMBINE{{ n }}(partial{{ n }}, terms[0]);
}
{% elif pass.turns %}
UNROLL for (int turn = 0; turn < {{ pass.turns }}; turn++) {
    const index step = {{ start }} + turn * {{ stride }};
    const {{ pass.type }} term = term{{ n }}(OPERANDS, outer, inner, LEAST(step, {{ pass.steps }} - 1){{ earlier(n) }});
    if ({{ pass.steps }} % {{ stride }} == 0 || step < {{ pass.steps }}) partial{{ n }} = COMBINE{{ n }}(partial{{ n }}, term);
}
{% else %}
{{ rolled }}for (index first = {{ start }}; first < {{ pass.steps }}; first += {{ 32 * stride }}) {
    {{ pass.type }} block = {{ pass.identity }};
    {{ rolled }}for (index step = first; step < LEAST(first + {{ 32 * stride }}, {{ pass.steps }}); step += {{ stride }}) {
        const {{ pass.type }} term = term{{ n }}(OPERANDS, outer, inner, step{{ earlier(n) }});
        block = COMBINE{{ n }}(block, term);
    }
    partial{{ n }} = COMBINE{{ n }}(partial{{ n }}, block);
}
{% endif %}
{% endmacro %}
