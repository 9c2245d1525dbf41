/* tsv_copy between two devices. */
#ifndef TSV_OPS_TRANSFER_H
#define TSV_OPS_TRANSFER_H

#include "core/operation.h"

tsv_status tsv_transfer(operation *op, const DLTensor *source, const DLTensor *out);

/* Refuses, with this advice, a call that has to wait while its stream is being captured. */
tsv_status tsv_check_may_wait(const operation *op, const char *advice);

#endif
