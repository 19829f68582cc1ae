# The door to the C kernels. kernels/kernels.h says what each one does.

cdef extern from "kernels/kernels.h" nogil:
    enum:
        MAX_RANK "EC_MAX_RANK"
        MAX_OPERANDS "EC_MAX_OPERANDS"

    enum:
        EC_SUM, EC_MEAN, EC_PROD, EC_MAX, EC_MIN, EC_ANY, EC_ALL

    ctypedef void (*Loop "ec_loop")(char** args, const Py_ssize_t* count, const Py_ssize_t* steps,
                                    void* data) noexcept nogil

    ctypedef void (*Task "ec_task")(void* context, Py_ssize_t begin, Py_ssize_t end) noexcept nogil

    ctypedef struct Window "ec_window":
        Py_ssize_t batch, channels, out_channels, groups
        Py_ssize_t[3] input, output, size, stride, dilation, pad

    enum:
        EC_OUTPUT, EC_INPUT, EC_FILTER

    enum:
        EC_TAKE_MAX, EC_GATHER_INPUT, EC_GATHER_FILTER, EC_SCATTER_INPUT, EC_SCATTER_FILTER

    ctypedef struct Kernels "ec_kernels":
        Loop find_loop(const char* name, int dtype) noexcept nogil
        void map(Loop loop, void* data, int threadsafe, int inputs, int outputs, char** args,
                 const Py_ssize_t* itemsizes, int ndim, const Py_ssize_t* shape,
                 const Py_ssize_t* strides) noexcept nogil
        void cast(int source, int target, const void* src, void* dst, Py_ssize_t count) noexcept nogil
        void copy(Py_ssize_t itemsize, int ndim, const Py_ssize_t* shape, char* dst, const Py_ssize_t* dst_strides,
                  const char* src, const Py_ssize_t* src_strides) noexcept nogil
        int reduce(int kind, int dtype, const void* src, void* dst,
                   Py_ssize_t outer, Py_ssize_t count, Py_ssize_t inner) noexcept nogil
        int gemm(int dtype, Py_ssize_t m, Py_ssize_t n, Py_ssize_t k, const char* a, Py_ssize_t a_row,
                 Py_ssize_t a_column, const char* b, Py_ssize_t b_row, Py_ssize_t b_column, char* c) noexcept nogil
        int convolve(int result, int dtype, const Window* window, void* input, void* filter,
                     void* output) noexcept nogil
        int average_pool(int result, int dtype, const Window* window, void* input, void* output) noexcept nogil
        int max_pool(int action, int dtype, const Window* window, const void* input, const void* filter,
                     const void* operand, void* result) noexcept nogil
        const char* level
        const Kernels* lower
        void parallel_for(Py_ssize_t count, Py_ssize_t grain, Task task, void* context) noexcept nogil
        void arg_reduce(int kind, int dtype, const void* src, void* dst,
                        Py_ssize_t outer, Py_ssize_t count, Py_ssize_t inner) noexcept nogil
        void softmax(int dtype, const void* x, void* out, Py_ssize_t rows, Py_ssize_t n) noexcept nogil
        void log_softmax(int dtype, const void* x, void* out, Py_ssize_t rows, Py_ssize_t n) noexcept nogil
        void logsumexp(int dtype, const void* x, void* out, Py_ssize_t rows, Py_ssize_t n) noexcept nogil
        void softmax_grad(int dtype, const void* y, const void* g, void* out, Py_ssize_t rows,
                          Py_ssize_t n) noexcept nogil
        void sparse_cross_entropy(int dtype, const void* logits, const void* labels, void* loss, void* slope,
                                  Py_ssize_t rows, Py_ssize_t n) noexcept nogil
        void cross_entropy(int dtype, const void* logits, const void* labels, void* loss, void* slope,
                           Py_ssize_t rows, Py_ssize_t n) noexcept nogil

# The kernels for this CPU, chosen at import.
cdef const Kernels* lib
