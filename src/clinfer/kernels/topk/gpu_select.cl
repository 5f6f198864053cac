// One work-group keeps the K lowest entries of one chunk of a row's list. An entry's key and then its place form one
// number, which no other entry shares. Each pass counts the next byte of the entries that are still in question, and
// finds the value of that byte in the K-th. Once all that are left are wanted, most often after two or three passes,
// they and the entries below them are the result.
{% include "kernels/topk/gpu_lists.cl" %}

#define KEY_BYTES (KEY_BITS / 8)
#define PLACE_BYTES ((int)sizeof(index))

KERNEL topk(KERNEL_ARGUMENTS) {
    FIND_OPERANDS();
    const int item = LOCAL_ID;
    const index group = WORK_GROUP, row = DIVIDE(group, CHUNKS), chunk = group - row * CHUNKS;
{% if is_last %}
    LOCAL(KEY, kept_keys, CAPACITY);
    LOCAL(index, kept_places, CAPACITY);
    for (int i = item; i < CAPACITY; i += GROUP_SIZE) {
{% if selects %}
        if (i >= K) kept_keys[i] = ALL_ONES, kept_places[i] = ROW_LENGTH;
{% else %}
        kept_keys[i] = i < LENGTH ? KEY_AT(row, i) : ALL_ONES, kept_places[i] = i < LENGTH ? PLACE_AT(row, i) : ROW_LENGTH;
{% endif %}
    }
{% else %}
    kept_keys += group * K, kept_places += group * K;
{% endif %}
{% if selects %}

    // The first few chunks are one longer than the rest.
    const index shortest = DIVIDE(LENGTH, CHUNKS), longer = LENGTH - shortest * CHUNKS;
    const index start = chunk * shortest + LEAST(chunk, longer), end = start + shortest + (chunk < longer);
    LOCAL(uint, counts, 256);
    LOCAL(uint, coarse_counts, 16);
    LOCAL(uint, found, 3);  // the byte, how many with it are wanted, and how many have it
    LOCAL(uint, kept, 1);
    KEY key_limit = 0, key_mask = 0;
    index place_limit = 0, place_mask = 0;
    uint wanted = K, in_question = end - start;
    if (item == 0) *kept = 0;

    ROLLED for (int pass = 0; in_question > wanted; pass++) {
        const bool is_on_key = pass < KEY_BYTES;
        const int shift = 8 * (is_on_key ? KEY_BYTES - 1 - pass : KEY_BYTES + PLACE_BYTES - 1 - pass);
        for (int byte = item; byte < 256; byte += GROUP_SIZE) counts[byte] = 0;
        barrier(CLK_LOCAL_MEM_FENCE);

        for (index first = start + item; first < end; first += 8 * GROUP_SIZE) {
            KEY key[8];  // loaded together, so that their latencies overlap
            UNROLL for (int j = 0; j < 8; j++) key[j] = KEY_AT(row, LEAST(first + j * GROUP_SIZE, end - 1));
            UNROLL for (int j = 0; j < 8; j++) {
                const index i = first + j * GROUP_SIZE;
                if (i >= end || (key[j] & key_mask) != key_limit) continue;
                if (is_on_key) atomic_inc(counts + (key[j] >> shift & 255));
                else if ((PLACE_AT(row, i) & place_mask) == place_limit) atomic_inc(counts + (PLACE_AT(row, i) >> shift & 255));
            }
        }
        barrier(CLK_LOCAL_MEM_FENCE);

        for (int part = item; part < 16; part += GROUP_SIZE) {
            uint sum = 0;
            UNROLL for (int j = 0; j < 16; j++) sum += counts[16 * part + (part + j) % 16];
            coarse_counts[part] = sum;
        }
        barrier(CLK_LOCAL_MEM_FENCE);
        if (item == 0) {
            uint byte = 0, below = 0, sum = 0;
            UNROLL for (int j = 0; j < 15; j++)
                if ((sum += coarse_counts[j]) < wanted) below = sum, byte += 16;
            const uint coarse_byte = byte;
            sum = below;
            UNROLL for (int j = 0; j < 15; j++)
                if ((sum += counts[coarse_byte + j]) < wanted) below = sum, byte++;
            found[0] = byte, found[1] = wanted - below, found[2] = counts[byte];
        }
        barrier(CLK_LOCAL_MEM_FENCE);

        wanted = found[1], in_question = found[2];
        if (is_on_key) key_limit |= (KEY)found[0] << shift, key_mask |= (KEY)255 << shift;
        else place_limit |= (index)found[0] << shift, place_mask |= (index)255 << shift;
    }
    barrier(CLK_LOCAL_MEM_FENCE);

    for (index first = start + item; first < end; first += 8 * GROUP_SIZE) {
        KEY key[8];
        UNROLL for (int j = 0; j < 8; j++) key[j] = KEY_AT(row, LEAST(first + j * GROUP_SIZE, end - 1));
        UNROLL for (int j = 0; j < 8; j++) {
            const index i = first + j * GROUP_SIZE;
            if (i >= end || (key[j] & key_mask) > key_limit) continue;
            const index place = PLACE_AT(row, i);
            if ((key[j] & key_mask) < key_limit || (place & place_mask) <= place_limit) {
                const uint slot = atomic_inc(kept);
                kept_keys[slot] = key[j], kept_places[slot] = place;
            }
        }
    }
{% endif %}
{% if is_last and counts_ranks %}

    // So few each find their rank by counting those before them.
    barrier(CLK_LOCAL_MEM_FENCE);
    const KEY own_key = kept_keys[item % CAPACITY];
    const index own_place = kept_places[item % CAPACITY];
    int rank = 0;
    _Pragma("unroll 16") for (int i = 0; i < CAPACITY; i++) rank += kept_keys[i] == own_key ? kept_places[i] < own_place : kept_keys[i] < own_key;
    if (item < CAPACITY && rank < K) STORE_RESULT(row, rank, own_place);
{% elif is_last %}

    // A bitonic sort: each step compares pairs a fixed gap apart, the first step of a merge in mirror image.
    barrier(CLK_LOCAL_MEM_FENCE);
    ROLLED for (int merged = 2; merged <= CAPACITY; merged *= 2)
        ROLLED for (int gap = merged / 2; gap > 0; gap /= 2) {
            for (int pair = item; pair < CAPACITY / 2; pair += GROUP_SIZE) {
                const int low = 2 * pair - (pair & (gap - 1)), high = low ^ (2 * gap == merged ? merged - 1 : gap);
                const KEY low_key = kept_keys[low], high_key = kept_keys[high];
                const index low_place = kept_places[low], high_place = kept_places[high];
                if (high_key < low_key || (high_key == low_key && high_place < low_place)) {
                    kept_keys[low] = high_key, kept_places[low] = high_place;
                    kept_keys[high] = low_key, kept_places[high] = low_place;
                }
            }
            barrier(CLK_LOCAL_MEM_FENCE);
        }
    for (int rank = item; rank < K; rank += GROUP_SIZE) STORE_RESULT(row, rank, kept_places[rank]);
{% endif %}
}
