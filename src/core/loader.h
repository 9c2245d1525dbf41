/* Opening a back end's shared object. */
#ifndef TSV_CORE_LOADER_H
#define TSV_CORE_LOADER_H

#include <tensieve/backend.h>

/* Copies the table, checked, with zeros for the entries that it is too old to have. */
tsv_status tsv_load_table(const char *operation, const char *path, tsv_backend *table);

/* The same for a module that was built with the library, and lies beside it. */
tsv_status tsv_load_own_table(const char *operation, const char *file, tsv_backend *table);

#endif
