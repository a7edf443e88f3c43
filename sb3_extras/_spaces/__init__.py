"""Which spaces are supported, and how actions and observations pass to and from the networks."""

from sb3_extras._spaces.actions import ActionFormat, MixedFormat, Part, stored_space
from sb3_extras._spaces.observations import (
    env_parts,
    env_space_of,
    flat_space,
    flattened,
    flattened_rows,
    has_start,
    is_byte_frame,
)
from sb3_extras._spaces.parts import (
    UnsupportedSpaceError,
    are_equal,
    by_key,
    paths_of,
    shapes_of,
    without_key,
)
from sb3_extras._spaces.support import check_observations, check_spaces
