{# For runtimes that compile to a CPU's own code. #}

{% macro fence(lanes) %}
#define DEVICE_FENCE() __c11_atomic_thread_fence(__ATOMIC_ACQ_REL)
{% endmacro %}

{% macro vnni(lanes) %}
{% set V = "int%d" % lanes %}
// As assembly, since PoCL builds for a CPU without the instruction, and crashes on its intrinsic.
#define VNNI __attribute__((min_vector_width({{ 32 * lanes }})))
HOOK VNNI {{ V }} dot_vectors{{ lanes }}({{ V }} sum, int a, {{ V }} b) {
{% if lanes == 16 %}
    __asm__("vpdpbusd %2, %1, %0" : "+v"(sum) : "v"(({{ V }})a), "v"(b));
{% else %}
    __asm__("%{vex%} vpdpbusd %2, %1, %0" : "+x"(sum) : "x"(({{ V }})a), "x"(b));
{% endif %}
    return sum;
}
{% endmacro %}
