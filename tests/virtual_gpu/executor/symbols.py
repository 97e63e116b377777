"""Gives a kernel's operands their slots, and its variables their addresses.

A slot is an index into a warp's registers. Constants are registers too, with negative slots.
"""

from tests.virtual_gpu.executor.errors import PtxError
from tests.virtual_gpu.executor.source import Source
from tests.virtual_gpu.executor.syntax import Variable, is_number, number_bits, round_up

# The first slots, in the order that src/scheduler.cpp fills them.
_SPECIAL_REGISTERS = [
    "_",
    *(f"%{name}.{axis}" for name in ("tid", "ntid", "ctaid", "nctaid") for axis in "xyz"),
    *("%laneid", "%warpid", "%dynamic_smem_size"),
    *(f"%lanemask_{relation}" for relation in ("eq", "lt", "le", "gt", "ge")),
]
# Every block is a cluster of its own, on the first multiprocessor.
_ALIASES = {f"%{n}clusterid.{axis}": f"%{n}ctaid.{axis}" for n in ("", "n") for axis in "xyz"}
_FIXED = {
    "WARP_SZ": 32,
    "%smid": 0,
    "%cluster_ctarank": 0,
    "%cluster_nctarank": 1,
    **{f"%cluster_ctaid.{axis}": 0 for axis in "xyz"},
    **{f"%cluster_nctaid.{axis}": 1 for axis in "xyz"},
}

Operand = tuple[int, ...]  # the number of slots, and then the slots


class Storage:
    """What one kernel needs of each kind."""

    def __init__(self, source: Source) -> None:
        self.source = source
        self.registers, self.local_bytes = len(_SPECIAL_REGISTERS), 0
        self.constants: list[int] = []
        self.shared_start = self.shared_end = 1024 if source.arch >= 90 else 0  # Hopper reserves the first KiB
        self.kind = ""  # the last type of the instruction being read, on which a float literal's bits depend
        self._constant_slots: dict[int, int] = {}
        self._dynamic_shared: dict[int, int] = {}  # the alignment of each array, by the slot of its address

    def new_registers(self, count: int = 1) -> int:
        """Returns the first one's slot."""
        self.registers += count
        return self.registers - count

    def placeholder(self) -> int:
        """A constant whose value is not known yet."""
        self.constants.append(0)
        return -len(self.constants)

    def constant(self, value: int) -> int:
        if value not in self._constant_slots:
            self.constants.append(value)
            self._constant_slots[value] = -len(self.constants)
        return self._constant_slots[value]

    def local(self, variable: Variable) -> int:
        start = round_up(self.local_bytes, variable.alignment)
        self.local_bytes = start + variable.size
        return self.constant(start)

    def shared(self, variable: Variable) -> int:
        if not variable.size:
            slot = self.placeholder()
            self._dynamic_shared[slot] = variable.alignment
            return slot
        start = round_up(self.shared_end, variable.alignment)
        self.shared_end = start + variable.size
        return self.constant(start)

    def place_dynamic_shared(self) -> None:
        """Puts it after the static variables, at `shared_end`."""
        alignment = max(self._dynamic_shared.values(), default=1)
        # What asks for more than the default 16 bytes gets no more than it asks for, so that relying on luck shows.
        if 16 < alignment < 1024 and self.shared_end == self.shared_start:
            self.shared_start = self.shared_end = self.shared_end + alignment
        self.shared_end = round_up(self.shared_end, alignment)
        for slot in self._dynamic_shared:
            self.constants[~slot] = self.shared_end


class Scope(dict[str, Operand]):
    """Maps the text of an operand, without spaces, to its slots. Most are found without running any Python."""

    def __init__(self, storage: Storage, outer: "Scope | None") -> None:
        self.storage, self.outer = storage, outer
        self.labels: dict[str, int] = {}
        self.arguments: set[str] = set()  # the .param variables of calls, which live in local memory
        if outer is None:
            self.update({name: (1, slot) for slot, name in enumerate(_SPECIAL_REGISTERS)})
            self.update({alias: self[name] for alias, name in _ALIASES.items()})

    def slot(self, name: str) -> int:
        return self[name][1]

    def define(self, name: str, slot: int) -> None:
        self[name] = (1, slot)

    def define_registers(self, stem: str, count: int) -> None:
        first = self.storage.new_registers(count)
        self.update({f"{stem}{number}": (1, first + number) for number in range(count)})

    def is_argument(self, name: str) -> bool:
        return name in self.arguments or (self.outer is not None and self.outer.is_argument(name))

    def label(self, name: str) -> int:
        if name in self.labels:
            return self.labels[name]
        if self.outer is None:
            raise PtxError(f"no label {name}")
        return self.outer.label(name)

    def __missing__(self, text: str) -> Operand:
        if is_number(text):
            operand = (1, self.storage.constant(number_bits(text, self.storage.kind)))
            if text.isdigit():
                self[text] = operand
            return operand
        if text[0] == "[":  # a base, an offset, and then any tensor coordinates
            address, *coordinates = text[1:-1].replace("{", "").replace("}", "").split(",")
            base, _, offset = address.partition("+")
            return self._list([base, offset or "0", *coordinates])
        if text[0] == "{":
            return self._list(text[1:-1].split(","))
        if "|" in text:
            return self._list(text.split("|"))
        if "+" in text:
            symbol, offset = text.split("+")
            return 1, self.storage.constant(self.storage.constants[~self.slot(symbol)] + int(offset, 0))
        self[text] = (1, self._module_symbol(text)) if self.outer is None else self.outer[text]
        return self[text]

    def _list(self, names: list[str]) -> Operand:
        return len(names), *[self[name][1] for name in names]

    def _module_symbol(self, name: str) -> int:
        source = self.storage.source
        if name in source.shared:
            return self.storage.shared(source.shared[name])
        if name in source.globals:
            return self.storage.constant(source.globals[name].address)
        if name in _FIXED:
            return self.storage.constant(_FIXED[name])
        raise PtxError(f"unknown name {name}")
