"""The step from a file's bytes to YAML data, with limits that keep a mistake from hanging it."""

from pathlib import Path
from typing import Any, NamedTuple

import yaml

from sb3_extras._input.errors import InputError, one_line
from sb3_extras._input.names import unique

MAX_BYTES = 1_000_000
MAX_VALUES = 100_000
MAX_DEPTH = 50


class _Extent(NamedTuple):
    """Of a node with its aliases written out."""

    values: int
    characters: int
    depth: int


class Loader(yaml.SafeLoader):
    """Refuses what PyYAML would pass on or choke on. A subclass may add rules for values."""

    def __init__(self, stream: bytes) -> None:
        super().__init__(stream)
        self._extents: dict[yaml.Node, _Extent] = {}
        self._depth = self._values = self._characters = 0

    def scan_plain(self) -> yaml.ScalarToken:
        token = super().scan_plain()
        if "\N{NO-BREAK SPACE}" in token.value:
            raise InputError(
                f"line {token.start_mark.line + 1} has no-break spaces, as copied web text does; "
                "use plain spaces"
            )
        return token

    def compose_node(self, parent: yaml.Node | None, index: Any) -> yaml.Node:
        event = self.peek_event()
        line = event.start_mark.line + 1
        self._depth += 1
        self._check_limits(self._depth, line)
        values, characters = self._values, self._characters
        node = super().compose_node(parent, index)
        assert node is not None
        self._depth -= 1
        if not isinstance(event, yaml.AliasEvent):
            self._values += 1
            self._characters += len(node.value) if isinstance(node, yaml.ScalarNode) else 0
            depth = 1 + max((self._extents[child].depth for child in _children(node)), default=0)
            self._extents[node] = _Extent(
                self._values - values, self._characters - characters, depth
            )
        elif node in self._extents:
            self._values += self._extents[node].values
            self._characters += self._extents[node].characters
        else:
            raise InputError(f"line {line}: *{event.anchor} stands inside what it refers to")
        self._check_limits(self._depth + self._extents[node].depth, line)
        return node

    def _check_limits(self, depth: int, line: int) -> None:
        for amount, limit, unit in (
            (depth, MAX_DEPTH, "levels of nesting"),
            (self._values, MAX_VALUES, "values"),
            (self._characters, MAX_BYTES, "characters"),
        ):
            if amount > limit:
                raise InputError(
                    f"line {line}: the limit is {limit:,} {unit}, with all aliases written out"
                )

    def compose_mapping_node(self, anchor: Any) -> yaml.MappingNode:
        node = super().compose_mapping_node(anchor)
        names = [key.value for key, _ in node.value if isinstance(key, yaml.ScalarNode)]
        unique(names, f"the mapping that starts on line {node.start_mark.line + 1}")
        return node

    def construct_object(self, node: yaml.Node, deep: bool = False) -> Any:
        try:
            return super().construct_object(node, deep)
        except (AttributeError, LookupError, ValueError, OverflowError):  # as for `!!int 1e5`
            kind, line = node.tag.rpartition(":")[2], node.start_mark.line + 1
            raise InputError(f"line {line}: {node.value!r:.80} is not a valid {kind}") from None


def _children(node: yaml.Node) -> list[yaml.Node]:
    if isinstance(node, yaml.MappingNode):
        return [child for pair in node.value for child in pair]
    return node.value if isinstance(node, yaml.SequenceNode) else []


def read_yaml(path: Path, loader: type[Loader] = Loader) -> Any:
    try:
        with path.open("rb") as file:
            content = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise InputError(f"cannot be read: {error.strerror}") from None
    if len(content) > MAX_BYTES:
        raise InputError(f"the limit is {MAX_BYTES:,} bytes, and the file is larger")
    try:
        return yaml.load(content, loader)  # given bytes, PyYAML handles a BOM and UTF-16
    except yaml.MarkedYAMLError as error:
        place = f" on line {error.problem_mark.line + 1}" if error.problem_mark else ""
        cause = ", ".join(filter(None, (error.context, error.problem)))
        raise InputError(f"not valid YAML{place}: {cause}") from None
    except yaml.YAMLError as error:
        raise InputError(f"not text in UTF-8 or UTF-16 ({one_line(error)})") from None
