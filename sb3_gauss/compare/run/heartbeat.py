"""Detect a run that has stalled, as opposed to one that is only slow."""

from collections.abc import MutableSequence

STARTING, TRAINING, UPDATING, SAVING, CLOSING, EVALUATING = PHASES = (
    "starting up",
    "collecting steps",
    "updating the model",
    "saving the model",
    "closing its environment",
    "evaluating",
)
LONG_PHASES = (STARTING, UPDATING, SAVING)  # no environment steps, but maybe a simulator to load or a compile
GRACE = 600.0  # extra seconds allowed in a long phase


class Heartbeat:
    """Two integers that a run shares with the process that watches it: a count of beats, and the current phase."""

    def __init__(self, shared: MutableSequence[int] | None = None) -> None:
        self.shared = [0, 0] if shared is None else shared
        self.beats_seen, self.silence = 0, 0.0

    def beat(self, phase: str) -> None:
        """Signal that the run is alive, and which phase it is in."""
        self.shared[0] += 1
        self.shared[1] = PHASES.index(phase)

    def stall(self, waited: float, timeout: float) -> str | None:
        """Add ``waited`` seconds to the time since the last beat. Return an error message if that exceeds the limit.

        Summing the watcher's own waits, rather than reading a clock, keeps a suspended job from counting as stalled.
        """
        beats, phase = self.shared[0], PHASES[self.shared[1]]
        self.beats_seen, self.silence = beats, self.silence + waited if beats == self.beats_seen else 0.0
        limit = timeout + GRACE * (phase in LONG_PHASES)
        if self.silence <= limit:
            return None
        return f"The run stalled while {phase}: no step for {limit:g} s. If it is only slow, raise stall_timeout."
