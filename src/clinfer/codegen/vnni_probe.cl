{% from "codegen/helpers.cl" import dot_by_vnni %}
// Asks the CPU before trying the instruction, since a missing one would end the process.
#ifdef __x86_64__
#define HOOK static inline __attribute__((always_inline))
{{ dot_by_vnni("int", lanes) }}
kernel __attribute__((min_vector_width({{ 32 * lanes }}))) void probe(global int *works) {
    uint a, b, c, d;
    __asm__("cpuid" : "=a"(a), "=b"(b), "=c"(c), "=d"(d) : "a"(0), "c"(0));
    if (a < 7) return;
    __asm__("cpuid" : "=a"(a), "=b"(b), "=c"(c), "=d"(d) : "a"(7), "c"({{ 0 if lanes == 16 else 1 }}));
    if (!({{ "c >> 11" if lanes == 16 else "a >> 4" }} & 1)) return;
    // Read from memory only now, so that the instruction cannot be moved before the question.
    const int zero = *(volatile global int *)works;
    *works = dot_by_vnni_int{{ lanes }}(1, zero + 0x020202ff, 0x030303ff).s0 == 1 - 255 + 3 * 6;
}
#else
kernel void probe(global int *works) {}
#endif
