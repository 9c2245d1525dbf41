/* The metaclass of the autograd functions that record a route's calls.
 *
 * At each call, Paddle 3.3 and PyTorch 2.11 ask such a class for attributes by C string. Making a
 * str for each would miss Python's cache of lookups, and cost up to a microsecond. */
#include "../extension.h"

#include <string.h>

static PyObject *attribute(PyObject *function, char *name) {
  static struct {
    const char *name;
    PyObject *interned;
  } usual[] = {{"forward", NULL},
               {"_backward_function", NULL},
               {"_backward_cls", NULL},
               {"setup_context", NULL},
               {"clear_saved_tensors_on_access", NULL}};
  for (size_t i = 0; i < sizeof usual / sizeof *usual; i++)
    if (strcmp(name, usual[i].name) == 0) return py_attribute(function, name, &usual[i].interned);
  PyObject *other = NULL, *found = py_attribute(function, name, &other);
  Py_XDECREF(other);
  return found;
}

PyObject *py_route_metaclass(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(nothing)) {
  PyType_Slot slots[] = {{Py_tp_getattr, __extension__(void *) attribute},
                         {Py_tp_getattro, PyType_GetSlot(&PyType_Type, Py_tp_getattro)},
                         {0, NULL}};
  PyType_Spec spec = {"tensieve._native.RouteMeta", 0, 0, Py_TPFLAGS_DEFAULT, slots};
  return PyType_FromSpecWithBases(&spec, (PyObject *)&PyType_Type);
}
