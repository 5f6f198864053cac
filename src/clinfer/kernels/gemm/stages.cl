// A step through K in local memory. An operand is copied there as it is or, if it must be converted or decoded, passes
// through registers. K is counted in chunks of 16 bytes, so halves, floats and bytes take the same path.
{% include "kernels/chunks.cl" %}

{{ staging | join("\n") }}
#define DEPTH_CHUNKS CEIL_DIVIDE(DEPTH, CHUNK)
#define STAGE ((TILE_ROWS + TILE_COLUMNS) * TILE_CHUNKS)
#define WARPS_DOWN (TILE_ROWS / WARP_ROWS)
#define WARPS_ACROSS (TILE_COLUMNS / WARP_COLUMNS)
#define PAIRS (TILE_CHUNKS / SLICES / 2)
#define DOWN (WARP_ROWS / UNIT_ROWS)
#define ACROSS (WARP_COLUMNS / 16)
#define HELD(width) (4 * TURNS((width) / 4 * TILE_CHUNKS) + TURNS((width) * TILE_CHUNKS))
#define EACH_BLOCK(i, j) UNROLL for (int i = 0; i < DOWN; i++) UNROLL for (int j = 0; j < ACROSS; j++)
{% macro operand(name, way, width, extent) %}

// Past the edge of the matrix it repeats what is not stored anyway; past the end of K it gives zeros.
HOOK void fetch_{{ name }}(OPERAND_LIST, local uint4 *stage, uint4 *held, index batch, index first, index step) {
{% if way == "copied along k" %}
    SHARE_OUT(turn, place, {{ width }} * TILE_CHUNKS) {
        const uint line = place / TILE_CHUNKS, own = place % TILE_CHUNKS;
        const index chunk = step * TILE_CHUNKS + own;
        copy_{{ name }}(OPERANDS, batch, LEAST(first + (index)line, {{ extent }} - 1), chunk, stage + PLACE(line, own, TILE_CHUNKS), chunk < DEPTH_CHUNKS);
    }
{% elif way == "copied along x" %}
    SHARE_OUT(turn, place, {{ width }} * TILE_CHUNKS) {
        const uint line = place / ({{ width }} / 8), own = place % ({{ width }} / 8);
        const index x = LEAST(DIVIDE(first, 8) + (index)own, DIVIDE({{ extent }} - 1, 8)), k = step * TILE_CHUNKS * 8 + line;
        copy_{{ name }}(OPERANDS, batch, x, k, stage + PLACE_ALONG_X(line, own), k < DEPTH);
    }
{% elif way == "loaded along k" %}
    SHARE_OUT(turn, place, {{ width }} * TILE_CHUNKS) {
        const index x = LEAST(first + (index)(place / TILE_CHUNKS), {{ extent }} - 1), chunk = step * TILE_CHUNKS + place % TILE_CHUNKS;
        const uint4 loaded = as_uint4({{ "chunk_of" if kind == "fp16" else "load" }}_{{ name }}(OPERANDS, batch, x, LEAST(chunk, DEPTH_CHUNKS - 1)));
        held[turn] = DEPTH_CHUNKS % TILE_CHUNKS == 0 || chunk < DEPTH_CHUNKS ? loaded : (uint4)0;
    }
{% else %}
    // A chunk of each of four lines. With `k` a constant, packed weights load each word and each scale once.
    SHARE_OUT(turn, place, {{ width }} / 4 * TILE_CHUNKS) {
        const index x = LEAST(DIVIDE(first, 4) + (index)(place % 4 + place / (4 * TILE_CHUNKS) * 4), DIVIDE({{ extent }} - 1, 4));
        const index chunk = step * TILE_CHUNKS + place / 4 % TILE_CHUNKS, last = LEAST(chunk, DEPTH_CHUNKS - 1);
        VECTOR lines[CHUNK];
        UNROLL for (int k = 0; k < CHUNK; k++)
            lines[k] = DEPTH % (CHUNK * TILE_CHUNKS) == 0 || chunk * CHUNK + k < DEPTH ? load_{{ name }}(OPERANDS, batch, x, last, k) : (VECTOR)0;
{% for lane in range(4) %}
        held[4 * turn + {{ lane }}] = PACK(({{ chunk_type }})({% for k in range(chunk) %}{{ ", " if k }}lines[{{ k }}].s{{ lane }}{% endfor %}));
{% endfor %}
    }
{% endif %}
}

HOOK void finish_{{ name }}(local uint4 *stage, const uint4 *held) {
{% if way == "loaded along k" %}
    SHARE_OUT(turn, place, {{ width }} * TILE_CHUNKS) stage[PLACE(place / TILE_CHUNKS, place % TILE_CHUNKS, TILE_CHUNKS)] = held[turn];
{% elif way == "loaded along x" %}
    SHARE_OUT(turn, place, {{ width }} / 4 * TILE_CHUNKS)
        UNROLL for (int i = 0; i < 4; i++)
            stage[PLACE(4 * (place % 4 + place / (4 * TILE_CHUNKS) * 4) + i, place / 4 % TILE_CHUNKS, TILE_CHUNKS)] = held[4 * turn + i];
{% endif %}
}
{% endmacro %}
{{ operand("a", a_way, "TILE_ROWS", "ROWS") }}
{{- operand("b", b_way, "TILE_COLUMNS", "COLUMNS") }}

#define FETCH(stage, step) \
    fetch_a(OPERANDS, stage, held_a, batch, first_row, step), fetch_b(OPERANDS, (stage) + TILE_ROWS * TILE_CHUNKS, held_b, batch, first_column, step); \
    END_BATCH_OF_COPIES()
#define FINISH(stage) finish_a(stage, held_a), finish_b((stage) + TILE_ROWS * TILE_CHUNKS, held_b)
