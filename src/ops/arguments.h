/* Reading and checking an operation's arguments. */
#ifndef TSV_OPS_ARGUMENTS_H
#define TSV_OPS_ARGUMENTS_H

#include "core/operation.h"
#include "core/scalar.h"
#include "core/view.h"

/* A tensor of one of `types`, on the operation's device. The first one decides that device. */
tsv_status tsv_input(operation *op, const char *name, const DLTensor *tensor, dtype_set types,
                     view *result);

/* The same, where only the descriptor is read, so that it needs no data. */
tsv_status tsv_shape_input(operation *op, const char *name, const DLTensor *tensor, dtype_set types,
                           view *result);

/* As tsv_input, and it must not overlap itself. */
tsv_status tsv_output(operation *op, const char *name, const DLTensor *tensor, dtype_set types,
                      view *result);

static inline tsv_status leave_absent(const char *name, view *result) {
  tsv_absent_view(result);
  result->name = name;
  return TSV_OK;
}

/* For these two, NULL gives a view that is not `present`. Checks pass such a view. */
static inline tsv_status tsv_optional_input(operation *op, const char *name, const DLTensor *tensor,
                                            dtype_set types, view *result) {
  return tensor ? tsv_input(op, name, tensor, types, result) : leave_absent(name, result);
}

static inline tsv_status tsv_optional_output(operation *op, const char *name,
                                             const DLTensor *tensor, dtype_set types,
                                             view *result) {
  return tensor ? tsv_output(op, name, tensor, types, result) : leave_absent(name, result);
}

static inline bool is_scalar(const DLTensor *tensor) {
  return tensor && tensor->ndim == 0 && is_host(tensor->device);
}

/* A scalar of one of `types`, converted to `to`. */
tsv_status tsv_scalar_input(const operation *op, const char *name, const DLTensor *tensor,
                            dtype_set types, tsv_dtype to, scalar *result);

/* Turns an axis in [-rank, rank) into one in [0, rank). */
tsv_status tsv_check_axis(const operation *op, const view *tensor, int *axis);

tsv_status tsv_refuse_rank(const operation *op, const view *tensor, int rank) __attribute__((cold));

static inline tsv_status tsv_check_rank(const operation *op, const view *tensor, int rank) {
  return tensor->rank == rank || !tensor->present ? TSV_OK : tsv_refuse_rank(op, tensor, rank);
}

tsv_status tsv_check_shape(const operation *op, const view *tensor, int rank, const int64_t *shape);

/* `tensor` must broadcast to the shape of `space`. */
tsv_status tsv_check_broadcast(const operation *op, const view *tensor, const view *space);

/* Gives `space` the shape that `a` and `b` broadcast to, and the type of `a`. */
tsv_status tsv_broadcast_together(const operation *op, const view *a, const view *b, view *space);

/* A uint8 tensor that a back end keeps its own format in: dense, aligned, and `bytes` long. */
tsv_status tsv_check_opaque(const operation *op, const view *tensor, size_t bytes);

/* Refuses an option that is set, but belongs to another operation of the family. */
static inline tsv_status tsv_check_unset(const operation *op, const char *option, bool is_set) {
  return is_set ? REFUSE(op, TSV_ERROR_VALUE, "this operation has no option %s", option) : TSV_OK;
}

#endif
