{# By the extensions of Intel's own driver. #}
{% from "codegen/capabilities/standard.cl" import plain_unit %}

{% macro shuffle(lanes) %}
#define SUB_GROUP get_max_sub_group_size()
#define SWAP(x, bits) intel_sub_group_shuffle_xor(x, (uint)(bits))
{% endmacro %}

{# A lane's share of a line of 32 bytes is a `part`. #}
{% macro dpas(warp, part) %}
// The instruction leaves a column of its result with a lane, so it is given the transposed product: its A is eight of
// our columns, of each of which a lane holds its share of K, and its B is our rows.
#define WARP {{ warp }}
#define UNIT_ROWS {{ warp }}
#undef WARP_ATTRIBUTE
#define WARP_ATTRIBUTE __attribute__((intel_reqd_sub_group_size({{ warp }})))
{{ plain_unit() }}
#define FOLD_ROW(x, fold)
typedef uint8 Rows;
typedef u{{ part }}16 Columns;
#define READ_ROWS(stage, first, chunk, chunks) \
    (uint8)((stage)[PLACE((first) + LANE, chunk, chunks)], (stage)[PLACE((first) + LANE, (chunk) + 1, chunks)])
#define SHARE_OF(stage, line, chunk, chunks) \
    ((local const u{{ part }} *)((stage) + PLACE(line, (chunk) + LANE / (WARP / 2), chunks)))[LANE % (WARP / 2)]
#define READ_COLUMNS(stage, first, chunk, chunks) \
    (Columns)({% for n in range(16) %}{{ ", " if n }}SHARE_OF(stage, (first) + {{ n }}, chunk, chunks){% endfor %})
#define LINE_OF(stage, line, chunk, chunks) as_ushort16((uint8)((stage)[PLACE(line, chunk, chunks)], (stage)[PLACE(line, (chunk) + 1, chunks)]))
#define PACK_ROWS(rows, sums) rows = (uint8)(pack_eight(sums), pack_eight((sums) + 4))
#define MULTIPLY_BY(instruction, type, sums, rows, columns) { \
    const type##8 low = instruction(as_{{ part }}8((columns).lo), rows, AS_EIGHT(type, sums)); \
    const type##8 high = instruction(as_{{ part }}8((columns).hi), rows, AS_EIGHT(type, (sums) + 4)); \
    FROM_EIGHT(sums, low), FROM_EIGHT((sums) + 4, high); \
}
#define MULTIPLY_fp16(sums, rows, columns) MULTIPLY_BY(intel_sub_group_f16_f16_matrix_mad_k16, float, sums, as_int8(rows), columns)
#define MULTIPLY_bytes(sums, rows, columns) MULTIPLY_BY(intel_sub_group_i8_u8_matrix_mad_k32, int, sums, rows, columns)
{% endmacro %}

{% macro matrix_8(lanes) %}
{{ dpas(8, "int") }}
#define READ_TRANSPOSED(stage, chunk, chunks) upsample(LINE_OF(stage, 2 * LANE + 1, chunk, chunks), LINE_OF(stage, 2 * LANE, chunk, chunks))
{% endmacro %}

{% macro matrix_16(lanes) %}
{{ dpas(16, "short") }}
#define READ_TRANSPOSED(stage, chunk, chunks) LINE_OF(stage, LANE, chunk, chunks)
{% endmacro %}
