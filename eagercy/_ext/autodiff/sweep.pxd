from eagercy._ext.autodiff.node cimport NodeOwner

cdef list sweep(NodeOwner tape, list targets, list seeds, list sources)
