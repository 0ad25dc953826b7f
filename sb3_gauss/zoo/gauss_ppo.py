"""``gauss_ppo_lstm``: RecurrentPPO whose policy aliases all select our policy. ``RecurrentPPO.load`` opens it."""

from sb3_contrib import RecurrentPPO

from sb3_gauss import RecurrentGaussPolicy


class RecurrentGaussPPO(RecurrentPPO):
    """RecurrentPPO with ``RecurrentGaussPolicy``."""

    policy_aliases = dict.fromkeys(RecurrentPPO.policy_aliases, RecurrentGaussPolicy)

    def _setup_model(self) -> None:
        if not issubclass(self.policy_class, RecurrentGaussPolicy):
            name = self.policy_class.__name__
            raise ValueError(
                f"gauss_ppo_lstm always uses RecurrentGaussPolicy, not {name}. For that, use the algo ppo_lstm."
            )
        super()._setup_model()
