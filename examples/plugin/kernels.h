/* The kernels of the example's first version. Each takes the plan that tsv_kernel names for it. */
#ifndef EXAMPLE_KERNELS_H
#define EXAMPLE_KERNELS_H

#include <tensieve/backend.h>

tsv_status example_copy(const tsv_call *call, const void *copy_plan);
tsv_status example_select(const tsv_call *call, const void *select_plan);
tsv_status example_gather(const tsv_call *call, const void *gather_plan);
tsv_status example_log_softmax(const tsv_call *call, const void *softmax_plan);

#endif
