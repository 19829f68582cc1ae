cpdef bint is_nested(object value) except -1
cpdef list flatten(object structure)
cpdef object pack_sequence_as(object structure, object flat_sequence)
