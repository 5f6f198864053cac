{% import "codegen/helpers.cl" as helpers %}
#if {{ condition }}
#define HOOK static inline __attribute__((always_inline))
{{ helpers["dot_by_" ~ way]("int", 4) }}
kernel void probe(global int *works) { *works = dot_by_{{ way }}_int4(1, *works + 0x020202ff, 0x030303ff).s3 == 1 - 255 + 3 * 6; }
#else
kernel void probe(global int *works) {}
#endif
