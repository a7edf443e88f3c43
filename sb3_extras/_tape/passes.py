"""What makes a list of steps quick: dropping, fusing, and placing the temporaries."""

from collections import defaultdict

from sb3_extras._tape.builder import Step
from sb3_extras._tape.memory import Memory, Origin, View

_ALIGNMENT = 64


def optimize(steps: list[Step]) -> list[Step]:
    return _without_needless_copies(_with_fused_gates(_without_dead(steps)))


def _without_dead(steps: list[Step]) -> list[Step]:
    needed: set[Memory] = set()
    kept = []
    for step in reversed(steps):
        written = [view.memory for view in step.outputs]
        if step.is_effect or any(m in needed or m.origin is not Origin.TEMPORARY for m in written):
            needed.update(view.memory for view in step.inputs)
            kept.append(step)
    return kept[::-1]


def uses_of(steps: list[Step]) -> dict[Memory, list[int]]:
    """For each memory, the positions of the steps that touch it."""
    uses = defaultdict(list)
    for position, step in enumerate(steps):
        for memory in dict.fromkeys(view.memory for view in (*step.inputs, *step.outputs)):
            uses[memory].append(position)
    return uses


def _is_zero(view: View) -> bool:
    return (
        view.memory.origin is Origin.CONSTANT and view.memory.size == 4 and not view.tensor().any()
    )


def _with_fused_gates(steps: list[Step]) -> list[Step]:
    """A step does the ReLU after it, and a product its backward, on sums still in registers."""
    uses, dropped = uses_of(steps), set()
    for position, step in enumerate(steps):
        if step.kind not in ("product", "convolution", "norm") and step.label != "addcmul":
            continue
        if len(users := uses[step.outputs[0].memory]) != 2:
            continue
        out, follower = step.outputs[0], steps[users[1]]
        if follower.kind != "map" or not (source := follower.inputs[0]).is_whole:
            continue
        if source.memory is not out.memory:
            continue
        if follower.label == "threshold_backward" and step.kind == "product":
            gate, limit = follower.inputs[1:]
            between = steps[position : users[1]]
            is_ready = not any(gate.may_overlap(view) for each in between for view in each.outputs)
            if not (is_ready and gate.is_contiguous and _is_zero(limit)):
                continue
            step.inputs.append(gate)
            step.options["has_gate"], step.label = True, f"{step.label} + gate"
        elif follower.label == "relu":
            step.options["relu"], step.label = True, f"{step.label} + relu"
        else:
            continue
        step.outputs = [follower.outputs[0].reshape(*out.shape), *step.outputs[1:]]
        dropped.add(follower)
    return [step for step in steps if step not in dropped]


def _can_write_directly(target: View, before: list[Step]) -> bool:
    """Whether the steps `before` a copy, from the first to write its source, may use `target`."""
    first, *others = before
    if any(target.may_overlap(view) for step in others for view in (*step.inputs, *step.outputs)):
        return False
    # An elementwise step may replace the very items that it reads.
    in_place = target._replace(strides=()) if first.kind == "map" else None
    return all(
        view.is_contiguous and view._replace(strides=()) == in_place
        for view in (*first.inputs, *first.outputs)
        if target.may_overlap(view)
    )


def _without_needless_copies(steps: list[Step]) -> list[Step]:
    """A temporary whose last use is to be copied is made where it is wanted."""
    uses, dropped = uses_of(steps), set[Step]()
    for position, step in enumerate(steps):
        if step.kind != "copy":
            continue
        (source,), (target,) = step.inputs, step.outputs
        users = uses[source.memory]
        if source.memory.origin is not Origin.TEMPORARY or users[-1] != position:
            continue
        if source.dtype != target.dtype or not (source.is_whole and target.is_contiguous):
            continue
        before = [each for each in steps[users[0] : position] if each not in dropped]
        if not before or not _can_write_directly(target, before):
            continue
        start = target.offset * target.dtype.itemsize
        for each in before:
            each.inputs, each.outputs = (
                [_moved(view, source.memory, target.memory, start) for view in views]
                for views in (each.inputs, each.outputs)
            )
        uses[target.memory] = sorted([*uses[target.memory], *users])
        dropped.add(step)
    return [step for step in steps if step not in dropped]


def _moved(view: View, old: Memory, new: Memory, start: int) -> View:
    if view.memory is not old:
        return view
    return view._replace(memory=new, offset=view.offset + start // view.dtype.itemsize)


def place(uses: dict[Memory, list[int]]) -> tuple[dict[Memory, int], int]:
    """Each temporary's first byte in an arena, and its size. Reused room stays in the cache."""
    starts: dict[Memory, int] = {}
    taken: list[tuple[int, int, int]] = []  # The first byte, the end, and the last step.
    size = 0
    for memory, positions in uses.items():
        if memory.origin is not Origin.TEMPORARY:
            continue
        taken = sorted(each for each in taken if each[2] >= positions[0])
        start, length = 0, -(-memory.size // _ALIGNMENT) * _ALIGNMENT
        for other_start, other_end, _ in taken:
            if start + length <= other_start:
                break
            start = other_end
        starts[memory], size = start, max(size, start + length)
        taken.append((start, start + length, positions[-1]))
    return starts, size
