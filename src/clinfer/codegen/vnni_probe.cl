{% from "codegen/helpers.cl" import dot_by_vnni %}
// Asks the CPU before trying the instruction, since a missing one would end the process. So would PoCL 4 to 6, on
// meeting assembly in a kernel's own body.
#if defined(__x86_64__) && __clang_major__ >= 12
#define HOOK static inline __attribute__((always_inline))
{{ dot_by_vnni("int", lanes) }}
static __attribute__((noinline)) bool has_instruction(void) {
    uint a, b, c, d;
    __asm__("cpuid" : "=a"(a), "=b"(b), "=c"(c), "=d"(d) : "a"(0), "c"(0));
    if (a < 7) return false;
    __asm__("cpuid" : "=a"(a), "=b"(b), "=c"(c), "=d"(d) : "a"(7), "c"({{ 0 if lanes == 16 else 1 }}));
    return {{ "c >> 11" if lanes == 16 else "a >> 4" }} & 1;
}

static __attribute__((noinline)) VNNI void try_instruction(global int *works) {
    *works = dot_by_vnni_int{{ lanes }}(1, *works + 0x020202ff, 0x030303ff).s0 == 1 - 255 + 3 * 6;
}

kernel void probe(global int *works) {
    if (has_instruction()) try_instruction(works);
}
#else
kernel void probe(global int *works) {}
#endif
