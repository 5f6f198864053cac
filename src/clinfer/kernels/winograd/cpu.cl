// One work-item takes a BLOCK of patches, each the inputs of TILE x TILE outputs, and some panels of filters. It
// transforms the patches, multiplies by the transformed filters at each of their POINTS as `gemm` would, and transforms
// the products back. So a point's product does the work of several taps, and nothing but the result reaches memory.
//
// A group is the points that are multiplied by the same PLANES of weights. That is one point and one plane, unless the
// filters are stored halfway. Then it is a row of points, whose weights are made in registers from three taps.
//
// The transforms mix a patch's pixels, so each output gets the rounding error of the largest, and any NaN. A patch in
// which that could swamp an output's own window is uneven: it is kept as it is, and filtered directly.
#define SIDE (TILE + 2)
#define POINTS (SIDE * SIDE)
#define CHANNEL_VECTORS ((CHANNELS + LANES - 1) / LANES)
#define DOWN CEIL_DIVIDE(HEIGHT, TILE)
#define ACROSS CEIL_DIVIDE(WIDTH, TILE)
#define GROUP_POINTS {{ of_planes | length }}
#define GROUPS (POINTS / GROUP_POINTS)
#define EACH_OF_TILE UNROLL for (int i = 0; i < TILE_ROWS; i++) UNROLL for (int j = 0; j < TILE_VECTORS; j++)
#define FIND_PATCH(patch) \
    const index band = DIVIDE(patch, ACROSS), image = DIVIDE(band, DOWN); \
    const index top = (band - image * DOWN) * TILE, left = ((patch) - band * ACROSS) * TILE
{% for name, sums in (("inputs", of_inputs), ("row", of_row), ("column", of_column)) %}

HOOK void transform_{{ name }}(VECTOR *to, int step, const VECTOR *from) {
{% for sum in sums %}
    to[{{ loop.index0 }} * step] = {{ sum }};
{% endfor %}
}
{% endfor %}

// Magnitudes are compared as bits, by which an infinity and a NaN are the largest.
#define BITS int{{ lanes }}
#define MAGNITUDE(x) (as_int{{ lanes }}(x) & 0x7fffffff)
#define MOST_SPREAD (6 << 23)  // a factor of 64
#define LARGEST_SAFE as_int(0x1p90f)  // times a gain; the sums and the transforms cannot overflow
HOOK int largest_lane(BITS x{{ lanes }}) {
{% for half in (8, 4, 2, 1) if half < lanes %}
    const int{{ half if half > 1 }} x{{ half }} = max(x{{ 2 * half }}.lo, x{{ 2 * half }}.hi);
{% endfor %}
    return x1;
}

// Each output's window holds one of the pixels that are tried here, so those bound the smallest window from below.
HOOK bool is_uneven(OPERAND_LIST, index image, index top, index left, int largest) {
    int least = largest;
    ROLLED for (int y = TILE / 2; y <= TILE / 2 + (TILE > 2); y++)
        ROLLED for (int x = TILE / 2; x <= TILE / 2 + (TILE > 2); x++) {
            BITS own = 0;
            ROLLED for (int c = 0; c < CHANNEL_VECTORS; c++)
                own = max(own, MAGNITUDE(load_input(OPERANDS, image, LEAST(top + y, HEIGHT), LEAST(left + x, WIDTH), c) * load_gain(OPERANDS, c)));
            least = min(least, largest_lane(own));
        }
    return largest - least > MOST_SPREAD || largest > LARGEST_SAFE;
}

// One vector of filters on a patch's own pixels, which lie `step` floats apart.
HOOK void filter_directly(OPERAND_LIST, VECTOR columns[][SIDE], const float *pixels, int step, index vector) {
    VECTOR sum[TILE * TILE];
    UNROLL for (int i = 0; i < TILE * TILE; i++) sum[i] = 0;
    ROLLED for (int tap = 0; tap < 9; tap++)
        ROLLED for (long c = 0; c < CHANNELS; c++) {
            const VECTOR weight = load_tap(OPERANDS, tap, c, vector);
            UNROLL for (int i = 0; i < TILE * TILE; i++) sum[i] += pixels[((tap / 3 + i / TILE) * SIDE + tap % 3 + i % TILE) * step + c] * weight;
        }
    UNROLL for (int i = 0; i < TILE * TILE; i++) columns[i % TILE][i / TILE] = sum[i];
}

