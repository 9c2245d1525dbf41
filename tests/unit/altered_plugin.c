/* The example plug-in under another name, with its table changed as the variable ALTERATION says.
 */
#include <tensieve/backend.h>

#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>

enum { OLDER_DEVICE_TYPE = 100, NEWER_DEVICE_TYPE = 101 };

static bool is_asked(const char *alteration) {
  const char *asked = getenv("ALTERATION");
  return asked && strcmp(asked, alteration) == 0;
}

static tsv_status fail_to_start(const tsv_call *call, int32_t *device_count) {
  *device_count = 1;
  return call->fail(call, TSV_ERROR_RUNTIME, "the fan is stuck");
}

static tsv_status find_nothing(const tsv_call *call, int32_t *device_count) {
  (void)call;
  *device_count = 0;
  return TSV_OK;
}

static tsv_status past_the_end(const tsv_call *call, bool whole_device) {
  (void)whole_device;
  return call->fail(call, TSV_ERROR_RUNTIME, "an entry past struct_size was called");
}

static void alter(tsv_backend *table) {
  table->name = "altered";
  table->device_type = OLDER_DEVICE_TYPE;
  if (is_asked("abi")) table->abi_major++;
  if (is_asked("short")) table->struct_size = offsetof(tsv_backend, download);
  if (is_asked("ragged")) table->struct_size--;
  if (is_asked("entry")) table->upload = NULL;
  if (is_asked("half a pair")) table->scratch_alloc = table->alloc;
  if (is_asked("flags")) table->flags = 2;
  if (is_asked("colon")) table->name = "altered:0";
  if (is_asked("taken name")) table->name = "cpu";
  if (is_asked("no type")) table->device_type = 0;
  if (is_asked("taken type")) table->device_type = kDLExtDev;
  if (is_asked("pinned type")) table->device_type = kDLCUDAHost;
  if (is_asked("start")) table->start = fail_to_start;
  if (is_asked("no device")) table->start = find_nothing;
  if (is_asked("older")) {
    table->struct_size = offsetof(tsv_backend, scan_bytes);
    table->synchronize = past_the_end;
  }
  if (is_asked("newer")) {
    table->struct_size += sizeof(void *);
    table->name = "newer";
    table->device_type = NEWER_DEVICE_TYPE;
  }
}

const tsv_backend *tsv_backend_table(void) {
  static struct {
    tsv_backend table;
    const void *entry_of_a_later_version;
  } altered = {.entry_of_a_later_version = &altered};
  const tsv_backend *(*example_table)(void);
  *(void **)&example_table = dlsym(dlopen(EXAMPLE_PLUGIN, RTLD_NOW), "tsv_backend_table");
  altered.table = *example_table();
  alter(&altered.table);
  return is_asked("no table") ? NULL : &altered.table;
}
