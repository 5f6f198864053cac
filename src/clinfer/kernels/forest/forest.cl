// One work-item takes OWN_ROWS rows through the trees of one grove, OWN_TREES at a time. The walks go in step and
// without branches, until none of them moves. Neighbouring work-items share a grove, which then stays in the cache.
#define EACH_WALK UNROLL for (int r = 0; r < OWN_ROWS; r++) UNROLL for (int t = 0; t < OWN_TREES; t++)
#define EACH_VALUE UNROLL for (int v = 0; v < OWN_WIDTH; v++) if (WIDTH % OWN_WIDTH == 0 || first_value + v < WIDTH)

typedef struct { KEY threshold, column, child, leaf; } __attribute__((aligned(4 * sizeof(KEY)))) Node;

KERNEL forest(KERNEL_ARGUMENTS) {
    FIND_OPERANDS();
    const index item = WORK_ITEM, task = DIVIDE(item, ROW_BLOCKS), first_row = (item - task * ROW_BLOCKS) * OWN_ROWS;
    const index grove = task % GROVES, first_value = DIVIDE(task, GROVES) * OWN_WIDTH;
    if (first_value >= WIDTH) return;
    global const Node *all_nodes = (global const Node *)nodes;

    SCALAR folded[OWN_ROWS][OWN_WIDTH];
    UNROLL for (int r = 0; r < OWN_ROWS; r++) EACH_VALUE folded[r][v] = IDENTITY;
    ROLLED for (index first_tree = grove * TREES; first_tree < (grove + 1) * TREES; first_tree += OWN_TREES) {
        uint at[OWN_ROWS][OWN_TREES], moved;
        EACH_WALK at[r][t] = roots[first_tree + t];
        do {
            moved = 0;
            EACH_WALK {
                const Node node = all_nodes[at[r][t]];
                global const KEY *row = keys + LEAST(first_row + r, ROWS - 1) * COLUMNS;
                const uint next = node.child + (row[(uint)node.column] > node.threshold);
                moved |= next ^ at[r][t], at[r][t] = next;
            }
        } while (moved);
        EACH_WALK EACH_VALUE folded[r][v] = COMBINE(folded[r][v], leaves[all_nodes[at[r][t]].leaf * WIDTH + first_value + v]);
    }
    UNROLL for (int r = 0; r < OWN_ROWS; r++)
        if (first_row + r < ROWS) EACH_VALUE result[((first_row + r) * GROVES + grove) * WIDTH + first_value + v] = folded[r][v];
}
