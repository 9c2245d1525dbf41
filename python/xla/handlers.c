/* What XLA calls, on its own threads and without the GIL: one handler for the CPU, one for CUDA. */
#include "../extension/extension.h"

#include "call.h"

#include <stdatomic.h>

#if XLA_FFI_API_MAJOR != 0
#error "This major version of XLA's FFI is not supported; build with the header of an older jaxlib."
#endif

/* XLA refuses a handler that claims a newer version than its own, and may one day refuse an old
 * one. All that is used here is laid out alike from 0.1 to this version, so the claim follows the
 * XLA that runs, whichever header was built with. */
enum { NEWEST_KNOWN_MINOR_VERSION = 5 };

/* XLA accepts no higher request. Its GPU allocators give 256, and the library checks that. */
enum { SCRATCH_ALIGNMENT = 16 };

/* No handler claims to be safe in a command buffer. A replay would use scratch that has gone back
 * to XLA, and would never poll for an error that was found late. */
static bool answer_metadata_query(const XLA_FFI_CallFrame *frame) {
  if (!frame->extension_start || frame->extension_start->type != XLA_FFI_Extension_Metadata)
    return false;
  XLA_FFI_Metadata *metadata = ((XLA_FFI_Metadata_Extension *)frame->extension_start)->metadata;
  const int running = frame->api->api_version.minor_version;
  metadata->api_version = (XLA_FFI_Api_Version){
      .struct_size = XLA_FFI_Api_Version_STRUCT_SIZE,
      .major_version = XLA_FFI_API_MAJOR,
      .minor_version = running < NEWEST_KNOWN_MINOR_VERSION ? running : NEWEST_KNOWN_MINOR_VERSION};
  metadata->traits = 0;
  return true;
}

static XLA_FFI_Error_Code code_for(tsv_status status) {
  switch (status) {
  case TSV_ERROR_TYPE:
  case TSV_ERROR_VALUE:
  case TSV_ERROR_OVERFLOW: return XLA_FFI_Error_Code_INVALID_ARGUMENT;
  case TSV_ERROR_INDEX: return XLA_FFI_Error_Code_OUT_OF_RANGE;
  case TSV_ERROR_MEMORY: return XLA_FFI_Error_Code_RESOURCE_EXHAUSTED;
  case TSV_ERROR_UNSUPPORTED: return XLA_FFI_Error_Code_UNIMPLEMENTED;
  default: return XLA_FFI_Error_Code_INTERNAL;
  }
}

static XLA_FFI_Error *make_error(const XLA_FFI_CallFrame *frame, tsv_status status,
                                 const char *message) {
  if (status == TSV_OK) return NULL;
  XLA_FFI_Error_Create_Args error = {.struct_size = XLA_FFI_Error_Create_Args_STRUCT_SIZE,
                                     .message = message,
                                     .errc = code_for(status)};
  return frame->api->XLA_FFI_Error_Create(&error);
}

static XLA_FFI_Error *check(const XLA_FFI_CallFrame *frame, tsv_status status) {
  return make_error(frame, status, tsv_last_error());
}

static void discard(const XLA_FFI_CallFrame *frame, XLA_FFI_Error *error) {
  XLA_FFI_Error_Destroy_Args request = {.struct_size = XLA_FFI_Error_Destroy_Args_STRUCT_SIZE,
                                        .error = error};
  if (error) frame->api->XLA_FFI_Error_Destroy(&request);
}

static void *alloc_scratch(void *user, DLDevice Py_UNUSED(device), size_t bytes,
                           void *Py_UNUSED(stream)) {
  const XLA_FFI_CallFrame *frame = user;
  XLA_FFI_DeviceMemory_Allocate_Args block = {.struct_size =
                                                  XLA_FFI_DeviceMemory_Allocate_Args_STRUCT_SIZE,
                                              .ctx = frame->ctx,
                                              .size = bytes,
                                              .alignment = SCRATCH_ALIGNMENT};
  discard(frame, frame->api->XLA_FFI_DeviceMemory_Allocate(&block));
  return block.data;
}

