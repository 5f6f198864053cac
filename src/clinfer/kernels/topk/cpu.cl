{% from "kernels/topk/keys.cl" import key_function with context %}
// One work-item takes whole rows. It lists a row's elements as candidates, and whenever the list is full keeps only the
// best K. From then on an element must beat the worst of those, so most vectors cost one comparison.
//
// The list stays in the order of the row, which settles ties, until a stable sort at the end.
#define LANES {{ lanes }}
#define SHORTEST_RADIX_SORT 48
#define DIGIT(key, shift) ((uint)((key) >> (shift)) & 255)

{{ key_function("key_of") }}
{{ key_function("keys_of", lanes) }}
// Keeps the K lowest keys, and returns the highest of them.
static KEY keep_best(OPERAND_LIST, global KEY *keys, global index *places, index count) {
    KEY limit = 0, known = 0;
    index wanted = K;  // of the keys that start as `limit` does
    for (int shift = KEY_BITS - 8; shift >= 0; shift -= 8) {
        index counts[256] = {0};
        for (index i = 0; i < count; i++) counts[DIGIT(keys[i], shift)] += (keys[i] & known) == limit;
        int digit = 0;
        while (counts[digit] < wanted) wanted -= counts[digit++];
        limit |= (KEY)digit << shift;
        known |= (KEY)255 << shift;
    }
    for (index i = 0, kept = 0; i < count; i++) {
        const KEY key = keys[i];
        keys[kept] = key;
        places[kept] = places[i];
        wanted -= key == limit;
        kept += key < limit || (key == limit && wanted >= 0);
    }
    return limit;
}

// Sorts the first K entries, with the CAPACITY entries after the list as room. Returns where they start now.
static index sort_best(OPERAND_LIST, global KEY *keys, global index *places) {
    if (K < SHORTEST_RADIX_SORT) {
        for (index i = 1; i < K; i++) {
            const KEY key = keys[i];
            const index place = places[i];
            index to = i;
            for (; to > 0 && keys[to - 1] > key; to--) keys[to] = keys[to - 1], places[to] = places[to - 1];
            keys[to] = key, places[to] = place;
        }
        return 0;
    }
    index from = 0;
    for (int shift = 0; shift < KEY_BITS; shift += 8, from = CAPACITY - from) {
        index next[256] = {0};
        for (index i = from; i < from + K; i++) next[DIGIT(keys[i], shift)]++;
        for (index digit = 0, end = CAPACITY - from; digit < 256; digit++) end += next[digit], next[digit] = end - next[digit];
        for (index i = from; i < from + K; i++) {
            const index to = next[DIGIT(keys[i], shift)]++;
            keys[to] = keys[i], places[to] = places[i];
        }
    }
    return from;
}

KERNEL topk(KERNEL_ARGUMENTS) {
    FIND_OPERANDS();
    global KEY *keys = all_keys + get_global_id(0) * 2 * CAPACITY;
    global index *places = all_places + get_global_id(0) * 2 * CAPACITY;

    for (index row = get_global_id(0); row < ROWS; row += get_global_size(0)) {
        global const {{ element }} *x = elements + row * LENGTH;
        index count = LEAST(LENGTH, CAPACITY), place = 0;
        for (; place < count; place++) keys[place] = key_of(x[place]), places[place] = place;

        while (count > K) {
            const KEY limit = keep_best(OPERANDS, keys, places, count);
            for (count = K; place < LENGTH && count + LANES <= CAPACITY;) {
                while (place + LANES <= LENGTH && !any(keys_of(vload{{ lanes }}(0, x + place)) < limit)) place += LANES;
                for (const index end = LEAST(place + LANES, LENGTH); place < end; place++) {
                    keys[count] = key_of(x[place]), places[count] = place;
                    count += keys[count] < limit;
                }
            }
        }

        global const index *best = places + sort_best(OPERANDS, keys, places);
        for (index i = 0; i < K; i++) values[row * K + i] = x[best[i]], indices[row * K + i] = best[i];
    }
}
