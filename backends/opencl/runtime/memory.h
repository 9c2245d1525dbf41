/* Buffers and transfers, as tsv_backend describes them. */
#ifndef TSV_OPENCL_RUNTIME_MEMORY_H
#define TSV_OPENCL_RUNTIME_MEMORY_H

#include <tensieve/backend.h>

/* A block is for the call's queue alone, and a tensor for any queue of its context. */
tsv_status allocate_block(const tsv_call *call, size_t bytes, void **handle);
tsv_status allocate_tensor(const tsv_call *call, size_t bytes, void **handle);
void free_block(const tsv_call *call, void *handle);

tsv_status upload(const tsv_call *call, const void *host, void *handle, int64_t offset,
                  size_t bytes);
tsv_status download(const tsv_call *call, void *handle, int64_t offset, void *host, size_t bytes);

/* Refuses a buffer of another context than the queue's, and replaces a sub-buffer by its parent. */
tsv_status resolve_buffer(const tsv_call *call, void **handle, int64_t *offset);

#endif
