/* The array tests of the fast path, compiled. They only accept: what they turn down goes on to the Python code.
 *
 * It reads NumPy's structs and calls none of its functions, so one build serves NumPy 1 and 2. A torch tensor comes
 * here as NumPy's view of it.
 */
#define PY_SSIZE_T_CLEAN
#define NPY_NO_DEPRECATED_API NPY_1_7_API_VERSION
#include <Python.h>
#include <numpy/ndarraytypes.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

/* Where the loader can choose between builds of a function, it gets one for wider vectors too. */
#if defined(__x86_64__) && defined(__GLIBC__) && defined(__has_attribute)
#if __has_attribute(target_clones)
#define WIDE __attribute__((target_clones("avx2", "default")))
#endif
#endif
#ifndef WIDE
#define WIDE
#endif

#define MOST_AXES 32

static PyTypeObject *ndarray;

/* Whether all `size` elements lie within bounds, of which there are `width` pairs that repeat. NaN fails both
 * comparisons. The loops have no early exit, so that the compiler can vectorise them. */
typedef int (*Scan)(const void *data, npy_intp size, const void *lows, const void *highs, npy_intp width);

#define SCAN(NAME, T, FLAG)                                                                               \
    WIDE static int NAME(const void *data, npy_intp size, const void *lows, const void *highs, npy_intp width) { \
        const T *x = data, *low = lows, *high = highs;                                                    \
        FLAG good = (FLAG)-1;                                                                             \
        if (width == 1) {                                                                                 \
            const T least = *low, most = *high;                                                           \
            for (npy_intp i = 0; i < size; i++) good &= -(FLAG)((least <= x[i]) & (x[i] <= most));        \
        } else {                                                                                          \
            for (const T *end = x + size; x < end; x += width)                                            \
                for (npy_intp i = 0; i < width; i++) good &= -(FLAG)((low[i] <= x[i]) & (x[i] <= high[i])); \
        }                                                                                                 \
        return good != 0;                                                                                 \
    }

SCAN(scan_f4, float, int32_t)
SCAN(scan_f8, double, int64_t)
SCAN(scan_i1, int8_t, int8_t)
SCAN(scan_i2, int16_t, int16_t)
SCAN(scan_i4, int32_t, int32_t)
SCAN(scan_i8, int64_t, int64_t)
SCAN(scan_u1, uint8_t, int8_t)
SCAN(scan_u2, uint16_t, int16_t)
SCAN(scan_u4, uint32_t, int32_t)
SCAN(scan_u8, uint64_t, int64_t)

static const struct {
    const char *code;
    Scan scan;
} SCANS[] = {{"f4", scan_f4}, {"f8", scan_f8}, {"i1", scan_i1}, {"i2", scan_i2}, {"i4", scan_i4},
             {"i8", scan_i8}, {"u1", scan_u1}, {"u2", scan_u2}, {"u4", scan_u4}, {"u8", scan_u8}};

typedef struct {
    PyObject_HEAD
    vectorcallfunc call;
    PyObject *dtype;
    int rank;
    npy_intp shape[MOST_AXES]; /* -1 is any size */
    Scan scan;                 /* NULL if values are not read */
    npy_intp width;
    void *lows, *highs;
} Test;

static npy_intp size_of(PyArrayObject *x) {
    npy_intp size = 1;
    for (int axis = 0; axis < PyArray_NDIM(x); axis++) size *= PyArray_DIM(x, axis);
    return size;
}

static PyObject *test_call(PyObject *object, PyObject *const *args, size_t flags, PyObject *keywords) {
    const Test *self = (Test *)object;
    if (PyVectorcall_NARGS(flags) != 1 || keywords) return PyErr_Format(PyExc_TypeError, "a test takes one array");
    PyArrayObject *x = (PyArrayObject *)args[0];
    /* Another byte order, or a dtype with metadata, is another dtype object. */
    if (Py_TYPE(args[0]) != ndarray || (PyObject *)PyArray_DESCR(x) != self->dtype || PyArray_NDIM(x) != self->rank)
        Py_RETURN_FALSE;
    for (int axis = 0; axis < self->rank; axis++)
        if (self->shape[axis] >= 0 && self->shape[axis] != PyArray_DIM(x, axis)) Py_RETURN_FALSE;
    const npy_intp size = size_of(x);
    if (!self->scan || !size) Py_RETURN_TRUE;
    if (!PyArray_CHKFLAGS(x, NPY_ARRAY_C_CONTIGUOUS | NPY_ARRAY_ALIGNED) || size % self->width) Py_RETURN_FALSE;
    return PyBool_FromLong(self->scan(PyArray_DATA(x), size, self->lows, self->highs, self->width));
}

static void test_free(PyObject *object) {
    Test *self = (Test *)object;
    Py_XDECREF(self->dtype);
    PyMem_Free(self->lows);
    PyMem_Free(self->highs);
    Py_TYPE(object)->tp_free(object);
}

static int set_bounds(Test *self, const char *lows, const char *highs, Py_ssize_t bytes) {
    /* The dtype itself says how to read the array, so that no argument can make a scan run past its end. */
    PyObject *text = PyObject_GetAttrString(self->dtype, "str");
    const char *code = text ? PyUnicode_AsUTF8(text) : NULL;
    for (size_t at = 0; code && at < sizeof SCANS / sizeof *SCANS; at++)
        if (code[0] && (code[0] == '|' || code[0] == (PY_BIG_ENDIAN ? '>' : '<')) && !strcmp(code + 1, SCANS[at].code)) {
            const Py_ssize_t each = code[2] - '0';
            if (bytes % each == 0) self->scan = SCANS[at].scan, self->width = bytes / each;
        }
    Py_XDECREF(text);
    if (!self->scan) {
        if (!PyErr_Occurred()) PyErr_SetString(PyExc_ValueError, "there is no scan for this dtype and these bounds");
        return -1;
    }
    self->lows = PyMem_Malloc(bytes), self->highs = PyMem_Malloc(bytes);
    if (!self->lows || !self->highs) return PyErr_NoMemory(), -1;
    memcpy(self->lows, lows, bytes), memcpy(self->highs, highs, bytes);
    return 0;
}

