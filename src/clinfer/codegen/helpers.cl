{# Functions that hooks call. Each macro writes one, for an element type and a number of lanes. #}
{% macro vector(element, lanes) %}{{ element }}{{ lanes if lanes > 1 }}{% endmacro %}

{# PoCL 3.1 takes the address of vload_halfn to be aligned, so halves at any address move as bits. #}
{% macro loading(element, lanes) -%}
{% if element == "half" -%}
const ushort{{ lanes }} bits = vload{{ lanes }}(0, (global const ushort *)from); return from_bits{{ lanes }}(bits);
{%- else -%}
return vload{{ lanes }}(0, from);
{%- endif %}
{%- endmacro %}

{% macro storing(element, lanes) -%}
{% if element == "half" -%}
vstore{{ lanes }}(to_bits{{ lanes }}(x), 0, (global ushort *)to);
{%- else -%}
vstore{{ lanes }}(x, 0, to);
{%- endif %}
{%- endmacro %}

{% macro load_unaligned(element, lanes) %}
HOOK float{{ lanes }} load_unaligned_half{{ lanes }}(global const half *from) { {{ loading(element, lanes) }} }
{% endmacro %}

{% macro store_unaligned(element, lanes) %}
HOOK void store_unaligned_half{{ lanes }}(float{{ lanes }} x, global half *to) { {{ storing(element, lanes) }} }
{% endmacro %}

{% macro load_part(element, lanes) %}
{% set scalar = "float" if element == "half" else element %}
// The first `count` lanes from memory, and zeros after them.
HOOK {{ scalar }}{{ lanes }} load_part_{{ element }}{{ lanes }}(global const {{ element }} *from, index count) {
    if (count >= {{ lanes }}) { {{ loading(element, lanes) }} }
{% if lanes <= 4 %}{# where an array might go to scratch memory #}
    return ({{ scalar }}{{ lanes }})({% for lane in range(lanes - 1) %}{{ lane }} < count ? {{ ("load_halves1(from + %d)" if element == "half" else "from[%d]") % lane }} : ({{ scalar }})0, {% endfor %}({{ scalar }})0);
{% else %}
    {{ scalar }} part[{{ lanes }}];
    {% for lane in range(lanes) %}part[{{ lane }}] = {% endfor %}0;
    FOR_LANES({{ lanes - 1 }}) if (lane < count) part[lane] = {{ "load_halves1(from + lane)" if element == "half" else "from[lane]" }};
    return ({{ scalar }}{{ lanes }})({% for lane in range(lanes) %}{{ ", " if lane }}part[{{ lane }}]{% endfor %});
{% endif %}
}
{% endmacro %}

{% macro store_part(element, lanes) %}
{% set scalar = "float" if element == "half" else element %}
HOOK void store_part_{{ element }}{{ lanes }}({{ scalar }}{{ lanes }} x, global {{ element }} *to, index count) {
    if (count >= {{ lanes }}) { {{ storing(element, lanes) }} return; }
    {{ scalar }} part[{{ lanes }}];
    {% for lane in range(lanes) %}{{ ", " if lane }}part[{{ lane }}] = x.s{{ "%x" % lane }}{% endfor %};
    FOR_LANES({{ lanes - 1 }}) if (lane < count) {{ "store_halves1(part[lane], to + lane)" if element == "half" else "to[lane] = part[lane]" }};
}
{% endmacro %}

{% macro keep_first(element, lanes) %}
{% set V = vector(element, lanes) %}
HOOK {{ V }} keep_first_{{ element }}{{ lanes }}({{ V }} x, index count, {{ element }} otherwise) {
    return ({{ V }})({{ range(lanes) | join(", ") }}) < ({{ V }})(({{ element }})LEAST(count, {{ lanes }})) ? x : ({{ V }})otherwise;
}
{% endmacro %}

{% macro to_half(element, lanes) %}
// Rounds to half precision, on devices with no half arithmetic too.
HOOK {{ vector("float", lanes) }} to_half_{{ element }}{{ lanes }}({{ vector(element, lanes) }} x) {
{% if element == "double" %}
    // First to the float with an odd last bit, unless one is exact, so that rounding twice is as rounding once.
    // It is done on the bits, since Rusticl's conversions do not all round as they are told.
    const {{ vector("long", lanes) }} bits = as_{{ vector("long", lanes) }}(x), lost = 0x1fffffffL;
    const {{ vector("double", lanes) }} odd = as_{{ vector("double", lanes) }}((bits | ((bits & lost) + lost)) & ~lost);
    return from_bits{{ lanes }}(to_bits{{ lanes }}(convert_{{ vector("float", lanes) }}(odd)));
{% else %}
    return from_bits{{ lanes }}(to_bits{{ lanes }}(x));
{% endif %}
}
{% endmacro %}

{% macro exp(element, lanes) %}
{% set V, I = vector("float", lanes), vector("int", lanes) %}
// 2^n * e^r with |r| <= ln(2) / 2, within 2 ulp. The power comes in two halves, so that it may be subnormal or overflow.
HOOK {{ V }} exp_float{{ lanes }}({{ V }} x) {
    // An underflow costs a CPU a hundred cycles, and masked attention scores would cause one each.
    const {{ I }} is_tiny = x < -104.0f;
    x = is_tiny ? ({{ V }})0.0f : x > 89.0f ? ({{ V }})89.0f : x;
    const {{ V }} rounded = x * 1.44269504f + 12582912.0f, n = rounded - 12582912.0f;
    const {{ V }} r = (x - n * 0.693359375f) + n * 2.12194440e-4f;
    const {{ V }} tail = (((1.3950334e-3f * r + 8.36882e-3f) * r + 4.166621e-2f) * r + 1.666652e-1f) * r + 0.5f;
    const {{ I }} power = as_{{ I }}(rounded) - 0x4b400000, first = power >> 1;
    const {{ V }} y = (tail * (r * r) + r + 1.0f) * as_{{ V }}((first + 127) << 23) * as_{{ V }}((power - first + 127) << 23);
    return is_tiny ? ({{ V }})0.0f : y;
}
{% endmacro %}

{% macro exp2(element, lanes) %}
{% set V = vector("float", lanes) %}
// 2^x for x <= 0, within 2 ulp, at half the cost of a full exp. It is 0 below `least`, which is -125 or more.
HOOK {{ V }} exp2_float{{ lanes }}({{ V }} x, float least) {
    const {{ V }} rounded = x + 12583039.0f, r = x - (rounded - 12583039.0f);
    const {{ V }} y = ((((1.3276488e-3f * r + 9.6755465e-3f) * r + 5.5507135e-2f) * r + 0.2402212f) * r + 0.69314694f) * r + 1.0f;
    return x < least ? ({{ V }})0.0f : y * as_{{ V }}(as_{{ vector("uint", lanes) }}(rounded) << 23);
}
{% endmacro %}

{% macro erf(element, lanes) %}
{% set V, U = vector("float", lanes), vector("uint", lanes) %}
// Minimax fits: erf(x) / x below 1, and log2(erfc(x)) from there to 4, where erf rounds to 1.
HOOK {{ V }} erf_float{{ lanes }}({{ V }} x) {
    const {{ U }} sign = as_{{ U }}(x) & 0x80000000u;
    const {{ V }} size = as_{{ V }}(as_{{ U }}(x) ^ sign), a = size > 4.0f ? ({{ V }})4.0f : size, s = a * a;
    const {{ V }} near = (((((7.889123e-5f * s - 8.020842e-4f) * s + 5.1895357e-3f) * s - 2.6854444e-2f) * s
                          + 1.12836e-1f) * s - 3.7612626e-1f) * s + 1.1283791f;
    const {{ V }} far = (((((2.2942503e-4f * a - 3.8765034e-3f) * a + 3.0044375e-2f) * a - 1.4578573e-1f) * a
                         - 9.2396755e-1f) * a - 1.6241024f) * a - 9.5851903e-4f;
    return as_{{ V }}(as_{{ U }}(a < 1.0f ? near * a : 1.0f - exp2_float{{ lanes }}(far, -125)) | sign);
}
{% endmacro %}

{% macro erf_plus_one(element, lanes) %}
{% set V = vector("float", lanes) %}
// The sum needs erf only to within 1e-7, even near 0, so one minimax fit of log2(erfc(x)) / x will do.
HOOK {{ V }} erf_plus_one_float{{ lanes }}({{ V }} x) {
    const {{ V }} a = as_{{ V }}(as_{{ vector("uint", lanes) }}(x) & 0x7fffffffu);
    const {{ V }} slope = ((((((-4.5358574e-5f * a + 4.4550747e-4f) * a - 1.4894411e-3f) * a - 7.7463035e-4f) * a
                            + 2.8253682e-2f) * a - 1.4848162e-1f) * a - 9.1841638e-1f) * a - 1.6279086f;
    const {{ V }} tail = exp2_float{{ lanes }}(slope * a, -100);  // so that no product of it is subnormal, and slow
    return x < 0.0f ? tail : 2.0f - tail;
}
{% endmacro %}

{% macro round(element, lanes) %}
{% set V, U = vector("float", lanes), vector("uint", lanes) %}
HOOK {{ V }} round_float{{ lanes }}({{ V }} x) {
    const {{ U }} sign = as_{{ U }}(x) & 0x80000000u;
    const {{ V }} size = as_{{ V }}(as_{{ U }}(x) ^ sign);
    return size < 0x1p23f ? as_{{ V }}(as_{{ U }}(size + 0x1p23f - 0x1p23f) | sign) : x;
}
{% endmacro %}

{% macro tanh(element, lanes) %}
{% set V = vector("float", lanes) %}
// The series near 0, where the usual form would cancel.
HOOK {{ V }} tanh_float{{ lanes }}({{ V }} x) {
    const {{ V }} s = x * x;
    const {{ V }} near = ((((-1382.0f / 155925 * s + 62.0f / 2835) * s - 17.0f / 315) * s + 2.0f / 15) * s - 1.0f / 3) * s;
    return s < 0.14f ? x * (1.0f + near) : 1.0f - 2.0f / (exp_float{{ lanes }}(x + x) + 1.0f);
}
{% endmacro %}

{# Ways to add to each lane of a sum the products of the four unsigned bytes of `a` and its own signed ones. #}
{% macro dot_by_shifts(element, lanes) %}
{% set V = vector("int", lanes) %}
HOOK {{ V }} dot_by_shifts_int{{ lanes }}({{ V }} sum, int a, {{ V }} b) {
    return sum + (a & 255) * (b << 24 >> 24) + (a >> 8 & 255) * (b << 16 >> 24)
               + (a >> 16 & 255) * (b << 8 >> 24) + (a >> 24 & 255) * (b >> 24);
}
{% endmacro %}

{% macro dot_by_pairs(element, lanes) %}
{% set V = vector("int", lanes) %}
#ifdef __clang__
// Twice as many lanes as OpenCL's widest vectors, so that a register holds a whole one.
typedef short shorts __attribute__((ext_vector_type({{ 2 * lanes }})));
typedef int ints __attribute__((ext_vector_type({{ 2 * lanes }})));

// A CPU's instruction that multiplies 16-bit pairs and adds them. Some compilers know it by its pattern.
HOOK {{ V }} dot_pairs(shorts a, shorts b) {
#ifdef {{ "__AVX512BW__" if lanes == 16 else "__AVX2__" }}
    return __builtin_ia32_pmaddwd{{ 32 * lanes }}(a, b);
#else
    const ints products = __builtin_convertvector(a, ints) * __builtin_convertvector(b, ints);
    return products.even + products.odd;
#endif
}

HOOK {{ V }} odd_bytes({{ V }} a) { return __builtin_astype(__builtin_astype(a, shorts) >> 8 & (shorts)255, {{ V }}); }

HOOK {{ V }} dot_even_bytes({{ V }} sum, {{ V }} widened, {{ V }} b) {
    return sum + dot_pairs(__builtin_astype(widened, shorts), __builtin_astype(b, shorts) << 8 >> 8);
}

HOOK {{ V }} dot_odd_bytes({{ V }} sum, {{ V }} widened, {{ V }} b) {
    return sum + dot_pairs(__builtin_astype(widened, shorts), __builtin_astype(b, shorts) >> 8);
}
#else
HOOK {{ V }} odd_bytes({{ V }} a) { return a >> 8 & 0x00ff00ff; }

HOOK {{ V }} dot_even_bytes({{ V }} sum, {{ V }} widened, {{ V }} b) {
    return sum + (widened & 255) * (b << 24 >> 24) + (widened >> 16) * (b << 8 >> 24);
}

HOOK {{ V }} dot_odd_bytes({{ V }} sum, {{ V }} widened, {{ V }} b) { return dot_even_bytes(sum, widened, b >> 8); }
#endif

HOOK {{ V }} even_bytes({{ V }} a) { return a & 0x00ff00ff; }

HOOK {{ V }} dot_by_pairs_int{{ lanes }}({{ V }} sum, int a, {{ V }} b) {
    return dot_odd_bytes(dot_even_bytes(sum, even_bytes(({{ V }})a), b), odd_bytes(({{ V }})a), b);
}
{% endmacro %}

{% macro dot_by_lanes(element, lanes) %}
HOOK int{{ lanes }} dot_by_lanes_int{{ lanes }}(int{{ lanes }} sum, int a, int{{ lanes }} b) {
    return (int{{ lanes }})({% for lane in range(lanes) %}{{ ", " if lane }}{{ "dot_bytes(sum.s%x, a, b.s%x)" % (lane, lane) }}{% endfor %});
}
{% endmacro %}
