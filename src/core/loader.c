#include "core/loader.h"

#include "core/error.h"

#include <dlfcn.h>
#include <errno.h>
#include <limits.h>
#include <link.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static char library_folder[PATH_MAX];

/* At load time, since the path may be relative and the program may change its directory. */
__attribute__((constructor)) static void find_library_folder(void) {
  Dl_info info;
  struct link_map *object;
  if (!dladdr1(library_folder, &info, (void **)&object, RTLD_DL_LINKMAP)) return;
  const bool in_the_program = object->l_name[0] == '\0';
  if (realpath(in_the_program ? "/proc/self/exe" : object->l_name, library_folder))
    *strrchr(library_folder, '/') = '\0';
  else
    library_folder[0] = '\0';
}

static const char *missing_entry(const tsv_backend *table) {
  if (!table->name) return "name";
  if (!table->start) return "start";
  if (!table->describe) return "describe";
  if (!table->find_kernel) return "find_kernel";
  if (!table->alloc) return "alloc";
  if (!table->free) return "free";
  if (!table->upload) return "upload";
  if (!table->download) return "download";
  if (table->scratch_alloc && !table->scratch_free) return "scratch_free";
  return table->scratch_free && !table->scratch_alloc ? "scratch_alloc" : NULL;
}

static tsv_status copy_table(const char *operation, const char *path, const tsv_backend *theirs,
                             tsv_backend *table) {
  const size_t least = offsetof(tsv_backend, scan_bytes);
  if (!theirs) return TSV_FAIL(operation, TSV_ERROR_RUNTIME, "%s returned no table", path);
  if (theirs->struct_size >= offsetof(tsv_backend, flags) &&
      theirs->abi_major != TSV_BACKEND_ABI_MAJOR)
    return TSV_FAIL(operation, TSV_ERROR_RUNTIME,
                    "%s was built for ABI %u, but this library has ABI %d", path, theirs->abi_major,
                    TSV_BACKEND_ABI_MAJOR);
  if (theirs->struct_size < least)
    return TSV_FAIL(operation, TSV_ERROR_RUNTIME,
                    "the table of %s has %zu bytes; it needs at least %zu", path,
                    theirs->struct_size, least);
  if (theirs->struct_size % sizeof(void *))
    return TSV_FAIL(operation, TSV_ERROR_RUNTIME,
                    "the table of %s has %zu bytes, and so ends inside an entry", path,
                    theirs->struct_size);

  *table = (tsv_backend){0};
  memcpy(table, theirs, theirs->struct_size < sizeof *table ? theirs->struct_size : sizeof *table);
  if (table->flags & ~TSV_BACKEND_HANDLES_ARE_ADDRESSES)
    return TSV_FAIL(operation, TSV_ERROR_RUNTIME, "the table of %s has unknown flags, %#x", path,
                    table->flags);
  const char *missing = missing_entry(table);
  return missing ? TSV_FAIL(operation, TSV_ERROR_RUNTIME, "the table of %s lacks %s", path, missing)
                 : TSV_OK;
}

tsv_status tsv_load_table(const char *operation, const char *path, tsv_backend *table) {
  /* dlopen would search other folders for a bare file name. */
  char resolved[PATH_MAX];
  if (!realpath(path, resolved))
    return TSV_FAIL(operation, TSV_ERROR_RUNTIME, "cannot open %s: %s", path, strerror(errno));
  void *module = dlopen(resolved, RTLD_NOW | RTLD_LOCAL);
  if (!module) return TSV_FAIL(operation, TSV_ERROR_RUNTIME, "cannot load %s", dlerror());

  const tsv_backend *(*get_table)(void);
  *(void **)&get_table = dlsym(module, "tsv_backend_table");
  const tsv_status status = get_table ? copy_table(operation, path, get_table(), table)
                                      : TSV_FAIL(operation, TSV_ERROR_RUNTIME,
                                                 "%s does not export tsv_backend_table", path);
  if (status != TSV_OK) dlclose(module);
  return status;
}

tsv_status tsv_load_own_table(const char *operation, const char *file, tsv_backend *table) {
  char path[PATH_MAX + NAME_MAX + 1];
  snprintf(path, sizeof path, "%s/%s", library_folder, file);
  if (!library_folder[0] || access(path, F_OK) != 0)
    return TSV_FAIL(operation, TSV_ERROR_UNSUPPORTED, "not part of this build (there is no %s)",
                    path);
  return tsv_load_table(operation, path, table);
}
