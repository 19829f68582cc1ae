"""The cache key of a traced call, and the traversal that replaces the tensors in its arguments and results.

Both visit a structure in the same order, a mapping in its own order. A key is a flat tuple in which each value
starts with its type and each container with its length, so that no two structures have one key.
"""

cimport cython
cimport numpy as cnp
from cpython.bytes cimport PyBytes_AS_STRING, PyBytes_FromStringAndSize
from cpython.weakref cimport PyWeakref_NewRef
from libc.string cimport memcpy

from eagercy._ext.dispatch.operands cimport to_tensor
from eagercy._ext.dispatch.sparse cimport SlicesBase, new_slices
from eagercy._ext.value.convert cimport EXACT
from eagercy._ext.value.dtype cimport NO_DTYPE
from eagercy._ext.value.tensor cimport Tensor, TensorLike, VariableBase, is_weak_float

import copy
from collections import defaultdict
from collections.abc import Mapping
from types import BuiltinMethodType, MethodType

from eagercy._base.shape import TensorShape
from eagercy._ext.value.proxy import Proxy
from eagercy._ext.value.spec import TensorSpec
from eagercy._ext.value.storage import proxy_tensor

cnp.import_array()

cdef enum:
    MAX_DEPTH = 100

cdef object NO_DATA = Proxy()


class Composite:
    """A value that crosses a traced call as some tensors and a hashable form, which tells all the rest."""

    def _decomposed(self):
        """Return the form and a list of the tensors."""
        raise NotImplementedError

    @classmethod
    def _composed(cls, form, parts):
        """Undo `_decomposed`."""
        raise NotImplementedError


@cython.final
cdef class Identity:
    """Compares by the identity of an object, which it holds weakly if the object's type allows that."""

    cdef object reference
    cdef bint weak
    cdef Py_hash_t address

    def __hash__(self):
        return self.address

    def __eq__(self, other):
        if type(other) is not Identity or self.address != (<Identity>other).address:
            return False
        if self.reference is (<Identity>other).reference:
            return True
        target = self.get()
        return target is not None and target is (<Identity>other).get()

    def __repr__(self):
        return f"<the object at {self.address << 3:#x}>"

    cdef object get(self):
        return self.reference() if self.weak else self.reference


cdef Identity identify(value, list objects):
    cdef Identity identity = Identity.__new__(Identity)
    identity.address = <size_t><void*>value >> 3
    try:
        identity.reference, identity.weak = PyWeakref_NewRef(value, None), True
        objects.append(value)
    except TypeError:
        identity.reference = value
    return identity


cdef bytes dtype_and_shape(Tensor tensor):
    cdef Py_ssize_t size = max(tensor.rank, 0) * sizeof(Py_ssize_t)
    cdef bytes text = PyBytes_FromStringAndSize(NULL, 3 + size)
    cdef char* data = PyBytes_AS_STRING(text)
    data[0], data[1], data[2] = tensor.code, tensor.rank, is_weak_float(tensor)
    memcpy(data + 3, tensor.dims, size)
    return text


cdef object float_key(double value):
    """Return a key under which NaN equals itself, and 0.0 differs from -0.0."""
    return value if value == value and value != 0 else repr(value)


cdef bint is_array(value) except -1:
    if isinstance(value, cnp.ndarray):
        return True
    if isinstance(value, (list, tuple, dict, str, bytes, TensorLike, SlicesBase)) or type(value) is float:
        return False
    return hasattr(type(value), "__array__")


cdef dict fields_of(value):
    """The attributes of a dataclass instance that compares by value, or None for anything else."""
    options = getattr(type(value), "__dataclass_params__", None)
    if options is None or not options.eq:
        return None
    fields = {name: getattr(value, name) for name in value.__dataclass_fields__ if hasattr(value, name)}
    return fields | getattr(value, "__dict__", {})


cdef int check_depth(int depth) except -1:
    if depth > MAX_DEPTH:
        raise ValueError(f"The structure is nested deeper than the limit of {MAX_DEPTH}, or contains itself")
    return 0


cdef int describe(value, list key, list tensors, list objects, bint specs, int depth) except -1:
    cls = type(value)
    if cls is not Tensor:
        if value is None or cls is int or cls is bool or cls is str:
            key.append(cls)
            key.append(value)
            return 0
        if is_array(value):
            value = to_tensor(value, NO_DTYPE, EXACT)
        elif specs and isinstance(value, TensorSpec):
            value = proxy_tensor(NO_DATA, value.dtype, value.shape)
        else:
            key.append(cls)
            return describe_other(value, key, tensors, objects, specs, depth + 1)
    key.append(Tensor)
    key.append(dtype_and_shape(<Tensor>value))
    tensors.append(value)
    return 0


