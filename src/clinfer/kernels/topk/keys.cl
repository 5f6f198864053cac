{# Writes a function from elements to keys, for scalars or for vectors of `lanes`. #}
{% macro key_function(name, lanes="") %}
{% set K = key ~ lanes %}
HOOK {{ K }} {{ name }}({{ element }}{{ lanes }} x) {
{% if kind == "f" %}
    // Sizes count up or down from the middle of the range, so both zeros share a key. Every NaN takes the highest.
    const {{ K }} bits = as_{{ K }}(x), size = bits & ~SIGN;
    const {{ K }} ascending = size > INFINITY_BITS ? ({{ K }})ALL_ONES : bits >= SIGN ? SIGN - size : SIGN + size;
{% else %}
    const {{ K }} ascending = convert_{{ K }}(x){{ " + SIGN" if kind == "i" }};
{% endif %}
    return {{ "ALL_ONES - " if largest }}ascending;
}
{% endmacro %}
