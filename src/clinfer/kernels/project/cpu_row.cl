{% from "kernels/project/runs.cl" import in_part, sums, total_of_group %}
// One work-item computes a strip of tiles in one row of the result. Each weight is used once, so it goes from memory
// through a register into its sum.
{% for part in parts %}{% for matrix in part.matrices %}
{% set n, spans, runs, groups = matrix.name, matrix.walk.spans, matrix.walk.runs, matrix.firsts | length %}
{% set column = "LEAST(first_vector + j, %d)" % (part.vectors - 1) %}

// A tile is too short for the CPU to notice a stream in it, so each run sends for its share of the next tile.
HOOK void prefetch_next_tile{{ n }}(OPERAND_LIST, index matrix, index first_vector, index run) {
    if (first_vector + 2 * TILE_VECTORS > {{ part.vectors }}) return;
    const int columns = TILE_VECTORS * LANES;
{% for hook, row_bytes in matrix.fields %}
{% set share = "(%s * columns / (DEPTH / RUN))" % row_bytes %}
    UNROLL for (int at = 0; at < {{ share }}; at += 64)
        PREFETCH({{ hook }}(OPERANDS, matrix, DIVIDE(first_vector * LANES, 16)) + {{ row_bytes }} * columns + run * {{ share }} + at);
{% endfor %}
}

// Groups 32 apart that share many words take turns in a rolled loop, or a compiler would spill the words that it kept
// for the later ones. A group on its own sums odd and even products apart, so fewer wait for the one before.
HOOK void multiply_groups{{ n }}(OPERAND_LIST, VECTOR dots[][TILE_VECTORS], index matrix, index first_vector, index block, index own, const float *x, int first) {
    const int spans = {{ spans }};
    VECTOR sum[{{ [2, spans] | max }}][TILE_VECTORS] = {0};
    {{ "ROLLED" if spans > 1 else "UNROLL" }} for (int word = 0; word < {{ matrix.group }} / 4; word++)
        UNROLL for (int span = 0; span < spans; span++)
            UNROLL for (int i = 0; i < 4; i++)
                UNROLL for (int j = 0; j < TILE_VECTORS; j++)
                    sum[spans > 1 ? span : i % 2][j] += x[first + 32 * span + 4 * word + i]
                        * codes{{ n }}(OPERANDS, matrix, {{ column }}, block, own, first / 32 + span, first % 32 / 4 + word, i);
    UNROLL for (int span = 0; span < spans; span++)
        UNROLL for (int j = 0; j < TILE_VECTORS; j++)
            dots[(first + 32 * span) / {{ matrix.group }}][j] = spans > 1 ? sum[span][j] : sum[0][j] + sum[1][j];
}

// Its groups are scaled at the end, where the shifts that decode their scales are constant.
HOOK void add_block{{ n }}(OPERAND_LIST, VECTOR *sum, index matrix, index first_vector, index block, const float *x, const float *totals) {
    VECTOR dots[{{ runs }}][{{ groups }}][TILE_VECTORS];
    {{ "UNROLL" if spans > 1 else "ROLLED" }} for (index own = 0; own < {{ runs }}; own++) {
        const index run = block * {{ runs }} + own;
        prefetch_next_tile{{ n }}(OPERANDS, matrix, first_vector, run);
        // Spelled out, since a compiler may refuse to unroll so much.
{% for first in matrix.firsts if first % (32 * spans) < 32 %}
        multiply_groups{{ n }}(OPERANDS, dots[own], matrix, first_vector, block, own, x + run * RUN, {{ first }});
{% endfor %}
    }
{% set at = "%d(OPERANDS, matrix, %s, block, own, first / 32, first %% 32 / 4, 0)" % (n, column) %}
    UNROLL for (int own = 0; own < {{ runs }}; own++)
        UNROLL for (int group = 0; group < {{ groups }}; group++)
            UNROLL for (int j = 0; j < TILE_VECTORS; j++) {
                const int first = group * {{ matrix.group }};
                sum[j] += dots[own][group][j]{{ " * scales" + at if matrix.has_scales }};
{% if matrix.has_offsets %}
                sum[j] += totals[(block * {{ runs }} + own) * {{ groups }} + group] * offsets{{ at }};
{% endif %}
            }
}
{% endfor %}{% endfor %}

KERNEL project(KERNEL_ARGUMENTS) {
    FIND_OPERANDS();
    const index item = WORK_ITEM, strip = DIVIDE(item, ROWS), row = item - strip * ROWS, matrix = matrix_for(OPERANDS, row);

    VECTOR x[DEPTH / LANES], squares = 0;
    ROLLED for (index k = 0; k < DEPTH / LANES; k++) {
        const VECTOR raw = load_x(OPERANDS, row, k);
        x[k] = raw{{ " * load_gain(OPERANDS, k)" if epsilon is not none }};
        squares += raw * raw;
    }
    const float square = squares.s{{ "0123456789abcdef"[:lanes] | join(" + squares.s") }};
    float factor = {{ 1 if epsilon is none else "1 / sqrt(square / DEPTH + %ef)" % epsilon }};
{% set patterns = parts | sum("matrices", []) | map(attribute="heights") | select | unique | list %}
{% if patterns %}

    // Codes are converted where they lie in their words, so x is lowered by their heights. A tiny x would underflow.
    if (square < 0x1p-64f) {
        ROLLED for (index k = 0; k < DEPTH / LANES; k++) x[k] *= 0x1p32f;
        factor *= 0x1p-32f;
    }
{% endif %}
{% for heights in patterns %}
{% set n = loop.index0 %}
    const float units{{ n }}[] = {0x1p-{{ heights | join("f, 0x1p-") }}f};
    VECTOR lowered{{ n }}[DEPTH / LANES];
    ROLLED for (index k = 0; k < DEPTH / LANES; k++) lowered{{ n }}[k] = x[k] * vload{{ lanes }}(k % ({{ heights | length }} / LANES), units{{ n }});
{% endfor %}
{% for group in parts | sum("matrices", []) | selectattr("has_offsets") | map(attribute="group") | unique %}

    float totals{{ group }}[DEPTH / {{ group }}];
    ROLLED for (index group = 0; group < DEPTH / {{ group }}; group++) {
{{ total_of_group(group, "(const float *)x + group * %d" % group) | indent(first=true) }}
        totals{{ group }}[group] = total;
    }
{% endfor %}

    ROLLED for (index tile = strip * STRIP; tile < LEAST((strip + 1) * STRIP, TILES); tile++) {
        VECTOR sum[SUMS][TILE_VECTORS];
        UNROLL for (int n = 0; n < SUMS; n++)
            UNROLL for (int j = 0; j < TILE_VECTORS; j++) sum[n][j] = 0;
{% for part in parts %}

        {{ in_part(part) }} {
            const index first_vector = (tile - {{ part.first_tile }}) * TILE_VECTORS;
{% for matrix in part.matrices %}
            ROLLED for (index block = 0; block < DEPTH / RUN / {{ matrix.walk.runs }}; block++)
                add_block{{ matrix.name }}(OPERANDS, sum[{{ loop.index0 }}], matrix, first_vector, block, (const float *){{ "lowered%d" % patterns.index(matrix.heights) if matrix.heights else "x" }}, {{ "totals%d" % matrix.group if matrix.has_offsets else 0 }});
{% endfor %}
            UNROLL for (int j = 0; j < TILE_VECTORS; j++)
                if (first_vector + j < {{ part.vectors }})
                    store(OPERANDS, row, {{ part.first_vector }} + first_vector + j{{ sums(part, "sum[%d][j] * factor") }});
        }
{% endfor %}
    }
}