cdef int describe_other(value, list key, list tensors, list objects, bint specs, int depth) except -1:
    check_depth(depth)
    if isinstance(value, float):
        key.append(float_key(value))
    elif isinstance(value, (list, tuple)) and not isinstance(value, TensorShape):
        items = tuple(value)
        key.append(len(items))
        for item in items:
            describe(item, key, tensors, objects, specs, depth)
    elif isinstance(value, VariableBase):
        key.append(identify(value, objects))
    elif isinstance(value, (dict, Mapping)):
        items = tuple(value.items())
        key.append(len(items))
        if isinstance(value, defaultdict):
            describe(value.default_factory, key, tensors, objects, False, depth)
        for name, item in items:
            describe_static(name, key, objects, depth)
            describe(item, key, tensors, objects, specs, depth)
    elif isinstance(value, SlicesBase):
        for item in (value.values, value.indices, value.dense_shape):
            describe(item, key, tensors, objects, specs, depth)
    elif isinstance(value, Composite):
        form, parts = value._decomposed()
        key.append(form)
        describe(parts, key, tensors, objects, specs, depth)
    elif isinstance(value, complex):
        key.append((float_key(value.real), float_key(value.imag)))
    elif isinstance(value, (set, frozenset)):
        describe_static(tuple(value), key, objects, depth)
    elif isinstance(value, (slice, range)):
        describe_static((value.start, value.stop, value.step), key, objects, depth)
    elif isinstance(value, bytearray):
        key.append(bytes(value))
    elif isinstance(value, MethodType):
        key.append((identify(value.__func__, objects), identify(value.__self__, objects)))
    elif isinstance(value, BuiltinMethodType):
        key.append(value)
    else:
        fields = fields_of(value)
        if fields is not None:
            return describe(fields, key, tensors, objects, specs, depth)
        cls = type(value)
        by_value = cls.__eq__ is not object.__eq__ and cls.__hash__ is not None and not isinstance(value, type)
        key.append(value if by_value else identify(value, objects))
    return 0


cdef int describe_static(value, list key, list objects, int depth) except -1:
    """Add a static value to the key. A tensor or array in it counts by its contents, and is not an input."""
    cdef list tensors = []
    describe(value, key, tensors, objects, False, depth)
    for tensor in tensors:
        key.append(repr(tensor.tolist()))
    return 0


cdef tuple key_of(tuple args, dict kwargs, list tensors, list objects, bint specs):
    """Append the call's input tensors and weakly held objects to the lists. With `specs`, a spec is an input."""
    cdef list key = [len(args)]
    for value in args:
        describe(value, key, tensors, objects, specs, 0)
    for name, value in kwargs.items():
        key.append(name)
        describe(value, key, tensors, objects, specs, 0)
    return tuple(key)


def describe_call(tuple args not None, dict kwargs not None, bint specs=False):
    """Return a call's key, its input tensors, and the objects that the key refers to weakly."""
    cdef list tensors = [], objects = []
    return key_of(args, kwargs, tensors, objects, specs), tensors, objects


def signature_key(*args, **kwargs):
    """Return a hashable key that is equal for two calls whose arguments one trace can serve.

    Tensors and arrays count by dtype and shape, variables by identity, containers by structure, values by type and
    value, and other objects by weak reference. The order of the keywords does not count, though a function that takes
    `**kwargs` can see it, and so is traced for each order.
    """
    return key_of(args, {name: kwargs[name] for name in sorted(kwargs)}, [], [], False)