KERNEL winograd(KERNEL_ARGUMENTS) {
    FIND_OPERANDS();
    const index patches = IMAGES * DOWN * ACROSS, blocks = CEIL_DIVIDE(patches, BLOCK), item = WORK_ITEM;
    const index share = DIVIDE(item, blocks), first = (item - share * blocks) * BLOCK, count = LEAST(BLOCK, patches - first);
    // One more vector for each point keeps a patch's points from all falling in one set of the cache.
    VECTOR inputs[POINTS][BLOCK * CHANNEL_VECTORS + 1], products[POINTS][BLOCK * TILE_VECTORS + 1];
    bool is_direct[BLOCK];

    ROLLED for (index n = 0; n < count; n++) {
        FIND_PATCH(first + n);
        BITS largest = 0;
        ROLLED for (int c = 0; c < CHANNEL_VECTORS; c++) {
            VECTOR line[SIDE], columns[SIDE][SIDE];
            BITS own = 0;
            ROLLED for (int y = 0; y < SIDE; y++) {
                UNROLL for (int x = 0; x < SIDE; x++) line[x] = load_input(OPERANDS, image, top + y, left + x, c);
                UNROLL for (int x = 0; x < SIDE; x++) own = max(own, MAGNITUDE(line[x]));
                transform_inputs(&columns[0][y], SIDE, line);
            }
            largest = max(largest, MAGNITUDE(as_float{{ lanes }}(own) * load_gain(OPERANDS, c)));
            ROLLED for (int x = 0; x < SIDE; x++)
                transform_inputs(&inputs[x][n * CHANNEL_VECTORS + c], SIDE * (BLOCK * CHANNEL_VECTORS + 1), columns[x]);
        }
        if ((is_direct[n] = is_uneven(OPERANDS, image, top, left, largest_lane(largest))))
            ROLLED for (int point = 0; point < POINTS; point++)
                ROLLED for (int c = 0; c < CHANNEL_VECTORS; c++)
                    inputs[point][n * CHANNEL_VECTORS + c] = load_input(OPERANDS, image, top + point / SIDE, left + point % SIDE, c);
    }
    // Whatever was there might be subnormal, and slow.
    ROLLED for (int point = 0; point < POINTS; point++)
        ROLLED for (index at = count * CHANNEL_VECTORS; at < CEIL_DIVIDE(count, TILE_ROWS) * TILE_ROWS * CHANNEL_VECTORS; at++) inputs[point][at] = 0;

    ROLLED for (index panel = share * BLOCK_PANELS; panel < (share + 1) * BLOCK_PANELS; panel++) {
        ROLLED for (int group = 0; group < GROUPS; group++) {
            global const VECTOR *weights = find_weights(OPERANDS, panel, group * PLANES);
            // The next group's weights are asked for at an even pace, so that memory is never idle.
            const bool is_last = group == GROUPS - 1 && (panel + 1) * TILE_VECTORS >= VECTORS;
            global const char *coming = (global const char *)(weights + !is_last * PLANES * CHANNELS * TILE_VECTORS);
            ROLLED for (long start = 0; start < CHANNELS; start += CHUNK) {
{% for weight in of_planes %}
                ROLLED for (index n = 0; n < count; n += TILE_ROWS) {
                    const int point = group * GROUP_POINTS + {{ loop.index0 }};
                    const float *own = (const float *)&inputs[point][n * CHANNEL_VECTORS];
                    VECTOR sum[TILE_ROWS][TILE_VECTORS], weight[TILE_VECTORS], from[PLANES];
                    EACH_OF_TILE sum[i][j] = 0;
                    if (start > 0) EACH_OF_TILE sum[i][j] = products[point][(n + i) * TILE_VECTORS + j];
                    ROLLED for (long c = start; c < LEAST(start + CHUNK, CHANNELS); c++) {
                        UNROLL for (int j = 0; j < PREFETCHES; j++, coming += PACE) PREFETCH(coming);
                        UNROLL for (int j = 0; j < TILE_VECTORS; j++) {
                            UNROLL for (int plane = 0; plane < PLANES; plane++) from[plane] = weights[(plane * CHANNELS + c) * TILE_VECTORS + j];
                            weight[j] = {{ weight }};
                        }
                        EACH_OF_TILE sum[i][j] += own[i * CHANNEL_VECTORS * LANES + c] * weight[j];
                    }
                    EACH_OF_TILE products[point][(n + i) * TILE_VECTORS + j] = sum[i][j];
                }
{% endfor %}
            }
        }

        ROLLED for (index n = 0; n < count; n++) {
            FIND_PATCH(first + n);
            ROLLED for (int j = 0; j < LEAST(TILE_VECTORS, VECTORS - panel * TILE_VECTORS); j++) {
                VECTOR line[SIDE], columns[TILE][SIDE];
                if (is_direct[n])
                    filter_directly(OPERANDS, columns, (const float *)&inputs[0][n * CHANNEL_VECTORS], sizeof(inputs[0]) / 4, panel * TILE_VECTORS + j);
                else ROLLED for (int y = 0; y < SIDE; y++) {
                    UNROLL for (int x = 0; x < SIDE; x++) line[x] = products[y * SIDE + x][n * TILE_VECTORS + j];
                    transform_row(&columns[0][y], SIDE, line);
                }
                ROLLED for (int x = 0; x < LEAST(TILE, WIDTH - left); x++) {
                    transform_column(line, 1, columns[x]);
                    if (is_direct[n]) UNROLL for (int y = 0; y < TILE; y++) line[y] = columns[x][y];
                    UNROLL for (int y = 0; y < TILE; y++)
                        if (top + y < HEIGHT) store(OPERANDS, image, top + y, left + x, panel * TILE_VECTORS + j, line[y]);
                }
            }
        }
    }
}