/* The kernels may still be queued: XLA's allocator is ordered on the stream that they are on. */
static void free_scratch(void *user, DLDevice Py_UNUSED(device), void *data, size_t bytes,
                         void *Py_UNUSED(stream)) {
  const XLA_FFI_CallFrame *frame = user;
  XLA_FFI_DeviceMemory_Free_Args block = {.struct_size = XLA_FFI_DeviceMemory_Free_Args_STRUCT_SIZE,
                                          .ctx = frame->ctx,
                                          .size = bytes,
                                          .data = data};
  discard(frame, frame->api->XLA_FFI_DeviceMemory_Free(&block));
}

static XLA_FFI_Error *execute(const XLA_FFI_CallFrame *frame, DLDevice device,
                              const tsv_context *context) {
  xla_call call;
  call.context = *context;
  if (!xla_read_frame(frame, device, &call))
    return make_error(frame, TSV_ERROR_VALUE,
                      "the custom call was not made by tensieve.jax " TSV_VERSION);
  return check(frame, xla_run_batch(&call));
}

/* XLA has no scratch allocator on the CPU, and its thread pool may run a task only after the
 * handler has returned, so the library's own of both are used. */
static XLA_FFI_Error *cpu_handler(XLA_FFI_CallFrame *frame) {
  if (answer_metadata_query(frame)) return NULL;
  return execute(frame, (DLDevice){kDLCPU, 0}, &(tsv_context){.struct_size = sizeof(tsv_context)});
}

/* The device and the stream that XLA gives a handler on CUDA. */
static XLA_FFI_Error *find_stream(XLA_FFI_CallFrame *frame, DLDevice *device,
                                  tsv_context *context) {
  XLA_FFI_DeviceOrdinal_Get_Args ordinal = {
      .struct_size = XLA_FFI_DeviceOrdinal_Get_Args_STRUCT_SIZE, .ctx = frame->ctx};
  XLA_FFI_Stream_Get_Args stream = {.struct_size = XLA_FFI_Stream_Get_Args_STRUCT_SIZE,
                                    .ctx = frame->ctx};
  XLA_FFI_Error *error = frame->api->XLA_FFI_DeviceOrdinal_Get(&ordinal);
  if (!error) error = frame->api->XLA_FFI_Stream_Get(&stream);
  *device = (DLDevice){kDLCUDA, ordinal.device_ordinal};
  *context = (tsv_context){.struct_size = sizeof *context, .stream = stream.stream};
  return error;
}

/* The library sets a device up on first use, which allocates. That can wait for another GPU that is
 * inside a collective, and so hang. XLA runs this stage on every device before any executes. */
static XLA_FFI_Error *cuda_initialize(XLA_FFI_CallFrame *frame) {
  static atomic_bool is_set_up[MAX_DEVICES];
  if (answer_metadata_query(frame)) return NULL;
  DLDevice device;
  tsv_context context;
  XLA_FFI_Error *error = find_stream(frame, &device, &context);
  if (error || device.device_id >= MAX_DEVICES || is_set_up[device.device_id]) return error;
  error = check(frame, tsv_synchronize(&context, device));
  is_set_up[device.device_id] = !error;
  return error;
}

static XLA_FFI_Error *cuda_execute(XLA_FFI_CallFrame *frame) {
  if (answer_metadata_query(frame)) return NULL;
  DLDevice device;
  tsv_context context;
  XLA_FFI_Error *error = find_stream(frame, &device, &context);
  if (!error) error = check(frame, tsv_poll(&context, device));
  if (error) return error;
  context.scratch_alloc = alloc_scratch;
  context.scratch_free = free_scratch;
  context.scratch_user = frame;
  py_note_device(device);
  return execute(frame, device, &context);
}

static PyObject *capsule_of(XLA_FFI_Handler *handler) {
  return PyCapsule_New((void *)handler, NULL, NULL);
}

PyObject *py_xla_handlers(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(nothing)) {
  return Py_BuildValue("{sNs{sNsN}}", "cpu", capsule_of(cpu_handler), "CUDA", "initialize",
                       capsule_of(cuda_initialize), "execute", capsule_of(cuda_execute));
}
