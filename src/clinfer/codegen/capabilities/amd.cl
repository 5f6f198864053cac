{# By the builtins of ROCm's compiler, which Rusticl refuses. #}
{% from "codegen/capabilities/standard.cl" import plain_unit %}

{% macro shuffle(lanes) %}
#define SUB_GROUP 32  // a wave, or half of one
#define SWAP(x, bits) as_uint(__builtin_amdgcn_ds_bpermute(4 * ((int)get_local_id(0) ^ (bits)), as_int(x)))
{% endmacro %}

{% macro mixed_dot(lanes) %}
HOOK int dot_bytes(int sum, int a, int b) { return __builtin_amdgcn_sudot4(false, a, true, b, sum, false); }
{% endmacro %}

{% macro signed_dot(lanes) %}
// An unsigned byte is 128 more than the signed one with its top bit flipped. Many rows share the second product.
HOOK int dot_bytes(int sum, int a, int b) {
    return __builtin_amdgcn_sdot4(a ^ 0x80808080, b, sum - __builtin_amdgcn_sdot4(0x80808080, b, 0, false), false);
}
{% endmacro %}

{% macro wmma() %}
// The instruction leaves a column of its result with a lane, so it is given the transposed product: its A is our columns.
#define WARP 32
#define UNIT_ROWS 16
{{ plain_unit() }}
#define OF_OTHER_HALF(x) __builtin_amdgcn_permlanex16(0u, as_uint(x), 0x76543210u, 0xfedcba98u, false, false)
#define FOLD_ROW(x, fold) x = fold(x, as_float(OF_OTHER_HALF(x)))
{% endmacro %}

{% macro matrix_rdna3(lanes) %}
{{ wmma() }}
// Both halves of the wave hold all of K. Sum i of half h is A's row 2 * i + h, which therefore reads column 8 * h + i.
typedef uint8 Rows;
typedef uint8 Columns;
#define OWN_COLUMN (LANE % 2 * 8 + LANE % 16 / 2)
#define BOTH_CHUNKS(stage, line, chunk, chunks) (uint8)((stage)[PLACE(line, chunk, chunks)], (stage)[PLACE(line, (chunk) + 1, chunks)])
#define READ_ROWS(stage, first, chunk, chunks) BOTH_CHUNKS(stage, (first) + LANE % 16, chunk, chunks)
#define READ_COLUMNS(stage, first, chunk, chunks) BOTH_CHUNKS(stage, (first) + OWN_COLUMN, chunk, chunks)
#define READ_TRANSPOSED(stage, chunk, chunks) \
    as_uint8((ushort16)({% for k in range(16) %}{{ ", " if k }}HALF_OF(stage, {{ k }}, chunk, chunks, OWN_COLUMN){% endfor %}))
#define PACK_ROWS(rows, sums) { \
    const uint4 own = pack_eight(sums); \
    uint4 other; \
    other.x = OF_OTHER_HALF(own.x), other.y = OF_OTHER_HALF(own.y), other.z = OF_OTHER_HALF(own.z), other.w = OF_OTHER_HALF(own.w); \
    rows = LANE < 16 ? (uint8)(own, other) : (uint8)(other, own); \
}
#define MULTIPLY_fp16(sums, rows, columns) { \
    const float8 eight = __builtin_amdgcn_wmma_f32_16x16x16_f16_w32(as_half16(columns), as_half16(rows), AS_EIGHT(float, sums)); \
    FROM_EIGHT(sums, eight); \
}
#define OF_BYTES(rows, columns, sum) __builtin_amdgcn_wmma_i32_16x16x16_iu8_w32(true, as_int4(columns), false, as_int4(rows), sum, false)
#define MULTIPLY_bytes(sums, rows, columns) { \
    int8 eight = OF_BYTES((rows).lo, (columns).lo, AS_EIGHT(int, sums)); \
    eight = OF_BYTES((rows).hi, (columns).hi, eight), FROM_EIGHT(sums, eight); \
}
{% endmacro %}

{% macro matrix_rdna4(lanes) %}
{{ wmma() }}
// Each half of the wave holds a chunk of K, and half of the sums.
typedef uint4 Rows;
typedef uint4 Columns;
#define READ_ROWS(stage, first, chunk, chunks) (stage)[PLACE((first) + LANE % 16, (chunk) + LANE / 16, chunks)]
#define READ_COLUMNS READ_ROWS
#define READ_TRANSPOSED(stage, chunk, chunks) \
    as_uint4((ushort8)({% for k in range(8) %}{{ ", " if k }}HALF_OF(stage, LANE / 16 * 8 + {{ k }}, chunk, chunks, LANE % 16){% endfor %}))
#define PACK_ROWS(rows, sums) rows = pack_eight(sums)
#define MULTIPLY_fp16(sums, rows, columns) { \
    const float8 eight = __builtin_amdgcn_wmma_f32_16x16x16_f16_w32_gfx12(as_half8(columns), as_half8(rows), AS_EIGHT(float, sums)); \
    FROM_EIGHT(sums, eight); \
}
#define OF_BYTES(rows, columns, sum) __builtin_amdgcn_wmma_i32_16x16x16_iu8_w32_gfx12(true, as_int2(columns), false, as_int2(rows), sum, false)
#define MULTIPLY_bytes(sums, rows, columns) { \
    int8 eight = OF_BYTES((rows).lo, (columns).lo, AS_EIGHT(int, sums)); \
    eight = OF_BYTES((rows).hi, (columns).hi, eight), FROM_EIGHT(sums, eight); \
}
{% endmacro %}
