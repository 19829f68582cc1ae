from eagercy._ext.dispatch.recorder cimport Recorder

cdef int warn_of_exits(Recorder recorder, list targets) except -1
