"""Say what an exported file leaves to its user. Each sentence is a warning, and is kept in the file's metadata."""

from sb3_gauss.storage.wrappers import Wrappers

BFLOAT16 = "The export computes in float32, so it differs from this model's predict by the rounding of bfloat16."
PADDING = "Training padded an episode's first stacks after normalising, so pad with the statistics' mean, not zeros."
_STACKING = "Frame stacking ({}) is not part of the export: stack the raw frames as in training, and pass the stack."
_STACKERS = ("VecFrameStack", "FrameStackObservation")
_UNKNOWN = (
    "The wrappers that the model was trained under are not known. If any changed observations or actions, call "
    "export_policy on the model with its open environment, or apply them around the file."
)
_NEGLIGIBLE = 1e-6  # standard deviations


def wrapper_caveats(wrappers: Wrappers, n_steps: int) -> list[str]:
    """Return the caveats for a model that has learned for ``n_steps`` under these wrappers."""
    caveats = [] if wrappers.complete else [_UNKNOWN]
    caveats += [_STACKING.format(name) for name in wrappers.left_out if name in _STACKERS]
    if any(name not in _STACKERS for name in wrappers.left_out):
        caveats.append(
            f"These wrappers, from the environment to the policy, are not part of the export: "
            f"{', '.join(wrappers.left_out)}. Apply those that change observations or actions around it."
        )
    for normalization in wrappers.normalizations:
        if normalization.spread > _NEGLIGIBLE:
            caveats.append(
                "Each environment had its own NormalizeObservation, and the export holds their pooled statistics, from "
                f"which one's own differ by up to {normalization.spread:.2g} standard deviations. To train under one "
                "set of statistics, use gymnasium.wrappers.vector.NormalizeObservation or VecNormalize."
            )
        if normalization.moments.count < n_steps / 2:
            caveats.append(
                f"NormalizeObservation has seen {normalization.moments.count:.0f} observations, and the model "
                f"{n_steps}. The export holds its statistics, so make sure that they are those of the training run."
            )
    return caveats
