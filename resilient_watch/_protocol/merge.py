"""Runs several state machines as one."""

from collections.abc import Sequence

from .steps import Dispatch, Step, Steps, YieldPoint


def merge(machines: Sequence[Steps[None]]) -> Steps[None]:
    """Yields each output with the index of its machine.

    Only the waiting is done side by side, so a slow caller holds back the server, not memory.
    """
    running = len(machines)
    try:
        index, reply = yield Dispatch(0, None)
        while True:
            try:
                step = machines[index].send(reply)
            except StopIteration:
                if not (running := running - 1):
                    return
                step = None
            reply = None
            if isinstance(step, YieldPoint):
                yield step
            elif step is None or isinstance(step, Step):
                index, reply = yield Dispatch(index, step)
            else:
                yield index, step
    finally:
        for machine in machines:
            machine.close()
