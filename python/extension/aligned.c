/* NumPy arrays that begin on a cache line. Its large blocks begin 16 bytes into one, which costs
 * the kernels up to an eighth. Cutting a view from a longer array would give a result that does not
 * own its data, so its allocator is wrapped instead, through the hook of NEP 49. */
#include "extension.h"

/* NumPy's PyDataMem_Handler, and the places in its C API, are the same from 1.22 on. */
typedef struct memory_handler {
  char name[127];
  uint8_t version;
  void *context;
  void *(*allocate)(void *context, size_t bytes);
  void *(*allocate_zeros)(void *context, size_t count, size_t bytes);
  void *(*reallocate)(void *context, void *block, size_t bytes);
  void (*release)(void *context, void *block, size_t bytes);
} memory_handler;
enum { API_SET_HANDLER = 304, API_GET_HANDLER = 305, API_DEFAULT_HANDLER = 306 };

enum { LINE = 64 };

static const memory_handler *wrapped;

/* The byte before the data says how far they lie from the start of the block. */
static void *align(uint8_t *block) {
  if (!block) return NULL;
  const size_t gap = LINE - (uintptr_t)block % LINE;
  block[gap - 1] = (uint8_t)gap;
  return block + gap;
}

static size_t gap_before(const uint8_t *data) { return data[-1]; }

static void *allocate(void *Py_UNUSED(context), size_t bytes) {
  return align(wrapped->allocate(wrapped->context, bytes + LINE));
}

static void *allocate_zeros(void *Py_UNUSED(context), size_t count, size_t bytes) {
  return align(wrapped->allocate_zeros(wrapped->context, count * bytes + LINE, 1));
}

static void *reallocate(void *Py_UNUSED(context), void *data, size_t bytes) {
  const size_t gap = gap_before(data);
  uint8_t *block = wrapped->reallocate(wrapped->context, (uint8_t *)data - gap, bytes + LINE);
  return block ? block + gap : NULL;
}

static void release(void *Py_UNUSED(context), void *data, size_t bytes) {
  if (data) wrapped->release(wrapped->context, (uint8_t *)data - gap_before(data), bytes + LINE);
}

/* Our handler's capsule, or `current` if the program has chosen a handler of its own. */
static PyObject *handler_for(void **api, PyObject *current) {
  static memory_handler handler = {"tensieve_aligned", 1,          NULL,   allocate,
                                   allocate_zeros,     reallocate, release};
  static PyObject *capsule;
  if (current != *(PyObject **)api[API_DEFAULT_HANDLER]) return current;
  wrapped = PyCapsule_GetPointer(current, "mem_handler");
  if (wrapped && !capsule) capsule = PyCapsule_New(&handler, "mem_handler", NULL);
  return capsule;
}

PyObject *py_call_aligned(PyObject *Py_UNUSED(module), PyObject *values) {
  PyObject *table, *function, *arguments;
  if (!PyArg_ParseTuple(values, "OOO", &table, &function, &arguments)) return NULL;
  void **api = PyCapsule_GetPointer(table, NULL);
  if (!api) return NULL;
  PyObject *(*get_handler)(void) = (PyObject * (*)(void)) api[API_GET_HANDLER];
  PyObject *(*set_handler)(PyObject *) = (PyObject * (*)(PyObject *)) api[API_SET_HANDLER];

  PyObject *current = get_handler();
  PyObject *handler = current ? handler_for(api, current) : NULL;
  PyObject *replaced = handler ? set_handler(handler) : NULL;
  Py_XDECREF(current);
  if (!replaced) return NULL;

  PyObject *array = PyObject_CallObject(function, arguments);
  PyObject *type, *error, *traceback;
  PyErr_Fetch(&type, &error, &traceback);
  Py_XDECREF(set_handler(replaced));
  Py_DECREF(replaced);
  PyErr_Restore(type, error, traceback);
  return array;
}
