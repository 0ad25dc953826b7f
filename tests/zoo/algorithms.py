"""A user's own algorithms, which commands name by their dotted paths."""

from stable_baselines3 import SAC

from sb3_gauss import MPO


class Forwarding(MPO):
    """Takes every argument of its base."""


class Narrow(SAC):
    """Takes too few arguments for the entries of its base."""

    def __init__(
        self,
        policy,
        env,
        buffer_size=16,
        seed=None,
        device="auto",
        verbose=0,
        tensorboard_log=None,
        _init_setup_model=True,
    ):
        super().__init__(policy, env, buffer_size=buffer_size, device=device, _init_setup_model=_init_setup_model)
