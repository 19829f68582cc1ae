"""A device that runs each op on several others at once."""

from __future__ import annotations

import functools
from collections.abc import Iterable
from typing import Any

import numpy as np

from eagercy._base.locks import new_lock
from eagercy._base.typing import Operand
from eagercy._devices import devices, packing, placement, scope, worker
from eagercy._devices.base import HOST, RunOptions, component_for, device_of, on_host, record_transfer, resolved
from eagercy._devices.cancellation import CancellationManager
from eagercy._devices.custom import CustomDevice, Operation
from eagercy._devices.worker import Job, Worker
from eagercy._ext.dispatch.opdef import Op
from eagercy._ext.dispatch.operands import convert_to_tensor
from eagercy._ext.dispatch.recorder import should_record
from eagercy._ext.dispatch.variable import Handle
from eagercy._ext.value.storage import fresh, proxy_tensor
from eagercy._ext.value.tensor import Tensor, host_array, is_inexact, proxy_of
from eagercy._ops.basic import zeros_like
from eagercy.errors import InvalidArgumentError, _BadTypeError


class ParallelDevice(CustomDevice, scope.OptionScope):
    """Runs each op on every one of `components`, which are devices or their names, each on a thread of its own.

    A tensor on it holds one value per component, and any other input is given to them all. It is a context manager,
    in which ops run on it and new variables get one value per component.
    """

    def __init__(self, components: Iterable[Any]) -> None:
        if isinstance(components, str):
            raise TypeError(f"components must be a list of devices, not the one name {components!r}")
        self._components = [devices.find(component) for component in components]
        if not self._components or len(set(map(id, self._components))) < len(self._components):
            raise InvalidArgumentError(f"A parallel device needs one or more distinct devices, not {self.components}")
        if any(isinstance(component, ParallelDevice) for component in self._components):
            raise InvalidArgumentError("A parallel device cannot be a component of another")
        self._workers = [Worker(self, f"eagercy-component-{i}", sticky=False) for i in range(len(self._components))]
        self._submitting = new_lock()

    @property
    def components(self) -> tuple[str, ...]:
        """The full name of each component."""
        return tuple(component.name for component in self._components)

    def _opening(self) -> tuple[Any, ...]:
        return scope.opening("device", self, self)

    def pack(self, tensors: Iterable[Operand]) -> Tensor:
        """Return the parallel tensor with these values, one per component, of one dtype. It is differentiable."""
        given = [convert_to_tensor(tensor) for tensor in tensors]
        if len(given) != len(self._components):
            raise InvalidArgumentError(f"There are {len(self._components)} components, but {len(given)} tensors")
        if len({tensor.dtype for tensor in given}) > 1:
            raise _BadTypeError(f"The components must have one dtype, not {[tensor.dtype.name for tensor in given]}")
        # A constant made in this device's scope is parallel already, and each component takes its own part of it.
        given = [self.unpack(x)[i] if self._owns_tensor(resolved(x)) else x for i, x in enumerate(given)]
        packed = self._from_components(
            self._on_components([self._component_of(resolved(x), i) for i, x in enumerate(given)])
        )
        record_transfer(
            "ParallelPack", [packed], given, self.unpack, lambda *tangents: self._pack_tangents(tangents, given)
        )
        return packed

    def unpack(self, tensor: Operand) -> list[Tensor]:
        """Return the value on each component. It is differentiable."""
        tensor = self._replicated(convert_to_tensor(tensor))
        parts = self._on_components(self._components_of(resolved(tensor)))
        record_transfer("ParallelUnpack", parts, [tensor], lambda *gradients: [self.pack(gradients)], self.unpack)
        return parts

    def _on_components(self, parts: list[Tensor]) -> list[Tensor]:
        return [fresh(component._transfer_in(part)) for component, part in zip(self._components, parts, strict=True)]

    def _pack_tangents(self, tangents: Iterable[Tensor | None], like: list[Tensor]) -> Tensor:
        return self.pack(
            [zeros_like(x) if tangent is None else tangent for tangent, x in zip(tangents, like, strict=True)]
        )

    def _replicated(self, tensor: Tensor) -> Tensor:
        """Return a tensor as a parallel one. The gradient of a value that the components share is the sum of theirs."""
        proxy = proxy_of(tensor)
        if getattr(proxy, "device", None) is self:
            return tensor
        if isinstance(proxy, Handle):
            replicated, source = proxy_tensor(Handle(self), tensor.dtype, tensor.shape), proxy.device or HOST
        elif self._owns_tensor(resolved(tensor)):
            return tensor
        else:
            replicated = self._transfer_in(resolved(tensor))
            source = HOST if isinstance(proxy, packing.Packed) else device_of(resolved(tensor))

        def sum_gradients(gradient: Tensor) -> list[Tensor]:
            parts = self.unpack(gradient)
            with scope.on_device(source):
                return [sum(parts[1:], parts[0])]

        record_transfer("ParallelSpread", [replicated], [tensor], sum_gradients, self._replicated)
        return replicated

    def _inputs_for_tape(self, name: str | None, inputs: list[Tensor]) -> list[Tensor]:
        if name in ("ParallelPack", "ParallelSpread"):
            return inputs
        return [self._replicated(tensor) if should_record(tensor) else tensor for tensor in inputs]

    def copy_in(self, tensor: Tensor) -> list[Tensor]:
        """Give every component the same value."""
        return [component._transfer_in(tensor) for component in self._components]

    def copy_out(self, payload: list[Tensor]) -> Tensor:
        """Return the value if all components have the same, as for a shape, and otherwise refuse."""
        first, *others = (host_array(part) for part in payload)
        if all(np.array_equal(first, other, equal_nan=first.dtype.kind in "fc") for other in others):
            return payload[0]
        raise InvalidArgumentError(f"A tensor on the parallel device {self.name} has a value per component; use unpack")

    def describe(self, payload: list[Tensor]) -> str:
        """Show each component's value."""
        values = (f"{name}: {host_array(part)}" for name, part in zip(self.components, payload, strict=True))
        return f"{{{', '.join(values)}}}"

    def shape(self, payload: list[Tensor]) -> Iterable[int | None] | None:
        """Return the sizes on which the components agree, and None for the others."""
        shapes = [part.shape for part in payload]
        if len(set(map(len, shapes))) > 1:
            return None
        return [column[0] if len(set(column)) == 1 else None for column in zip(*shapes, strict=True)]

    def execute(self, op: Operation, inputs: list[Tensor]) -> list[Tensor]:
        """Run the op on every component. The first failure cancels the others, and is raised once they have ended."""
        manager, errors = CancellationManager(), list[BaseException]()
        results: list[list[Tensor]] = [[] for _ in self._components]
        managers = (*op._options.managers, manager)

        def run(index: int) -> None:
            try:
                options = RunOptions(self._components[index], managers=managers, component=(self, index))
                results[index] = placement.run(op._op, inputs, options)
            except BaseException as error:
                errors.append(error)
                manager.start_cancel()

        # Random draws share a stream, so they run one after another to be repeatable.
        sequential = op._op._definition._effect == "draw"
        if sequential or worker.exiting or any(each.is_current() for each in self._workers):
            for index in range(len(results)):
                run(index)
        else:
            # Queues that are filled in one order let components wait for each other, whoever else submits ops.
            with self._submitting:
                jobs = [Job(each, functools.partial(run, i)) for i, each in enumerate(self._workers)]
                for each, job in zip(self._workers, jobs, strict=True):
                    each.submit(job)
            try:
                for job in jobs:
                    job.wait()
            except BaseException:
                manager.start_cancel()
                raise
        if errors:
            raise errors[0]
        if len({tuple(tensor.dtype for tensor in outputs) for outputs in results}) > 1:
            raise _BadTypeError(f"The components' results differ in number or dtype [Op:{op.name}]")
        return [self._from_components(list(column)) for column in zip(*results, strict=True)]

    def _run(self, op: Op, inputs: list[Tensor], options: RunOptions) -> list[Tensor] | None:
        return self._execute_checked(op, inputs, options)

    def _transfer_in(self, tensor: Tensor) -> Tensor:
        proxy = proxy_of(tensor)
        if isinstance(proxy, packing.Packed):
            return self._from_components(self._on_components(self._components_of(tensor)))
        return tensor if self._owns_tensor(tensor) else self._from_components(self.copy_in(fresh(on_host(tensor))))

    def _place_constant(self, tensor: Tensor) -> Tensor:
        # Only a value that can have a gradient needs an identity on each component.
        return self._transfer_in(tensor) if is_inexact(tensor) else tensor

    def _pack_on_device(self, tensors: list[Tensor]) -> None:
        return None

    def _component_of(self, tensor: Tensor, index: int) -> Tensor:
        if self._owns_tensor(tensor):
            part: Tensor = self.unwrap(tensor)[index]
            return part
        return component_for(self._components[index], tensor)

    def _from_components(self, parts: list[Tensor]) -> Tensor:
        return self.wrap(parts, parts[0].dtype, self.shape(parts))