@cython.final
cdef class LeafReplacer:
    """Rebuilds a structure with `function(leaf)` for each leaf, or else with the next of `tensors` for each input."""

    cdef object function
    cdef list tensors
    cdef Py_ssize_t used
    cdef bint specs

    cdef object leaf(self, value):
        if self.function is not None:
            return self.function(value)
        if type(value) is not Tensor and not is_array(value) and not (self.specs and isinstance(value, TensorSpec)):
            return value
        if self.used >= len(self.tensors):
            raise ValueError("The structure changed while it was being read")
        self.used += 1
        return self.tensors[self.used - 1]

    cdef object visit(self, value, int depth):
        cls = type(value)
        if cls is Tensor or value is None:
            return self.leaf(value)
        check_depth(depth)
        if isinstance(value, (list, tuple)) and not isinstance(value, TensorShape):
            items = [self.visit(item, depth + 1) for item in tuple(value)]
            if cls is list:
                return items
            if cls is tuple:
                return tuple(items)
            if isinstance(value, tuple):
                return cls(*items) if hasattr(cls, "_fields") else cls(items)
            result = copy.copy(value)
            result[:] = items
            return result
        if isinstance(value, (dict, Mapping)):
            by_name = {name: self.visit(item, depth + 1) for name, item in tuple(value.items())}
            if cls is dict:
                return by_name
            if all([by_name[name] is value[name] for name in by_name]):
                return value
            return cls(value.default_factory, by_name) if isinstance(value, defaultdict) else cls(by_name)
        if isinstance(value, SlicesBase):
            values, indices, dense_shape = self.visit((value.values, value.indices, value.dense_shape), depth + 1)
            return new_slices(values, indices, dense_shape)
        if isinstance(value, Composite):
            form, parts = value._decomposed()
            return value._composed(form, self.visit(parts, depth + 1))
        fields = fields_of(value)
        if fields is None:
            return self.leaf(value)
        # An instance with no tensor in it is passed as it is.
        cdef Py_ssize_t before = self.used
        by_name = self.visit(fields, depth + 1)
        if self.function is None and self.used == before:
            return value
        result = copy.copy(value)
        for name, item in by_name.items():
            object.__setattr__(result, name, item)
        return result


cpdef object fill(object template, list tensors):
    """Return the structure with `tensors` in place of its tensors and arrays."""
    cdef LeafReplacer replacer = LeafReplacer.__new__(LeafReplacer)
    replacer.tensors = tensors
    return replacer.visit(template, 0)


def fill_specs(template, list tensors not None):
    """Do as `fill` does, and replace specs too."""
    cdef LeafReplacer replacer = LeafReplacer.__new__(LeafReplacer)
    replacer.tensors, replacer.specs = tensors, True
    return replacer.visit(template, 0)


def map_leaves(function, structure):
    """Return the structure with `function(leaf)` for each leaf. The parts of slices and composites are leaves."""
    cdef LeafReplacer replacer = LeafReplacer.__new__(LeafReplacer)
    replacer.function = function
    return replacer.visit(structure, 0)


@cython.final
cdef class Parameters:
    """The parameters of a callable, from its `inspect.Signature`. None stands for one that takes anything.

    If they are `lenient`, a call that does not match them is left as it is.
    """

    def __cinit__(self, signature, bint lenient):
        self.lenient = lenient
        parameters = [] if signature is None else list(signature.parameters.values())
        self.positional = tuple([p.name for p in parameters if p.kind <= p.POSITIONAL_OR_KEYWORD])
        self.positional_only = len([p for p in parameters if p.kind == p.POSITIONAL_ONLY])
        self.keyword_only = tuple([p.name for p in parameters if p.kind == p.KEYWORD_ONLY])
        self.defaults = {p.name: p.default for p in parameters if p.default is not p.empty}
        self.more_positional = signature is None or any([p.kind == p.VAR_POSITIONAL for p in parameters])
        self.more_keywords = signature is None or any([p.kind == p.VAR_KEYWORD for p in parameters])

    cpdef tuple bind(self, tuple args, dict kwargs):
        """Return `(args, kwargs)` with the defaults filled in, and by position wherever that is possible."""
        if len(args) == len(self.positional) and not kwargs and not self.keyword_only:
            return args, kwargs
        try:
            return self.match(args, kwargs)
        except TypeError:
            if self.lenient:
                return args, kwargs
            raise

    cdef tuple match(self, tuple args, dict kwargs):
        cdef Py_ssize_t i, count = len(self.positional)
        if len(args) > count and not self.more_positional:
            raise TypeError(f"The function takes {count} positional arguments, but {len(args)} were given")
        cdef dict rest = dict(kwargs), named = {}
        cdef list values = list(args)
        for i in range(count):
            name = self.positional[i]
            by_name = i >= self.positional_only and name in rest
            if i >= len(args):
                values.append(rest.pop(name) if by_name else self.default(name))
            elif by_name:
                raise TypeError(f"The function got multiple values for argument '{name}'")
        for name in self.keyword_only:
            named[name] = rest.pop(name) if name in rest else self.default(name)
        if rest and not self.more_keywords:
            raise TypeError(f"The function got an unexpected keyword argument '{next(iter(rest))}'")
        named.update(rest)
        return tuple(values), named

    def default(self, name):
        """Return the default of a parameter that the call left out."""
        if name not in self.defaults:
            raise TypeError(f"The call is missing the required argument '{name}'")
        return self.defaults[name]
