// One work-item finds the p of one row that minimises p' Q p and sums to 1, by improving one element after another.
#define EACH(i) ROLLED for (index i = 0; i < CLASSES; i++)

HOOK float q(global const float *wins, index count, index i, index j) {
    if (i != j) return -wins[i * count + j] * wins[j * count + i];
    float sum = 0;
    for (index other = 0; other < count; other++) sum += wins[other * count + i] * wins[other * count + i];
    return sum;
}

KERNEL coupling(KERNEL_ARGUMENTS) {
    FIND_OPERANDS();
    const index row = WORK_ITEM;
    if (row >= ROWS) return;
    global const float *wins = pairs + row * CLASSES * CLASSES;
    global float *p = result + row * CLASSES, *qp = all_products + row * CLASSES;

    EACH(i) p[i] = 1.0f / CLASSES;
    ROLLED for (int sweep = 0; sweep < 100; sweep++) {
        float pqp = 0, error = 0;
        EACH(i) {
            float sum = 0;
            EACH(j) sum += q(wins, CLASSES, i, j) * p[j];
            qp[i] = sum, pqp += p[i] * sum;
        }
        EACH(i) error = fmax(error, fabs(qp[i] - pqp));
        if (error < 0.005f / CLASSES) break;
        EACH(i) {
            const float own = q(wins, CLASSES, i, i), step = (pqp - qp[i]) / own, total = 1 + step;
            p[i] += step;
            pqp = (pqp + step * (step * own + 2 * qp[i])) / total / total;
            EACH(j) qp[j] = (qp[j] + step * q(wins, CLASSES, i, j)) / total, p[j] /= total;
        }
    }
}
