// One work-item pools one bin: on a GPU for one vector of channels, and on a CPU for each in turn. It reads only the
// pixels under the bin, and drops those that have no weight, so nothing else can reach the result.

// A bin's `count` samples along one axis. Only the `visited` ones from `first` on can lie in the image.
typedef struct { SCALAR start, length, count, first; index visited; } Samples;

// Structs come back through pointers, since Oclgrind cannot inline a function that returns one.
HOOK void find_samples(Samples *found, SCALAR start, SCALAR length, index size) {
    // They are half a pixel apart or more, which bounds the work for a region that is far larger than its image.
    const SCALAR count = ceil(length), first = fmax(floor((-1 - start) * count / length) - 1, (SCALAR)0);
    if (SAMPLES > 0) *found = (Samples){start, length, SAMPLES, 0, SAMPLES};
    else *found = (Samples){start, length, count, first, (index)fmin(fmax(count - first, (SCALAR)0), (SCALAR)size * 2 + 8)};
}

// The two pixels around a sample. Outside the image, neither has any weight.
typedef struct { index at[2]; SCALAR weight[2]; } Taps;

HOOK void find_taps(Taps *found, const Samples *samples, index number, index size) {
    const SCALAR at = samples->start + (samples->first + number + 0.5f) * samples->length / samples->count;
    *found = (Taps){ {0, 0}, {0, 0} };
    if (!(at >= -1 && at <= size)) return;
    const index low = LEAST((index)at, size - 1) * (at > 0);
    const SCALAR beyond = low < size - 1 && at > 0 ? at - low : 0;
    *found = (Taps){ {low, LEAST(low + 1, size - 1)}, {1 - beyond, beyond} };
}

KERNEL roi_align(KERNEL_ARGUMENTS) {
    FIND_OPERANDS();
    const index item = WORK_ITEM, bin = DIVIDE(item, ITEMS_PER_BIN), line = DIVIDE(bin, COLUMNS);
    const index region = DIVIDE(line, ROWS), row = line - region * ROWS, column = bin - line * COLUMNS;
    if (bin >= BINS) return;
    global const SCALAR *box = boxes + 4 * region;
    const SCALAR height = box[2] / ROWS, width = box[3] / COLUMNS;
    Samples down, across;
    Taps y, x;
    find_samples(&down, box[0] + row * height, height, HEIGHT);
    find_samples(&across, box[1] + column * width, width, WIDTH);
    const bool is_whole = down.visited == down.count && across.visited == across.count && down.visited > 0 && across.visited > 0;

    ROLLED for (index vector = item - bin * ITEMS_PER_BIN; vector < VECTORS; vector += ITEMS_PER_BIN) {
        VECTOR pooled = TAKES_MAXIMUM && is_whole ? -INFINITY : 0;
        ROLLED for (index i = 0; i < down.visited; i++) {
            find_taps(&y, &down, i, HEIGHT);
            ROLLED for (index j = 0; j < across.visited; j++) {
                find_taps(&x, &across, j, WIDTH);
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
