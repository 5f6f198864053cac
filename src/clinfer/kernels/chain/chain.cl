// One work-item runs several small kernels, its links, one after another. At sizes that are worth sharing among the
// cores, each link gets a launch of its own, and each work-item an even share of that link's items.
#define EACH_ITEM(link, items) \
    if (TURNS == 1 || turn == link) \
        ROLLED for (long item = (items) * own / sharers, end = (items) * (own + 1) / sharers; item < end; item++)

KERNEL chain(KERNEL_ARGUMENTS) {
    FIND_OPERANDS();
    const long own = get_global_id(0), sharers = get_global_size(0);
{% for link in links %}
    EACH_ITEM({{ loop.index0 }}, {{ link.items }}) {{ link.function }}({{ link.arguments | join(", ") }}, item);
{% endfor %}
}
