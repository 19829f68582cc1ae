"""Parse the declarations of an op's arguments and attributes, and check attribute values.

`register_op` documents the syntax.
"""

cimport cython

from eagercy._ext.value.dtype cimport DTYPES, DType, code_of, dtype_of

import ast
import numbers
import operator

import numpy as np

from eagercy._base.shape import TensorShape
from eagercy.errors import InvalidArgumentError, _BadTypeError

cdef dict KINDS = {
    "int": INT_ATTR, "float": FLOAT_ATTR, "bool": BOOL_ATTR, "string": STRING_ATTR,
    "type": TYPE_ATTR, "shape": SHAPE_ATTR, "func": FUNC_ATTR, "any": ANY_ATTR,
}
cdef dict FAMILIES = {
    "index": "int32 int64",
    "signed": "int8 int16 index",
    "unsigned": "uint8 uint16 uint32 uint64",
    "integer": "signed unsigned",
    "floating": "float16 bfloat16 float32 float64",
    "complex": "complex64 complex128",
    "inexact": "floating complex",
    "real": "integer floating",
    "numeric": "integer inexact",
}
# Most declarations recur across ops, and parsing them once keeps the import quick.
cdef dict parsed_attrs = {}


@cython.final
cdef class Arg:
    """A declared input or output of an op."""

    def __init__(self):
        raise TypeError("Arguments are declared through register_op")

    @property
    def is_list(self):
        """Whether it is a list of tensors."""
        return self.arity != SINGLE

    def __repr__(self):
        return repr(self.text)


@cython.final
cdef class Attr:
    """A declared attribute of an op."""

    def __init__(self):
        raise TypeError("Attributes are declared through register_op")

    def __repr__(self):
        return repr(self.text)

    cdef object check(self, object value):
        """The canonical, immutable form of `value`."""
        if self.kind == ANY_ATTR or value is None and self.has_default and self.default is None:
            return value
        try:
            if not self.is_list:
                return self.check_item(value)
            if isinstance(value, (str, bytes, dict, set)):
                raise TypeError
            return tuple([self.check_item(item) for item in value])
        except TypeError:
            raise _BadTypeError(f"Attribute '{self.name}' must be of type {self.type}, not {value!r:.80}") from None
        except (ValueError, OverflowError) as error:
            raise InvalidArgumentError(f"Attribute '{self.name}' cannot be {value!r:.80}: {error}") from None

    cdef object check_item(self, object value):
        if self.kind == BOOL_ATTR:
            if type(value) is not bool and not (isinstance(value, (int, np.bool_)) and value in (0, 1)):
                raise TypeError
            return bool(value)
        if self.kind == INT_ATTR:
            return <long long>operator.index(value)
        if self.kind == FLOAT_ATTR:
            if not isinstance(value, (float, int, numbers.Real)):
                raise TypeError
            return float(value)
        if self.kind == SHAPE_ATTR:
            if value is None or isinstance(value, TensorShape):
                return TensorShape(value)
            return TensorShape([None if size == -1 else size for size in value])
        if self.kind == FUNC_ATTR:
            if not callable(value):
                raise TypeError
            return value
        if self.kind == TYPE_ATTR:
            value = dtype_of(code_of(value))
            if self.mask >> (<DType>value).code & 1:
                return value
            raise ValueError(f"it must be one of {', '.join([dtype.name for dtype in self.allowed])}")
        value = value.decode() if isinstance(value, bytes) else str.__str__(value)
        if self.allowed is not None and value not in self.allowed:
            raise ValueError(f"it must be one of {', '.join(map(repr, self.allowed))}")
        return value


cdef unsigned int mask_of(list names) except? 0:
    cdef unsigned int mask = 0
    for name in names:
        mask |= mask_of(FAMILIES[name].split()) if name in FAMILIES else 1U << code_of(name)
    return mask


cdef tuple split_name(str text):
    name, colon, rest = text.partition(":")
    if not colon or not name.strip().isidentifier():
        raise ValueError(f"The declaration {text!r} must have the form 'name: type'")
    return name.strip(), rest.strip()


cdef Attr parse_attr(str text):
    if text in parsed_attrs:
        return parsed_attrs[text]
    cdef Attr attr = Attr.__new__(Attr)
    attr.text = text
    attr.name, rest = split_name(text)
    declared, equals, default = [part.strip() for part in rest.partition("=")]
    attr.is_list = declared.startswith("list(") and declared.endswith(")")
    item = declared[5:len(declared) - 1].strip() if attr.is_list else declared
    attr.mask = (1U << DTYPES) - 1
    if item.startswith("{") and item.endswith("}"):
        choices = [choice.strip() for choice in item.strip("{}").split(",")]
        if choices[0].startswith(("'", '"')):
            item, attr.allowed = "string", tuple([choice.strip("'\"") for choice in choices])
        else:
            item, attr.mask = "type", mask_of(choices)
            attr.allowed = tuple([dtype_of(code) for code in range(DTYPES) if attr.mask >> code & 1])
    if item not in KINDS:
        raise ValueError(f"The type in {text!r} must be a set of choices or one of {', '.join(KINDS)}")
    attr.kind = KINDS[item]
    attr.type = f"list({item})" if attr.is_list else item
    attr.has_default = bool(equals)
    if equals:
        try:
            value = default if item == "type" and default.isalnum() and default != "None" else ast.literal_eval(default)
        except (SyntaxError, ValueError):
            raise ValueError(f"The default in {text!r} must be a Python literal or a dtype's name") from None
        attr.default = attr.check(value)
    parsed_attrs[text] = attr
    return attr


cdef Arg parse_arg(str text, dict attrs):
    cdef Arg arg = Arg.__new__(Arg)
    cdef Attr attr
    arg.text = text
    arg.name, declared = split_name(text)
    arg.optional = declared.endswith("?")
    number, star, declared = [part.strip() for part in declared.rstrip("?").rpartition("*")]
    if star:
        if number not in attrs or attrs[number].type != "int":
            raise ValueError(f"The length in {text!r} must be an int attribute")
        arg.arity, arg.number_attr = LIST, number
    if declared.startswith(("real(", "complex(")):
        arg.part, _, declared = declared.rstrip(")").partition("(")
    if declared not in attrs:
        arg.dtype = dtype_of(code_of(declared))
        return arg
    attr = attrs[declared]
    if attr.kind != TYPE_ATTR or attr.is_list and star:
        raise ValueError(f"The dtype in {text!r} must be a type attribute")
    arg.type_attr = attr.name
    if attr.is_list:
        arg.arity = MIXED_LIST
    return arg
