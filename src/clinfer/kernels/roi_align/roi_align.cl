// One work-item pools one bin: on a GPU for one vector of channels, and on a CPU for each in turn. It reads only the
// pixels under the bin, and drops those that have no weight, so nothing else can reach the result.

// A bin's `count` samples along one axis. Only the `visited` ones from `first` on can lie in the image.
typedef struct { SCALAR start, length, count, first; index visited; } Samples;

HOOK Samples samples_of(SCALAR start, SCALAR length, index size) {
    if (SAMPLES > 0) return (Samples){start, length, SAMPLES, 0, SAMPLES};
    // They are half a pixel apart or more, which bounds the work for a region that is far larger than its image.
    const SCALAR count = ceil(length), first = fmax(floor((-1 - start) * count / length) - 1, (SCALAR)0);
    return (Samples){start, length, count, first, (index)fmin(fmax(count - first, (SCALAR)0), (SCALAR)size * 2 + 8)};
}

// The two pixels around a sample. Outside the image, neither has any weight.
typedef struct { index at[2]; SCALAR weight[2]; } Taps;

HOOK Taps taps_of(Samples samples, index number, index size) {
    const SCALAR at = samples.start + (samples.first + number + 0.5f) * samples.length / samples.count;
    if (!(at >= -1 && at <= size)) return (Taps){ {0, 0}, {0, 0} };
    const index low = LEAST((index)at, size - 1) * (at > 0);
    const SCALAR beyond = low < size - 1 && at > 0 ? at - low : 0;
    return (Taps){ {low, LEAST(low + 1, size - 1)}, {1 - beyond, beyond} };
}

KERNEL roi_align(KERNEL_ARGUMENTS) {
    FIND_OPERANDS();
    const index item = get_global_id(0), bin = DIVIDE(item, ITEMS_PER_BIN), line = DIVIDE(bin, COLUMNS);
    const index region = DIVIDE(line, ROWS), row = line - region * ROWS, column = bin - line * COLUMNS;
    if (bin >= BINS) return;
    global const SCALAR *box = boxes + 4 * region;
    const SCALAR height = box[2] / ROWS, width = box[3] / COLUMNS;
    const Samples down = samples_of(box[0] + row * height, height, HEIGHT), across = samples_of(box[1] + column * width, width, WIDTH);
    const bool is_whole = down.visited == down.count && across.visited == across.count && down.visited > 0 && across.visited > 0;

    ROLLED for (index vector = item - bin * ITEMS_PER_BIN; vector < VECTORS; vector += ITEMS_PER_BIN) {
        VECTOR pooled = TAKES_MAXIMUM && is_whole ? -INFINITY : 0;
        ROLLED for (index i = 0; i < down.visited; i++) {
            const Taps y = taps_of(down, i, HEIGHT);
            ROLLED for (index j = 0; j < across.visited; j++) {
                const Taps x = taps_of(across, j, WIDTH);
                UNROLL for (int corner = 0; corner < 4; corner++) {
                    const SCALAR weight = y.weight[corner / 2] * x.weight[corner % 2];
                    const VECTOR pixel = load_pixel(OPERANDS, images[region], y.at[corner / 2], x.at[corner % 2], vector);
                    const VECTOR term = weight == 0 ? (VECTOR)0 : weight * pixel;
                    pooled = COMBINE(pooled, term);
                }
            }
        }
        store(OPERANDS, region, row, column, vector, TAKES_MAXIMUM ? pooled : pooled / fmax(down.count * across.count, (SCALAR)1));
    }
}
