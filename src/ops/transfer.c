/* A back end moves only dense bytes, so each side packs or unpacks with its own copy kernel. */
#include "ops/transfer.h"

#include "core/layout.h"
#include "ops/arguments.h"
#include "ops/steps.h"

static void *host_address(const view *tensor) { return (char *)tensor->handle + tensor->offset; }

static size_t bytes_of(const view *tensor) { return (size_t)(tensor->count * tensor->width); }

static bool are_dense_alike(const view *source, const view *out) {
  layout axes;
  tsv_lay_out(&axes, out, (layout_rules){0}, 2, (const view *[]){out, source});
  const bool reversed = axes.operands[0].offset != out->offset;
  return out->count == 1 ||
         (axes.rank == 1 && axes.strides[0][0] == 1 && axes.strides[1][0] == 1 && !reversed);
}

tsv_status tsv_check_may_wait(const operation *op, const char *advice) {
  if (!is_capturing(op)) return TSV_OK;
  return REFUSE(op, TSV_ERROR_RUNTIME, "this call waits, so it cannot be captured in a graph; %s",
                advice);
}

/* Points `mapped` at the device's own way to reach a host tensor, if it has one. */
static tsv_status map_host(const operation *op, const view *tensor, view *mapped) {
  const tsv_backend *backend = op->device->backend;
  *mapped = *tensor;
  mapped->handle = backend->map_host ? backend->map_host(&op->call, host_address(tensor)) : NULL;
  mapped->offset = 0;
  return mapped->handle ? TSV_OK : tsv_check_may_wait(op, "use pinned host memory");
}

static tsv_status upload(operation *host, operation *op, view *source, const view *out) {
  const tsv_backend *backend = op->device->backend;
  view staged;
  TSV_TRY(map_host(op, source, &staged));
  if (are_dense_alike(source, out))
    return backend->upload(&op->call, host_address(source), out->handle, out->offset,
                           bytes_of(out));
  if (staged.handle) return tsv_run_copy(op, &staged, out);

  tsv_drop_repeats(source);
  staged = *source;
  if (!tsv_pack_strides(&staged)) TSV_TRY(tsv_snapshot(host, source));
  TSV_TRY(tsv_move_to_scratch(op, &staged));
  TSV_TRY(backend->upload(&op->call, host_address(source), staged.handle, 0, bytes_of(source)));
  return tsv_run_copy(op, &staged, out);
}

static tsv_status download(operation *host, operation *op, const view *source, const view *out) {
  const tsv_backend *backend = op->device->backend;
  view staged;
  TSV_TRY(map_host(op, out, &staged));
  if (are_dense_alike(source, out))
    return backend->download(&op->call, source->handle, source->offset, host_address(out),
                             bytes_of(out));
  if (staged.handle) return tsv_run_copy(op, source, &staged);

  view landing = *out;
  const bool lands_in_out = tsv_pack_strides(&landing);
  if (!lands_in_out) TSV_TRY(tsv_move_to_scratch(host, &landing));
  staged = landing;
  TSV_TRY(tsv_move_to_scratch(op, &staged));
  TSV_TRY(tsv_run_copy(op, source, &staged));
  TSV_TRY(backend->download(&op->call, staged.handle, 0, host_address(&landing), bytes_of(out)));
  return lands_in_out ? TSV_OK : tsv_run_copy(host, &landing, out);
}

/* The caller's stream is the destination's, so the source's device is waited for as a whole. */
static tsv_status relay(operation *host, operation *from, operation *to, const view *source,
                        const view *out) {
  TSV_TRY(tsv_check_may_wait(to, "it copies between two accelerators"));
  if (from->device->backend->synchronize)
    TSV_TRY(from->device->backend->synchronize(&from->call, true));
  view middle;
  TSV_TRY(tsv_use_device(host, "the relay", (DLDevice){kDLCPU, 0}));
  TSV_TRY(tsv_temporary(host, source, &middle));
  TSV_TRY(download(host, from, source, &middle));
  return upload(host, to, &middle, out);
}

static tsv_status transfer(operation *op, operation *host, operation *other,
                           const DLTensor *source_tensor, const DLTensor *out_tensor) {
  operation *to = is_host(out_tensor->device) ? host : op;
  operation *from = is_host(source_tensor->device) ? host : to == host ? op : other;
  view source, out;
  TSV_TRY(tsv_input(from, "source", source_tensor, MOVED_TYPES, &source));
  TSV_TRY(tsv_output(to, "out", out_tensor, ONLY(source.dtype), &out));
  TSV_TRY(tsv_check_broadcast(op, &source, &out));
  if (out.count == 0) return TSV_OK;
  if (from == host) return upload(host, op, &source, &out);
  if (to == host) return download(host, op, &source, &out);
  return relay(host, other, op, &source, &out);
}

tsv_status tsv_transfer(operation *op, const DLTensor *source, const DLTensor *out) {
  /* The caller's stream and allocator are for one device; the others share only its threads. */
  const tsv_context threads = {.struct_size = sizeof threads,
                               .parallel_for = op->context.parallel_for,
                               .parallel_user = op->context.parallel_user,
                               .threads = op->context.threads};
  operation host, other;
  TSV_TRY(tsv_begin(&host, op->call.operation, &threads));
  TSV_TRY(tsv_begin(&other, op->call.operation, &threads));
  return tsv_end(&host, tsv_end(&other, transfer(op, &host, &other, source, out)));
}
