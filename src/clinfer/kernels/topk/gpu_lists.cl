{% from "kernels/topk/keys.cl" import key_function with context %}
{{ key_function("key_of") }}
// Entry i of a row's list: its key, and its place in the input's row.
{% if reads_input %}
#define KEY_AT(row, i) key_of(elements[(row) * LENGTH + (i)])
#define PLACE_AT(row, i) (i)
{% else %}
#define KEY_AT(row, i) keys[(row) * LENGTH + (i)]
#define PLACE_AT(row, i) places[(row) * LENGTH + (i)]
{% endif %}
#define STORE_RESULT(row, rank, place) \
    values[(row) * K + (rank)] = elements[(row) * ROW_LENGTH + (place)], indices[(row) * K + (rank)] = (place)
