// The last of three launches, after the patches' transform and their products with the filters, one for each point.
// One work-item transforms a patch's products back, for one vector of filters.
#define SIDE (TILE + 2)
#define EACH(i, count) UNROLL for (int i = 0; i < (count); i++)
#define MOST_CANCELLED 1024

HOOK void transform_back(float4 *to, const float4 *from) {
{% for sum in sums %}
    to[{{ loop.index0 }}] = {{ sum }};
{% endfor %}
}

HOOK float largest(float4 x) { return fmax(fmax(x.x, x.y), fmax(x.z, x.w)); }

HOOK float4 directly(OPERAND_LIST, index image, index y, index x, index vector) {
    float4 sum = 0;
    ROLLED for (int tap = 0; tap < 9; tap++) {
        float4 part = 0;
        ROLLED for (index c = 0; c < CHANNELS; c++) part += load_input(OPERANDS, image, y + tap / 3, x + tap % 3, c) * load_tap(OPERANDS, tap, c, vector);
        sum += part;
    }
    return sum;
}

KERNEL winograd(KERNEL_ARGUMENTS) {
    FIND_OPERANDS();
    const index item = WORK_ITEM, across = CEIL_DIVIDE(WIDTH, TILE), down = CEIL_DIVIDE(HEIGHT, TILE);
    const index patch = DIVIDE(item, VECTORS), band = DIVIDE(patch, across), image = DIVIDE(band, down);
    const index vector = item - patch * VECTORS, top = (band - image * down) * TILE, left = (patch - band * across) * TILE;
    if (image >= IMAGES) return;

    float4 rows[SIDE][TILE];
    float sizes[TILE][TILE] = {0};  // of the largest product that each output takes
    EACH(i, SIDE) {
        float4 products[SIDE];
        EACH(j, SIDE) products[j] = load_product(OPERANDS, i * SIDE + j, patch, vector);
        EACH(j, SIDE) EACH(y, TILE) EACH(x, TILE)
            if (y <= i && i < y + 3 && x <= j && j < x + 3) sizes[y][x] = fmax(sizes[y][x], largest(fabs(products[j])));
        transform_back(rows[i], products);
    }
    EACH(j, TILE) {
        float4 column[SIDE], sums[TILE];
        EACH(i, SIDE) column[i] = rows[i][j];
        transform_back(sums, column);
        EACH(i, TILE) if (top + i < HEIGHT && left + j < WIDTH) {
            // An infinity gives NaNs, and a huge pixel under a weight of 0 leaves its rounding error.
            const bool is_sound = all(isfinite(sums[i])) && sizes[i][j] <= MOST_CANCELLED * largest(fabs(sums[i]));
            store(OPERANDS, image, top + i, left + j, vector, is_sound ? sums[i] : directly(OPERANDS, image, top + i, left + j, vector));
        }
    }
}
