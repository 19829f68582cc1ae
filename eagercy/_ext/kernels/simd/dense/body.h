/* Everything that dense.c compiles once for each type. */
#include "lanes.h"
#include "panel.h"
#include "gemm.h"
#include "conv.h"
#include "pool.h"

#undef EVERY_OTHER
#undef INTRINSIC
#undef REAL
#undef REAL_BYTES
#undef REAL_INT
#undef T
