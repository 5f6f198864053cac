{# By OpenCL's own functions and extensions. #}
{% from "codegen/helpers.cl" import vector %}

{% macro shuffle(lanes) %}
#define SUB_GROUP get_max_sub_group_size()
#define SWAP(x, bits) sub_group_shuffle_xor(x, (uint)(bits))
{% endmacro %}

{% macro dot(lanes) %}
HOOK int dot_bytes(int sum, int a, int b) { return sum + dot_4x8packed_us_int(a, b); }
{% endmacro %}

{% macro moved_as_bits(lanes) %}
{% set F, B = vector("float", lanes), vector("ushort", lanes) %}
HOOK {{ F }} load_halves{{ lanes }}(global const half *from) { return from_bits{{ lanes }}(*(global const {{ B }} *)from); }
HOOK void store_halves{{ lanes }}({{ F }} x, global half *to) { *(global {{ B }} *)to = to_bits{{ lanes }}(x); }
{% endmacro %}

{% macro halves_by_casts(lanes) %}
{% set F, B, H = vector("float", lanes), vector("ushort", lanes), vector("half", lanes) %}
#pragma OPENCL EXTENSION cl_khr_fp16 : enable
HOOK {{ F }} from_bits{{ lanes }}({{ B }} bits) { return convert_{{ F }}(as_{{ H }}(bits)); }
HOOK {{ B }} to_bits{{ lanes }}({{ F }} x) { return as_{{ B }}(convert_{{ H }}_rte(x)); }
{{ moved_as_bits(lanes) }}
{%- endmacro %}

{# Mesa keeps such a copy in scratch memory. But NVIDIA's vloada_halfn would move one half at a time. #}
{% macro halves_through_memory(lanes) %}
{% set F, B = vector("float", lanes), vector("ushort", lanes) %}
HOOK {{ F }} from_bits{{ lanes }}({{ B }} bits) { return {{ vector("vload_half", lanes) }}(0, (const half *)&bits); }
HOOK {{ B }} to_bits{{ lanes }}({{ F }} x) {
    {{ B }} bits;
    {{ vector("vstore_half", lanes) }}(x, 0, (half *)&bits);
    return bits;
}
{{ moved_as_bits(lanes) }}
{%- endmacro %}

{# With no subnormal float on the way, and whichever way the device's arithmetic rounds. #}
{% macro halves_by_integers(lanes) %}
{% set F, B, U = vector("float", lanes), vector("ushort", lanes), vector("uint", lanes) %}
HOOK {{ F }} from_bits{{ lanes }}({{ B }} bits) {
    const {{ U }} word = convert_{{ U }}(bits), size = word & 0x7fff, normal = (size << 13) + (112 << 23);
    const {{ U }} small = as_{{ U }}(convert_{{ F }}(size) * 0x1p-24f);
    return as_{{ F }}((size < 0x400 ? small : size < 0x7c00 ? normal : normal | 0x7f800000) | (word & 0x8000) << 16);
}
HOOK {{ B }} to_bits{{ lanes }}({{ F }} x) {
    const {{ U }} word = as_{{ U }}(x), size = word & 0x7fffffff;
    const {{ U }} normal = min((size - (112 << 23) + 0xfff + (size >> 13 & 1)) >> 13, ({{ U }})0x7c00);
    const {{ U }} small = convert_{{ U }}_rte(as_{{ F }}(min(size, ({{ U }})(113 << 23))) * 0x1p24f);
    return convert_{{ B }}((size < 113 << 23 ? small : size > 0x7f800000 ? ({{ U }})0x7e00 : normal) | (word >> 16 & 0x8000));
}
{{ moved_as_bits(lanes) }}
{%- endmacro %}

{# What the matrix units of several makers share: they have no copies of their own, and a lane's sums are one row's. #}
{% macro plain_unit() %}
#pragma OPENCL EXTENSION cl_khr_fp16 : enable
#define ALIGNED
#define END_BATCH_OF_COPIES()
#define AWAIT_ALL_BATCHES_BUT(count)
#define flushed_exp native_exp
#define HELD_ROWS 1
#define SUM_ROW(pair) (LANE % UNIT_ROWS)
#define SUM_COLUMN(pair) (LANE / UNIT_ROWS * 8 + 2 * (pair))
#define AS_EIGHT(type, pairs) (type##8)((pairs)[0], (pairs)[1], (pairs)[2], (pairs)[3])
#define FROM_EIGHT(pairs, eight) (pairs)[0] = eight.s01, (pairs)[1] = eight.s23, (pairs)[2] = eight.s45, (pairs)[3] = eight.s67
#define HALF_OF(stage, line, chunk, chunks, place) ((local const ushort *)((stage) + PLACE(line, (chunk) + (place) / 8, chunks)))[(place) % 8]
HOOK uint pack_halves(float2 x) { return as_uint(convert_half2_rte(x)); }
HOOK uint4 pack_eight(const float2 *x) { return (uint4)(pack_halves(x[0]), pack_halves(x[1]), pack_halves(x[2]), pack_halves(x[3])); }
{% endmacro %}
