from eagercy._ext.nodes cimport Recorder

cdef list sweep(Recorder tape, list targets, list seeds, list sources)
