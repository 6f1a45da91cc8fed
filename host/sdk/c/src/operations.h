/* The arithmetic of the host's steps, on a few values at a time. */
#ifndef XNR_OPERATIONS_H
#define XNR_OPERATIONS_H

#include "model.h"

/* Whether an operation that is not on rows reads `b`. */
bool xnr_reads_b(uint32_t op);
/* a[i] = op(a[i], b[i]). `single` says that `a` came from float32. */
void xnr_operate(uint32_t op, double *a, const double *b, size_t count, bool single);
/* op(a, the row that starts at `row`) */
double xnr_operate_on_row(uint32_t op, double a, const xnr_compute *step, const uint8_t *row);

#endif
