"""Copies and pickles of GPU parameters, which CuPy alone would put in C order."""

from copy import deepcopy
from dataclasses import dataclass
from operator import call, methodcaller
from typing import Any
from weakref import WeakValueDictionary

from gpuconv.geometry.boxes import slowest_first
from gpuconv.geometry.dtypes import Array


@dataclass(eq=False)
class LayoutKeeper:
    """Stands for an array in a layer's state. What is copied or unpickled from it is an array with the same layout."""

    array: Array

    @staticmethod
    def of(array: Array) -> "LayoutKeeper":
        """One for each array while a pickler holds on to it, so that tied parameters stay tied."""
        return _keepers.setdefault(id(array), LayoutKeeper(array))

    def __reduce__(self) -> tuple[Any, ...]:
        order, undo = slowest_first(self.array.strides)
        return call, (methodcaller("transpose", undo), self.array.transpose(order))

    def __deepcopy__(self, memo: dict[int, Any]) -> Array:
        """Whatever else in the same copy holds the array, an optimiser say, gets the same new one."""
        if id(self.array) not in memo:
            order, undo = slowest_first(self.array.strides)
            memo[id(self.array)] = deepcopy(self.array.transpose(order)).transpose(undo)
        return memo[id(self.array)]


_keepers: WeakValueDictionary[int, LayoutKeeper] = WeakValueDictionary()
