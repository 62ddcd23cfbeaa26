"""Whether a live run fits a machine."""

import resource

_MOST_DESCRIPTORS = 2**20


def raise_descriptor_limit() -> int:
    """As far as this user may. A hub holds three descriptors for each neighbour."""
    _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = _MOST_DESCRIPTORS if hard == resource.RLIM_INFINITY else hard
    try:
        resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
    except (ValueError, OSError):
        return resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    return wanted
