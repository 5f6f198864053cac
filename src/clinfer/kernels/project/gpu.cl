{% from "kernels/project/runs.cl" import add_run, in_part, sums %}
// One work-group computes a panel of one row of the result, so that even a small matrix fills the device. Its
// work-items are SLICES that each take every SLICES-th run of K for four columns, and add up their sums at the end.
// A step's share of x passes through local memory, since slices would read it with a wide stride.
#define PADDED_RUN (RUN / 4 + 1)
{% for part in parts %}{% for matrix in part.matrices %}

{{ add_run(matrix, part.vectors, "local", 1) }}
{%- endfor %}{% endfor %}

KERNEL project(KERNEL_ARGUMENTS) {
    FIND_OPERANDS();
    local float4 x[SLICES * PADDED_RUN], tree[SUMS][GROUP_SIZE];
    local float square_tree[GROUP_SIZE];
    const index tile = DIVIDE(get_group_id(0), ROWS), row = get_group_id(0) - tile * ROWS;
    const uint item = get_local_id(0), slice = item / TILE_VECTORS, across = item % TILE_VECTORS;

    float4 sum[SUMS], squares = 0;
    UNROLL for (int n = 0; n < SUMS; n++) sum[n] = 0;
    ROLLED for (index first_run = 0; first_run < DEPTH / RUN; first_run += SLICES) {
        UNROLL for (uint i = 0; i < RUN / 4 / TILE_VECTORS; i++) {
            const uint place = i * GROUP_SIZE + item;
            const index k = first_run * (RUN / 4) + place;
            if (DEPTH % (SLICES * RUN) == 0 || k < DEPTH / 4) {
                const float4 raw = load_x(OPERANDS, row, k);
                x[place + place / (RUN / 4)] = raw{{ " * load_gain(OPERANDS, k)" if epsilon is not none }};
                squares += raw * raw;
            }
        }
        barrier(CLK_LOCAL_MEM_FENCE);
        if (DEPTH % (SLICES * RUN) == 0 || first_run + slice < DEPTH / RUN) {
            local const float *own = (local const float *)(x + slice * PADDED_RUN);
{% for part in parts %}{% for matrix in part.matrices %}
            {{ in_part(part) }}
                add_run{{ matrix.name }}(OPERANDS, sum + {{ loop.index0 }}, (tile - {{ part.first_tile }}) * TILE_VECTORS + across, first_run + slice, own);
{% endfor %}{% endfor %}
        }
        barrier(CLK_LOCAL_MEM_FENCE);
    }

    UNROLL for (int n = 0; n < SUMS; n++) tree[n][item] = sum[n];
    square_tree[item] = squares.x + squares.y + squares.z + squares.w;
    barrier(CLK_LOCAL_MEM_FENCE);
    UNROLL for (uint reach = GROUP_SIZE / 2; reach >= TILE_VECTORS; reach /= 2) {
        if (item < reach) {
            UNROLL for (int n = 0; n < SUMS; n++) tree[n][item] += tree[n][item + reach];
            square_tree[item] += square_tree[item + reach];
        }
        barrier(CLK_LOCAL_MEM_FENCE);
    }
    if (slice > 0) return;
{% if epsilon is none %}
    const float factor = 1;
{% else %}
    float total = 0;
    UNROLL for (int i = 0; i < TILE_VECTORS; i++) total += square_tree[i];
    const float factor = 1 / sqrt(total / DEPTH + {{ "%e" % epsilon }}f);
{% endif %}
{% for part in parts %}
    {{ in_part(part) }} {
        const index vector = (tile - {{ part.first_tile }}) * TILE_VECTORS + across;
        if (vector < {{ part.vectors }}) store(OPERANDS, row, {{ part.first_vector }} + vector{{ sums(part, "tree[%d][item] * factor") }});
    }
{% endfor %}
}
