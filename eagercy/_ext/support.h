/* The few things that Cython cannot spell: type slots, thread-local storage and a free list. */
#ifndef EAGERCY_SUPPORT_H
#define EAGERCY_SUPPORT_H

#include <Python.h>

#ifdef _MSC_VER
#define EC_THREAD_LOCAL __declspec(thread)
#else
#define EC_THREAD_LOCAL __thread
#endif

static inline int ec_multiply_overflows(Py_ssize_t a, Py_ssize_t b, Py_ssize_t *product) {
#ifdef __GNUC__
    return __builtin_mul_overflow(a, b, product);
#else
    if (b && a > PY_SSIZE_T_MAX / b) return 1;
    *product = a * b;
    return 0;
#endif
}

/* Small blocks by size class, guarded by the GIL. Each module has lists of its own; class 0 is never kept. */
#ifdef EC_SANITIZE /* No slack and no reuse, so that the sanitizer sees overruns and use after free. */
enum { EC_BLOCK_STEP = 1, EC_BLOCK_CLASSES = 1, EC_BLOCKS_KEPT = 0 };
#else
enum { EC_BLOCK_STEP = 16, EC_BLOCK_CLASSES = 32, EC_BLOCKS_KEPT = 1024 };
#endif
static struct { void *first; int count; } ec_free_blocks[EC_BLOCK_CLASSES];

static inline void *ec_take_block(size_t size_class) {
    void *block = size_class < EC_BLOCK_CLASSES ? ec_free_blocks[size_class].first : NULL;
    if (!block) return PyObject_Malloc(size_class * EC_BLOCK_STEP);
    ec_free_blocks[size_class].first = *(void **)block;
    ec_free_blocks[size_class].count--;
    return block;
}

static inline void ec_give_block(void *block, size_t size_class) {
    if (!size_class || size_class >= EC_BLOCK_CLASSES || ec_free_blocks[size_class].count >= EC_BLOCKS_KEPT) {
        PyObject_Free(block);
        return;
    }
    *(void **)block = ec_free_blocks[size_class].first;
    ec_free_blocks[size_class].first = block;
    ec_free_blocks[size_class].count++;
}

static inline PyObject *ec_init_object(void *block, PyTypeObject *cls) { return PyObject_Init((PyObject *)block, cls); }

static inline void ec_release_type(PyTypeObject *cls) {
    if (cls->tp_flags & Py_TPFLAGS_HEAPTYPE) Py_DECREF(cls);
}

static inline void ec_manage_instances(PyTypeObject *cls, destructor dealloc, Py_ssize_t weak_offset) {
    cls->tp_dealloc = dealloc;
    cls->tp_weaklistoffset = weak_offset;
}

static inline int ec_set_type_attribute(PyTypeObject *cls, PyObject *name, PyObject *value) {
    int status = PyDict_SetItem(cls->tp_dict, name, value);
    PyType_Modified(cls);
    return status;
}

/* Call instances through the function pointer at `offset`, so that a call builds no tuple or dict. */
static inline int ec_enable_vectorcall(PyTypeObject *cls, Py_ssize_t offset) {
    static PyMethodDef call = {"__call__", (PyCFunction)(void (*)(void))PyVectorcall_Call,
                               METH_VARARGS | METH_KEYWORDS, "Call self as a function."};
    cls->tp_vectorcall_offset = offset;
    cls->tp_call = PyVectorcall_Call;
    cls->tp_flags |= Py_TPFLAGS_HAVE_VECTORCALL;
    PyObject *method = PyDescr_NewMethod(cls, &call);
    int status = method ? PyDict_SetItemString(cls->tp_dict, "__call__", method) : -1;
    Py_XDECREF(method);
    PyType_Modified(cls);
    return status;
}

#endif
