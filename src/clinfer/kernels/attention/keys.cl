// A query sees the keys from FIRST_KEY up to END_KEY.
#define END_KEY(query) {{ "LEAST(PAST + (query) + 1, KEYS)" if is_causal else "KEYS" }}
#define FIRST_KEY(query) {{ "max((index)(PAST + (query) + 1 - %d), (index)0)" % window if window else "0" }}
// What is taken from scores before their exp: the largest so far, unless all have been hidden.
#define SHIFT(largest) ((largest) == -INFINITY ? 0.0f : (largest))
#define LARGER(a, b) ((a) > (b) ? (a) : (b))
// Adds a key's value to a sum. Multiplying by 0 would not keep an infinity or a NaN out of it.
#define ADD_WEIGHTED(sum, weight, value) sum = {{ "(weight) == 0 ? sum : " if skips_hidden }}sum + (weight) * (value)