static PyObject *test_new(PyTypeObject *type, PyObject *args, PyObject *keywords) {
    PyObject *dtype, *shape;
    const char *lows, *highs;
    Py_ssize_t bytes, other;
    if (!PyArg_ParseTuple(args, "OO!y#y#", &dtype, &PyTuple_Type, &shape, &lows, &bytes, &highs, &other)) return NULL;
    if (bytes != other || PyTuple_GET_SIZE(shape) > MOST_AXES)
        return PyErr_Format(PyExc_ValueError, "too many axes, or bounds of two sizes");
    Test *self = (Test *)type->tp_alloc(type, 0);
    if (!self) return NULL;
    Py_INCREF(dtype);
    self->call = test_call, self->dtype = dtype, self->rank = (int)PyTuple_GET_SIZE(shape);
    for (int axis = 0; axis < self->rank && !PyErr_Occurred(); axis++)
        self->shape[axis] = PyLong_AsSsize_t(PyTuple_GET_ITEM(shape, axis));
    if (PyErr_Occurred() || (bytes && set_bounds(self, lows, highs, bytes) < 0)) Py_CLEAR(self);
    return (PyObject *)self;
}

static PyTypeObject TestType = {
    PyVarObject_HEAD_INIT(NULL, 0).tp_name = "specguard.arrays._compiled.Test",
    .tp_doc = "Test(dtype, shape, lows, highs)(x) is True only for an ndarray of that dtype and shape, within the bounds.",
    .tp_basicsize = sizeof(Test),
    .tp_flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_HAVE_VECTORCALL,
    .tp_vectorcall_offset = offsetof(Test, call),
    .tp_call = PyVectorcall_Call,
    .tp_new = test_new,
    .tp_dealloc = test_free,
};

static PyObject *address(PyObject *module, PyObject *x) {
    if (!PyObject_TypeCheck(x, ndarray)) return PyErr_Format(PyExc_TypeError, "expected an ndarray");
    return PyLong_FromVoidPtr(PyArray_DATA((PyArrayObject *)x));
}

/* For one lane, a different word always gives a different result. */
static inline uint64_t mix(uint64_t lane, uint64_t word) {
    lane = (lane ^ word) * 0x9E3779B97F4A7C15u;
    return lane << 29 | lane >> 35;
}

static PyObject *fingerprint(PyObject *module, PyObject *x) {
    Py_buffer view;
    if (PyObject_GetBuffer(x, &view, PyBUF_SIMPLE) < 0) return NULL;
    const unsigned char *bytes = view.buf;
    uint64_t lanes[8] = {1, 2, 3, 4, 5, 6, 7, 8}, word, result = (uint64_t)view.len;
    Py_ssize_t at = 0;
    for (; at + 64 <= view.len; at += 64)
        for (int lane = 0; lane < 8; lane++) memcpy(&word, bytes + at + 8 * lane, 8), lanes[lane] = mix(lanes[lane], word);
    for (; at < view.len; at++) result = mix(result, bytes[at]);
    for (int lane = 0; lane < 8; lane++) result = mix(result, lanes[lane]);
    PyBuffer_Release(&view);
    return PyLong_FromUnsignedLongLong(result);
}

static PyObject *differing_rows(PyObject *module, PyObject *args) {
    Py_buffer a, b;
    Py_ssize_t rows;
    if (!PyArg_ParseTuple(args, "y*y*n", &a, &b, &rows)) return NULL;
    PyObject *flags = rows > 0 && a.len == b.len && a.len % rows == 0
                          ? PyBytes_FromStringAndSize(NULL, rows)
                          : PyErr_Format(PyExc_ValueError, "the buffers do not have that many rows of one size");
    for (Py_ssize_t row = 0, size = flags ? a.len / rows : 0; flags && row < rows; row++)
        PyBytes_AS_STRING(flags)[row] = size && memcmp((char *)a.buf + row * size, (char *)b.buf + row * size, size);
    PyBuffer_Release(&a), PyBuffer_Release(&b);
    return flags;
}

static PyMethodDef functions[] = {
    {"address", address, METH_O, "Where an ndarray's first element lies."},
    {"fingerprint", fingerprint, METH_O, "A number that changes with the bytes of a contiguous buffer."},
    {"differing_rows", differing_rows, METH_VARARGS, "A byte for each row of two buffers: 1 if they differ there."},
    {NULL},
};

static struct PyModuleDef definition = {PyModuleDef_HEAD_INIT, "specguard.arrays._compiled", NULL, -1, functions};

PyMODINIT_FUNC PyInit__compiled(void) {
    PyObject *numpy = PyImport_ImportModule("numpy");
    ndarray = numpy ? (PyTypeObject *)PyObject_GetAttrString(numpy, "ndarray") : NULL;
    Py_XDECREF(numpy);
    if (!ndarray || PyType_Ready(&TestType) < 0) return NULL;
    PyObject *module = PyModule_Create(&definition);
    if (module && PyModule_AddObjectRef(module, "Test", (PyObject *)&TestType) < 0) Py_CLEAR(module);
    return module;
}
