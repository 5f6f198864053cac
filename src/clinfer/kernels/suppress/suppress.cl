// One work-item takes the boxes of one class in one image. Each box's fate depends on those kept before it.
HOOK float area(float2 low, float2 high) { return max(high.x - low.x, 0.0f) * max(high.y - low.y, 0.0f); }

KERNEL suppress(KERNEL_ARGUMENTS) {
    FIND_OPERANDS();
    const index line = WORK_ITEM;
    if (line >= LINES) return;
    global const float4 *boxes = (global const float4 *)corners + line * LENGTH;
    global int *kept = all_kept + line * LENGTH;

    for (index place = 0, count = 0; place < LENGTH; place++) {
        const float4 box = boxes[place];
        bool survives = place < candidates[line] && count < *most;
        for (index i = 0; survives && i < count; i++) {
            const float4 other = boxes[kept[i]];
            const float shared = area(max(box.lo, other.lo), min(box.hi, other.hi));
            survives = !(shared / (area(box.lo, box.hi) + area(other.lo, other.hi) - shared) > *limit);
        }
        if (survives) kept[count++] = place;
        is_kept[line * LENGTH + place] = survives;
    }
}
