"""Reads an operator's schema from its text. torch's own reading is private, and in TorchScript's types."""

import re
from typing import NamedTuple


class Argument(NamedTuple):
    type: str  # as written, such as "Tensor?" or "SymInt[]"
    name: str

    @property
    def python_type(self) -> str:
        """Such as "List[int]" for "SymInt[]"."""
        element, bracket, _ = self.type.removesuffix("?").replace("SymInt", "int").partition("[")
        whole = f"List[{element}]" if bracket else element
        return f"Optional[{whole}]" if self.type.endswith("?") else whole


class Schema(NamedTuple):
    name: str
    arguments: tuple[Argument, ...]
    num_results: int


def parse_schema(text: str) -> Schema:
    call, _, results = text.partition("->")
    name, _, arguments = call.partition("(")
    declared = re.findall(r"([A-Za-z]+(?:\[\d*\])?\??) (\w+)", re.sub(r"\(\w!?\)", "", arguments))
    return Schema(name, tuple(Argument(*pair) for pair in declared), results.count("Tensor"))
