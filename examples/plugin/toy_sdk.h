/* Stands in for what a vendor already has: a runtime and a kernel library, which know nothing of
 * Tensieve. The toy accelerator is simulated on the host, and finishes each call at once. */
#ifndef TOY_SDK_H
#define TOY_SDK_H

#include <stddef.h>
#include <stdint.h>

/* Names a block of device memory. It is not an address: the host can neither read through it nor
 * add to it. */
typedef struct toy_handle *toy_buffer;

int toy_device_count(void);

/* NULL if the device is out of memory. */
toy_buffer toy_alloc(size_t bytes);
void toy_free(toy_buffer buffer);
void toy_write(toy_buffer buffer, int64_t offset, const void *host, size_t bytes);
void toy_read(toy_buffer buffer, int64_t offset, void *host, size_t bytes);

/* Where a buffer lies, for code that runs on the device. */
char *toy_device_address(toy_buffer buffer);

/* The kernel library. Like many, it takes only a dense float32 matrix, and has no mask. */
void toy_log_softmax_rows(toy_buffer matrix, int64_t rows, int64_t columns);

#endif
