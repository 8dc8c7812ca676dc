"""Which parameter an operation belongs to. Values of several may meet only in a total, such as a global norm."""

from .functions import FIRST_TERM, TOTALS, Function
from .refusal import Refusal
from .tape import Operation, Value

_CHAINS = {"add": TOTALS["sum"], "maximum": TOTALS["amax"], "minimum": TOTALS["amin"]}
_ZEROS = ("zeros", "zeros_like", "new_zeros")


def total_of(operation: Operation) -> Function | None:
    """The reduction that it is, or that it could be a link of, as in `total += value`."""
    assert operation.function is not None
    if operation.function in TOTALS.values():
        return operation.function
    is_link = len(operation.operands) == len(operation.arguments) == 2 and not operation.keywords
    if is_link and all(spec.shape.numel() == 1 for value in operation.operands for spec in value.specs):
        return _CHAINS.get(operation.function.name.removesuffix("_"))
    return None


def settle_owner(operation: Operation) -> None:
    total, writers = total_of(operation), operation.operands.values()
    if total is not None:
        terms = [
            1 << each.owner if each.owner is not None else each.terms if each.terms and total_of(each) is total else 0
            for each in writers
        ]
        is_apart = all(terms) and sum(terms).bit_count() == sum(map(int.bit_count, terms))
        if is_apart:
            operation.terms = sum(terms)
            return
        if total is operation.function:
            raise Refusal("it reduces something other than one value from each parameter")
    owners = {each.owner for each in writers} - {None}
    if len(owners) > 1:
        raise Refusal("it carries a value from one parameter to another")
    operation.owner = owners.pop() if owners else None


def terms_of(total: Operation) -> dict[int, tuple[Value, Operation]]:
    """For each parameter, the value that it adds, with the operation that wrote that."""
    found, pending = {}, list(total.operands.items())
    while pending:
        value, writer = pending.pop()
        if writer.owner is None:
            pending += writer.operands.items()
            continue
        owner, operands = writer.owner, list(writer.operands.items())
        if writer.function is FIRST_TERM:
            value, writer = operands[0]
        elif total_of(writer) is TOTALS["sum"]:
            start = operands[0][1]
            if start.owner is None and start.function is not None and start.function.name in _ZEROS:
                value, writer = operands[1]
        found[owner] = value, writer
    return found
