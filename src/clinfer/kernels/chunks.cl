// For kernels with a matrix unit, whose macros codegen/capabilities/probes.cl describes. A chunk is 16 bytes.
#define LANE ((uint)get_local_id(0) % WARP)
#define BLOCK_PAIRS (8 * UNIT_ROWS / WARP)
#define EACH_PAIR(pair) UNROLL for (int pair = 0; pair < BLOCK_PAIRS; pair++)

// Where a chunk of a line lies in local memory. Swapping a line's chunks about puts those of 8 neighbouring lines, which
// are read at once, in different banks.
#define PLACE(line, chunk, chunks) ((line) * (chunks) + ((chunk) ^ (line) * LEAST(chunks, 8) / 8 % LEAST(chunks, 8)))

// The statement that follows runs for the work-item's share of `count` places.
#define TURNS(count) (((count) + GROUP_SIZE - 1) / GROUP_SIZE)
#define SHARE_OUT(turn, place, count) \
    UNROLL for (uint turn = 0, place = get_local_id(0); turn < TURNS(count); turn++, place += GROUP_SIZE) \
        if ((count) % GROUP_SIZE == 0 || place < (count))

HOOK uint4 pack_chunk(float8 x) { return (uint4)(pack_halves(x.s01), pack_halves(x.s23), pack_halves(x.s45), pack_halves(x.s67)); }
