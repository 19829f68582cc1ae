"""Guards against running out of C stack. Python's own limit counts calls, which says nothing of a small stack."""

from libc.stdint cimport uintptr_t

cdef extern from "support.h":
    int Py_EnterRecursiveCall(const char* where) except *

cdef extern from *:
    """
    #ifdef _WIN32
    #define WIN32_LEAN_AND_MEAN
    #include <windows.h>
    #include <intrin.h>
    #else
    #include <pthread.h>
    #endif

    #ifdef _MSC_VER
    #define ec_stack_pointer() ((uintptr_t)_AddressOfReturnAddress())
    #else
    #define ec_stack_pointer() ((uintptr_t)__builtin_frame_address(0))
    #endif

    /* The lowest address of this thread's stack, which grows down, and how much above that is kept in reserve. */
    static EC_THREAD_LOCAL struct { uintptr_t end, reserve; int known; } ec_stack;

    static void ec_measure_stack(void) {
        size_t size = 0;
    #if defined(_WIN32)
        ULONG_PTR low, high;
        GetCurrentThreadStackLimits(&low, &high);
        ec_stack.end = low, size = high - low;
    #elif defined(__APPLE__)
        size = pthread_get_stacksize_np(pthread_self());
        ec_stack.end = (uintptr_t)pthread_get_stackaddr_np(pthread_self()) - size;
    #elif defined(__linux__)
        pthread_attr_t attributes;
        void *low = NULL;
        if (pthread_getattr_np(pthread_self(), &attributes) == 0) {
            pthread_attr_getstack(&attributes, &low, &size);
            pthread_attr_destroy(&attributes);
        }
        ec_stack.end = (uintptr_t)low;
    #endif
        ec_stack.reserve = size / 4 < 256 << 10 ? size / 4 : 256 << 10;
        ec_stack.known = 1;
    }
    """
    uintptr_t stack_pointer "ec_stack_pointer"()
    void measure_stack "ec_measure_stack"()
    uintptr_t stack_end "ec_stack.end"
    uintptr_t reserve "ec_stack.reserve"
    bint stack_known "ec_stack.known"


cdef int check_stack(const char* where) except -1:
    # The difference is unsigned, so a coroutine library's own stack, wherever it lies, passes.
    if stack_known and stack_pointer() - stack_end >= reserve:
        return 0
    # The main thread's limit can be raised at any time.
    measure_stack()
    if stack_pointer() - stack_end < reserve:
        raise RecursionError(f"The thread's stack is nearly full{where.decode()}; threading.stack_size sets its size")
    return 0


cdef int enter_recursive_call(const char* where) except -1:
    check_stack(where)
    Py_EnterRecursiveCall(where)
    return 0


def check_room_to_trace():
    """Raise RecursionError if this thread's stack is nearly full."""
    check_stack(b" in a trace")
