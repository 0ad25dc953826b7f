"""``sb3-gauss clone``: the Zoo builds the model from its config, and cloning takes the place of training."""

from pathlib import Path
from typing import Any

from stable_baselines3.common.base_class import BaseAlgorithm

from sb3_gauss.checks import check_int
from sb3_gauss.imitation import Demonstrations, clone
from sb3_gauss.zoo.manager import Manager


class CloningManager(Manager):
    """Takes the Zoo's arguments, and the flags of ``clone``."""

    def __init__(self, *args: Any, demonstrations: Path, out: Path, epochs: float | None, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        if self.optimize_hyperparameters:
            raise ValueError("clone fits one model, and cannot search. Remove -optimize.")
        if out.suffix != ".zip" or out.is_dir():
            raise ValueError(f"--out {out} is not valid. Name a file that ends in .zip, as train -i needs.")
        self.options: dict[str, Any] = {} if epochs is None else {"epochs": check_int("--epochs", epochs)}
        self.demonstrations, self.out = Demonstrations.load(demonstrations), out
        out.parent.mkdir(parents=True, exist_ok=True)

    def learn(self, model: BaseAlgorithm) -> None:
        """Clone, and print the errors."""
        assert model.env is not None
        model.env.close()  # only its spaces are needed
        for name, error in clone(model, self.demonstrations, **self.options).items():
            print(f"{name}: {error:.4f}")

    def save_trained_model(self, model: BaseAlgorithm) -> None:
        """Write the archive alone."""
        model.save(self.out)
        print(f"Wrote {self.out}. To go on with RL, run train with the same flags and -i {self.out}")
