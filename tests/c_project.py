"""A small C extension with a fallback in Python."""

import sysconfig

from support import run

_SOURCE = """
#include <Python.h>
static PyObject *parse(PyObject *module, PyObject *text) {
    PyObject *copy = PyBytes_FromStringAndSize(NULL, 2000);
    %s
    Py_RETURN_NONE;
}
static PyMethodDef methods[] = {{"parse", parse, METH_O}, {NULL}};
static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "_c", NULL, -1, methods};
PyMODINIT_FUNC PyInit__c(void) { return PyModule_Create(&definition); }
"""
LEAKING, FIXED = "", "Py_DECREF(copy);"


def write_project(folder, statement):
    (folder / "tiny").mkdir(parents=True, exist_ok=True)
    (folder / "tiny/_c.c").write_text(_SOURCE % statement)
    (folder / "tiny/__init__.py").write_text(
        "try:\n    from ._c import parse\nexcept ImportError:\n    parse = str\n"
    )
    (folder / "setup.py").write_text(
        "from setuptools import Extension, setup\n"
        "setup(name='tiny', version='1.0', packages=['tiny'],\n"
        "      ext_modules=[Extension('tiny._c', ['tiny/_c.c'], optional=True)])\n"
    )


def build_in_place(folder, statement):
    """Returns the binary."""
    write_project(folder, statement)
    binary = folder / f"tiny/_c{sysconfig.get_config_var('EXT_SUFFIX')}"
    done = run(
        "cc", "-shared", "-fPIC", f"-I{sysconfig.get_path('include')}", folder / "tiny/_c.c", "-o", binary
    )
    assert done.returncode == 0, done.stderr
    return binary
