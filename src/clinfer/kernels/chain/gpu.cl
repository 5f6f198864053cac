// One launch runs several kernels, its links, one after another. It has the work-groups of them all. A work-group
// takes a ticket as it starts, which says whose work it does, and waits until the link before that one is done. So it
// only waits for work-groups that have started, in whatever order the device starts them. A link that is timed
// `alone` waits for nothing.
#ifndef BACK_OFF
#define BACK_OFF()
#endif
#define TICKETS progress
#define DONE(link) (progress + COUNTER_GAP * (1 + (link)))
// A link's smaller work-groups run abreast in one of these. This gives each its local memory and its number.
#define NTH(abreast) (get_local_id(0) / (GROUP_SIZE / (abreast)))
#define PLACE(start, abreast, words) lent + NTH(abreast) * (words), (ticket - (start)) * (abreast) + NTH(abreast)

KERNEL chain(KERNEL_ARGUMENTS) {
    FIND_OPERANDS();
    local uint8 lent[WORDS];
    local int ticket, link;
    if (get_local_id(0) == 0) {
        int awaited = 0;
        ticket = alone ? WORK_GROUP : atomic_inc(TICKETS), link = 0;
{% for start in starts[1:-1] %}
        if (ticket >= {{ start }}) link = {{ loop.index }}, awaited = {{ shares[loop.index0].groups }};
{% endfor %}
        if (link > 0 && !alone) {
            while (*(volatile global int *)DONE(link - 1) < awaited) BACK_OFF();
            DEVICE_FENCE();
        }
    }
    barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE);

    switch (!alone || alone == link + 1 ? link : -1) {
{% for link in links %}
{% set share = shares[loop.index0] %}
    case {{ loop.index0 }}: {{ link.function }}({{ link.arguments | join(", ") }}, PLACE({{ starts[loop.index0] }}, {{ share.abreast }}, {{ share.words }})); break;
{% endfor %}
    }

    barrier(CLK_GLOBAL_MEM_FENCE);
    if (get_local_id(0) == 0 && !alone) {
        DEVICE_FENCE();
        if (atomic_inc(DONE(link)) == {{ shares[-1].groups }} - 1 && link == {{ links | length - 1 }})
            for (int counter = 0; counter <= {{ links | length }}; counter++) progress[COUNTER_GAP * counter] = 0;
    }
}
