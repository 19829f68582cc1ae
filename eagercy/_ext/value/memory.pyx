"""Aligned data buffers, reused through a bounded cache so that large results do not fault in new pages."""

from cpython.ref cimport Py_INCREF, Py_XDECREF, PyObject
from libc.stdint cimport uintptr_t
from libc.stdlib cimport free, malloc

from eagercy.errors import ResourceExhaustedError

cdef extern from *:
    """
    #ifdef __linux__
    #include <sys/mman.h>
    #endif
    #ifdef EC_SANITIZE
    #include <sanitizer/asan_interface.h>
    #define EC_SANITIZED 1
    #define ec_poison(start, end) __asan_poison_memory_region(start, (end) - (start))
    #else
    #define EC_SANITIZED 0
    #define ec_poison(start, end)
    #endif
    static void ec_prefer_huge_pages(char *data, size_t nbytes) {
    #ifdef MADV_HUGEPAGE
        size_t skip = 4096 - (uintptr_t)data % 4096;
        madvise(data + skip, nbytes - skip, MADV_HUGEPAGE);
    #endif
    }
    static int ec_top_bit(size_t value) {
    #ifdef __GNUC__
        return 63 - __builtin_clzll(value);
    #else
        int bit = 0;
        while (value >>= 1) bit++;
        return bit;
    #endif
    }
    """
    const bint SANITIZED "EC_SANITIZED"
    void ec_poison(char* start, char* end)
    void ec_prefer_huge_pages(char* data, size_t nbytes)
    int ec_top_bit(size_t value)

cdef extern from "support.h":
    pass

cdef extern from *:
    """
    static EC_THREAD_LOCAL void *ec_pending_frees;
    static EC_THREAD_LOCAL int ec_freeing;
    """
    void* pending_frees "ec_pending_frees"
    bint freeing "ec_freeing"

cdef enum:
    ALIGNMENT = 64
    SIZE_CLASSES = 256
    CACHE_LIMIT = 256 << 20
    HUGE_PAGES_FROM = 4 << 20

cdef Buffer* cache[SIZE_CLASSES]
cdef size_t cached_bytes = 0
cdef unsigned long long total_bytes = 0
live_buffer_bytes = 0


def allocated_bytes():
    """Return the size of all the buffers that were ever handed out, which measures work without a clock."""
    return total_bytes


# There are four size classes per doubling, so at most a fifth of a block is padding.
cdef inline int class_of(size_t nbytes) noexcept:
    cdef size_t last = max(nbytes, <size_t>ALIGNMENT) - 1
    cdef int shift = ec_top_bit(last) - 2
    return 4 * shift + <int>((last >> shift) & 3)


cdef inline size_t capacity_of(int size_class) noexcept:
    return <size_t>(5 + size_class % 4) << (size_class // 4)


cdef void empty_cache() noexcept:
    global cached_bytes
    cdef Buffer* buffer
    cdef int i
    for i in range(SIZE_CLASSES):
        while cache[i] != NULL:
            buffer = cache[i]
            cache[i] = buffer.next
            free(buffer)
    cached_bytes = 0


cdef Buffer* new_buffer(Py_ssize_t nbytes) except NULL:
    global cached_bytes, live_buffer_bytes, total_bytes
    cdef int size_class = class_of(nbytes)
    cdef size_t capacity = capacity_of(size_class)
    cdef Buffer* buffer = cache[size_class]
    if buffer != NULL:
        cache[size_class] = buffer.next
        cached_bytes -= capacity
    else:
        buffer = <Buffer*>malloc(sizeof(Buffer) + ALIGNMENT + capacity)
        if buffer == NULL:
            empty_cache()
            buffer = <Buffer*>malloc(sizeof(Buffer) + ALIGNMENT + capacity)
        if buffer == NULL:
            raise ResourceExhaustedError(f"Cannot allocate {nbytes} bytes: a tensor must fit in memory")
        buffer.data = <char*>((<uintptr_t>(buffer + 1) + ALIGNMENT - 1) & ~<uintptr_t>(ALIGNMENT - 1))
        buffer.size_class = size_class
        buffer.lender = NULL
        # Under the sanitizer the padding is out of bounds, and no buffer is used twice.
        ec_poison(<char*>(buffer + 1), buffer.data)
        ec_poison(buffer.data + nbytes, <char*>(buffer + 1) + ALIGNMENT + capacity)
        if capacity >= HUGE_PAGES_FROM:
            ec_prefer_huge_pages(buffer.data, capacity)
    buffer.refs = 1
    buffer.nbytes = nbytes
    buffer.strings = 0
    live_buffer_bytes += nbytes
    total_bytes += nbytes
    return buffer


cdef Buffer* borrow_buffer(object lender, char* data, Py_ssize_t nbytes) except NULL:
    """Wrap memory that stays valid and unchanged while `lender` lives."""
    global live_buffer_bytes
    cdef Buffer* buffer = <Buffer*>malloc(sizeof(Buffer))
    if buffer == NULL:
        raise MemoryError()
    Py_INCREF(lender)
    buffer[0] = Buffer(refs=1, nbytes=nbytes, strings=0, lender=<PyObject*>lender, data=data, next=NULL, size_class=0)
    live_buffer_bytes += nbytes
    return buffer


cdef void free_borrowed(Buffer* buffer) noexcept:
    """Free a buffer over foreign memory. Its owner may hold another, and so on, so this loops instead of recursing."""
    global freeing, pending_frees
    buffer.next, pending_frees = <Buffer*>pending_frees, buffer
    if freeing:
        return
    freeing = True
    while pending_frees != NULL:
        buffer = <Buffer*>pending_frees
        pending_frees = buffer.next
        Py_XDECREF(buffer.lender)
        free(buffer)
    freeing = False


cdef void release_buffer(Buffer* buffer) noexcept:
    global cached_bytes, live_buffer_bytes
    cdef Py_ssize_t i
    buffer.refs -= 1
    if buffer.refs:
        return
    live_buffer_bytes -= buffer.nbytes
    for i in range(buffer.strings):
        Py_XDECREF((<PyObject**>buffer.data)[i])
    cdef size_t capacity = capacity_of(buffer.size_class)
    if buffer.lender != NULL:
        free_borrowed(buffer)
        return
    if capacity > CACHE_LIMIT or SANITIZED:
        free(buffer)
        return
    if cached_bytes + capacity > CACHE_LIMIT:
        # Evict everything, so that sizes which the program no longer uses cannot crowd out the ones it does.
        empty_cache()
    buffer.next = cache[buffer.size_class]
    cache[buffer.size_class] = buffer
    cached_bytes += capacity
