from eagercy._ext.autodiff.node cimport Recorder

cdef list sweep(Recorder tape, list targets, list seeds, list sources)
