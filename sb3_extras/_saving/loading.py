"""From a model's file and the arguments of `load` to those of SB3's."""

from typing import Any, BinaryIO

from sb3_extras import _migrations
from sb3_extras._saving import buffer_change, model_file, plain_pickle, untrusted


def prepare(
    cls: Any,
    file: BinaryIO,
    name: object,
    given: dict[str, Any],
    weights_only: bool,
    keywords: dict[str, Any],
) -> tuple[dict[str, Any], ...]:
    """Gives the header, the `custom_objects` and the keywords. `given` are the call's objects."""
    header = model_file.read_header(file, name)
    saved_by = model_file.algorithm_of(header)
    if (owner := _migrations.LOADS_INTO.get(saved_by, saved_by)) != cls._file_name:
        raise ValueError(
            f"{name} was saved by {saved_by}, so {cls.__name__} cannot load it."
            + (f" Use {owner}.load." if owner.isidentifier() else "")
        )
    model_file.check_keywords(cls, header, keywords)
    if "stats_window_size" in keywords:
        keywords["_stats_window_size"] = keywords.pop("stats_window_size")
    if weights_only:
        untrusted.check_tensors(file, name)
        # SB3 compares a `policy_kwargs` among the keywords with the file's.
        replaced = given.keys() | (keywords.keys() - {"policy_kwargs"})
        objects = untrusted.attributes_of(cls, header, name, replaced)
        objects |= {key: keywords[key] for key in replaced & keywords.keys()}
    else:
        objects = {
            key: plain_pickle.loads(model_file.pickle_in(entry), plain_pickle.is_library_part)
            for key, entry in header.items()
            if _migrations.may_copy_its_class(entry)
        }
    implied = _migrations.attributes_for(header, saved_by)
    implied |= buffer_change.attributes_for(header | implied, given | keywords)
    implied = {key: value for key, value in implied.items() if key not in given}
    return header, objects | given, implied | keywords
