"""Tell a run that has stalled from one that is slow."""

from collections.abc import MutableSequence

STARTING, TRAINING, UPDATING, SAVING, CLOSING, EVALUATING = PHASES = (
    "starting up",
    "collecting steps",
    "updating the model",
    "saving the model",
    "closing its environment",
    "evaluating",
)
LONG_PHASES = (STARTING, UPDATING, SAVING)  # these take no step, and may load a simulator or compile
GRACE = 600.0  # seconds that a long phase has beyond the timeout


class Heartbeat:
    """A count of beats and the latest one's phase, in two integers that a run shares with the process watching it."""

    def __init__(self, shared: MutableSequence[int] | None = None) -> None:
        self.shared = [0, 0] if shared is None else shared
        self.beats_seen, self.silence = 0, 0.0

    def beat(self, phase: str) -> None:
        """Show that the run is alive, and what it does next."""
        self.shared[0] += 1
        self.shared[1] = PHASES.index(phase)

    def stall(self, waited: float, timeout: float) -> str | None:
        """Note a wait, and describe the stall if there is one. Waits add up, so a suspended job has not stalled."""
        beats, phase = self.shared[0], PHASES[self.shared[1]]
        self.beats_seen, self.silence = beats, self.silence + waited if beats == self.beats_seen else 0.0
        limit = timeout + GRACE * (phase in LONG_PHASES)
        if self.silence <= limit:
            return None
        return f"The run stalled while {phase}: no step for {limit:g} s. If it is only slow, raise stall_timeout."
