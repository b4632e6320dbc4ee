def listed(record):
    return [candidate["item"] for candidate in record["candidates"]]


def named(record):
    """In the list, or on any simulated path."""
    steps = [step for trajectory in record["trajectories"] for step in trajectory["steps"]]
    return {*listed(record), *(step["item"] for step in steps)}
