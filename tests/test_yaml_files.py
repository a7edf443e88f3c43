"""The step from bytes to data that zoo files and suites share."""

import pytest

from sb3_extras._input.errors import InputError
from sb3_extras._input.yaml_file import MAX_BYTES, MAX_DEPTH, read_yaml


@pytest.fixture
def read(tmp_path):
    def read(content):
        path = tmp_path / "file.yml"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_yaml(path)

    return read


def levels(first, each, count):
    """Anchors a0, a1 and so on. Each refers to the one before it, where `each` has a `*`."""
    later = (f"a{i}: &a{i} {each.replace('*', f'*a{i - 1}')}" for i in range(1, count))
    return "\n".join([f"a0: &a0 {first}", *later])


REFUSED = {
    "large": ("#" * (MAX_BYTES + 1), "1,000,000 bytes"),
    "brackets": ("[" * 5000, "50 levels"),
    "one level too many": ("[" * (MAX_DEPTH + 1) + "]" * (MAX_DEPTH + 1), "50 levels"),
    "dashes": ("- " * 5000, "50 levels"),
    "deep by aliases": (levels("x", "[*]", 2000), "50 levels"),
    "wide by aliases": (levels("x", "[*, *, *, *, *, *, *, *, *]", 10), "100,000 values"),
    "wide by merges": (levels("{x: 1}", "{<<: [*, *, *, *]}", 20), "100,000 values"),
    "long by aliases": (levels("x" * 1000, "[*, *, *, *]", 7), "1,000,000 characters"),
    "endless": ("a: &a [*a]", r"\*a stands inside"),
    "unknown alias": ("a: *b", "undefined alias"),
    "repeated key": ("a:\n  b: 1\n  'b': 2", "'b' appears twice in the mapping .* line 2"),
    "repeated merge": ("a: &a {x: 1}\nb: {<<: *a, <<: {y: 2}}", "'<<' appears twice"),
    "list as key": ("[1]: 2", "unhashable key"),
    "no such date": ("a: 1\nb: 2024-13-45", "line 2: '2024-13-45' is not a valid timestamp"),
    "wrong tag": ("a: !!int 1e5", "not a valid int"),
    "wrong word": ("a: !!bool flase", "not a valid bool"),
    "code": ("a: !!python/name:os.getcwd", "could not determine a constructor"),
    "two documents": ("a: 1\n---\nb: 2", "line 2: expected a single document"),
    "no-break indent": ("a:\n\xa0\xa0b: 1", "line 2 has no-break spaces"),
    "Latin-1": ("a: café\n".encode("latin-1"), "not text in UTF-8 or UTF-16"),
}


@pytest.mark.parametrize("case", REFUSED)
def test_it_is_refused_in_one_line(case, read):
    content, cause = REFUSED[case]
    with pytest.raises(InputError, match=cause) as refusal:
        read(content)
    assert "\n" not in str(refusal.value)


def test_what_is_within_the_limits_is_read(read):
    assert str(read("[" * MAX_DEPTH + "]" * MAX_DEPTH)) == "[" * MAX_DEPTH + "]" * MAX_DEPTH
    assert read("a: 1 #".ljust(MAX_BYTES, "x")) == {"a": 1}
    assert read("a: &a {x: 1, y: 2}\nb: {<<: *a, y: 3}")["b"] == {"x": 1, "y": 3}
