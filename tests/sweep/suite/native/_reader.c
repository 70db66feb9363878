/* A small extension. Each -DLOSE_... plants a leak in another function behind the same Python line. */
#include <Python.h>

#define APART static __attribute__((noinline))

APART PyObject *read_table(const char *text) {
    PyObject *table = PyDict_New();
    PyObject *filling = PyBytes_FromStringAndSize(NULL, 8000);
    PyDict_SetItem(table, Py_None, filling);
    Py_DECREF(filling);
#ifndef LOSE_TABLE
    Py_DECREF(table);
#endif
    return PyLong_FromSize_t(strlen(text));
}

APART PyObject *read_word(const char *text) {
    PyObject *letters = PyList_New(0);
#ifndef LOSE_WORD
    Py_DECREF(letters);
#endif
    return PyLong_FromSize_t(strlen(text));
}

static PyObject *read_any(PyObject *module, PyObject *argument) {
    const char *text = PyUnicode_AsUTF8(argument);
    if (text == NULL) {
        return NULL;
    }
    return text[0] == '{' ? read_table(text) : read_word(text);
}

static PyMethodDef methods[] = {{"read_any", read_any, METH_O}, {NULL}};
static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "_reader", NULL, -1, methods};

PyMODINIT_FUNC PyInit__reader(void) { return PyModule_Create(&definition); }
