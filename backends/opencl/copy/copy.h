#ifndef TSV_OPENCL_COPY_COPY_H
#define TSV_OPENCL_COPY_COPY_H

#include "common/axes.h"
#include "copy/jobs.h"

/* `space` has the operands COPY_OUT and COPY_X, and is sorted by the strides of the first. */
tsv_status copy_elements(const batch *work, const axes *space, int width, const tsv_operand *x,
                         const tsv_operand *out);

#endif
