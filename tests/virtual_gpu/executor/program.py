"""Turns a kernel's PTX into a flat list of numbers, with calls inlined and operands replaced by slots."""

import re
from array import array

from tests.virtual_gpu.executor.errors import PtxError
from tests.virtual_gpu.executor.source import Function, Source
from tests.virtual_gpu.executor.symbols import Operand, Scope, Storage
from tests.virtual_gpu.executor.syntax import DECLARED, round_up, variable

_STATEMENT = re.compile(
    r"""\s*+(?:\.(?:loc|file)\s[^\n]*+\s*+)*+
    (?P<statement>
        (?P<label>[\w$]++)\s*+:(?!:)
        | (?:@(?P<negated>!?)\s*(?P<guard>[%\w$]++)\s++)? (?P<opcode>[a-z][\w.:]*+) (?P<operands>[^;]*+);
        | (?P<other>[{}]|[^;]*+);?
    )""",
    re.X,
)
_OPERAND = re.compile(r"\[[^\]]*\]|\{[^}]*\}|\([^)]*\)|[^,]+")
_CLOCKS = ("%clock", "%clock64", "%globaltimer")
_CONTROL_FLOW = ("bra", "brx", "call", "ret")
_DEEPEST_CALL = 16


class Program:
    """`code` holds, for each instruction: its index in `opcodes`, its guard's slot, whether that is negated, the
    number of operands, and each `Operand`. `origins` holds its offset in the source's text.
    """

    def __init__(self, source: Source, function: Function) -> None:
        self.source, self.storage = source, Storage(source)
        self.code: list[int] = []
        self.origins = array("i")
        self.opcodes: dict[str, int] = {}
        self._jumps: list[tuple[int, Scope, str]] = []
        self._branch_tables: dict[str, list[str]] = {}
        self._module = Scope(self.storage, None)

        scope = Scope(self.storage, self._module)
        self.param_offsets: list[int] = []
        self.param_bytes = 0
        for param in function.params:
            offset = round_up(self.param_bytes, param.alignment)
            scope.define(param.name, self.storage.constant(offset))
            self.param_offsets.append(offset)
            self.param_bytes = offset + param.size
        self._read_body(function, scope, depth=0)
        self._emit("exit", [], function.start)
        for slot, scope, label in self._jumps:
            self.storage.constants[~slot] = scope.label(label)
        self.storage.place_dynamic_shared()

    def _emit(self, opcode: str, operands: list[Operand], at: int, guard: int = 0, negated: bool = False) -> None:
        self.origins.append(at)
        code = self.code
        code += self.opcodes.setdefault(opcode, len(self.opcodes)), guard, negated, len(operands)
        for operand in operands:
            code += operand

    def _targets(self, scope: Scope, *labels: str) -> Operand:
        jumps = [(self.storage.placeholder(), scope, label) for label in labels]
        self._jumps += jumps
        return len(jumps), *(slot for slot, _, _ in jumps)

    def _read_body(self, function: Function, top: Scope, depth: int) -> None:
        if depth > _DEEPEST_CALL:
            raise PtxError("recursion is not supported")
        scopes, last_label = [top], ""
        for found in _STATEMENT.finditer(self.source.text, function.start):
            _, label, negated, guard, opcode, operands, other = found.groups()
            scope, at = scopes[-1], found.start("statement")
            try:
                if opcode:
                    self._read_instruction(
                        opcode, operands, at, scope.slot(guard) if guard else 0, bool(negated), scope, depth
                    )
                elif label:
                    scope.labels[label], last_label = len(self.origins), label
                elif other == "{":
                    scopes.append(Scope(self.storage, scope))
                elif other == "}":
                    if scopes.pop() is top:
                        break
                elif other.startswith(".branchtargets"):
                    self._branch_tables[last_label] = re.findall(r"[\w$]+", other)[1:]
                elif other:
                    self._declare(other, scope)
            except (PtxError, ValueError) as error:
                raise PtxError(f"{error} at {self.source.describe(at)}") from None
        top.labels["return"] = len(self.origins)

    def _declare(self, text: str, scope: Scope) -> None:
        if text.startswith(".reg"):
            for item in text.split(","):
                if not (declared := DECLARED.search(item)):
                    raise PtxError("cannot read the declaration")
                if declared[2]:
                    scope.define_registers(declared[1], int(declared[2]))
                else:
                    scope.define(declared[1], self.storage.new_registers())
        elif text.startswith((".local", ".param", ".shared")):
            named = variable(text)
            scope.define(named.name, (self.storage.shared if text.startswith(".shared") else self.storage.local)(named))
            if text.startswith(".param"):
                scope.arguments.add(named.name)
        elif not text.startswith(".pragma"):
            raise PtxError("unsupported directive")

    def _read_instruction(
        self, opcode: str, text: str, at: int, guard: int, negated: bool, scope: Scope, depth: int
    ) -> None:
        text = "".join(text.split())
        items = _OPERAND.findall(text) if "{" in text or "(" in text or not text else text.split(",")
        if opcode.startswith(_CONTROL_FLOW):
            return self._read_control_flow(opcode.partition(".")[0], items, at, guard, negated, scope, depth)
        if text.endswith(_CLOCKS):
            opcode, items = "clock", items[:1]
        elif ".param" in opcode and self._accesses_argument(opcode, items, scope):
            opcode = re.sub(r"\.param(::func)?", ".local", opcode)
        self.storage.kind = opcode[-3:]
        if "!" in text:
            operands = [self._inverse(item[1:], at, scope) if item[0] == "!" else scope[item] for item in items]
        else:
            operands = [scope[item] for item in items]
        self._emit(opcode, operands, at, guard, negated)

    @staticmethod
    def _accesses_argument(opcode: str, items: list[str], scope: Scope) -> bool:
        """Of a call, as opposed to a parameter of the kernel."""
        return opcode.startswith("st") or (opcode.startswith("ld") and scope.is_argument(items[1][1:-1].split("+")[0]))

    def _inverse(self, predicate: str, at: int, scope: Scope) -> Operand:
        inverse = (1, self.storage.new_registers())
        self._emit("not.pred", [inverse, scope[predicate]], at)
        return inverse

    def _read_control_flow(
        self, name: str, items: list[str], at: int, guard: int, negated: bool, scope: Scope, depth: int
    ) -> None:
        if name == "call":
            self._inline_call(items, at, guard, negated, scope, depth)
        elif name == "brx":
            self._emit(
                "brx", [scope[items[0]], self._targets(scope, *self._branch_tables[items[1]])], at, guard, negated
            )
        elif name == "ret" and not depth:
            self._emit("exit", [], at, guard, negated)
        else:
            self._emit("bra", [self._targets(scope, "return" if name == "ret" else items[0])], at, guard, negated)

    def _inline_call(self, items: list[str], at: int, guard: int, negated: bool, scope: Scope, depth: int) -> None:
        results = items.pop(0) if items[0].startswith("(") else ""
        callee = self.source.functions.get(items[0])
        if not callee:  # such as __assertfail or vprintf
            return self._emit("trap", [], at, guard, negated)
        inner = Scope(self.storage, self._module)
        actuals = re.findall(r"[^(),]+", ",".join([results, *items[1:2]]))
        for formal, actual in zip([*callee.results, *callee.params], actuals):
            inner[formal.name] = scope[actual]
            inner.arguments.add(formal.name)
        if guard:
            self._emit("bra", [self._targets(inner, "return")], at, guard, not negated)
        self._read_body(callee, inner, depth + 1)
