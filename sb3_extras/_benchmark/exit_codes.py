"""How the benchmark's commands end."""

import sys
from collections.abc import Callable

from sb3_extras._input.errors import InputError


def exit_code(program: str, work: Callable[[], int]) -> int:
    """That of the work, or 2 after one message for a mistake that the user can fix."""
    try:
        return work()
    except (InputError, OSError) as error:
        print(f"{program}: {error}", file=sys.stderr)
        return 2
