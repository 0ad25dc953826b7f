"""The example of docs/deploying.md: a stock checkpoint is converted, fine-tuned, exported and run in ONNX Runtime.

python -m examples.deploy --out runs/arm
"""

import argparse
import subprocess
import sys
from pathlib import Path

import gymnasium as gym
import numpy as np
import onnxruntime
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecNormalize

import examples.camera_arm  # noqa: F401 (registers the environment)
from sb3_gauss import from_stock

ENV = "CameraArm-v0"


def sb3_gauss(*arguments):
    subprocess.run([sys.executable, "-m", "sb3_gauss", *map(str, arguments)], check=True)


def train_stock(out, steps):
    """Stands for the old run."""
    env = VecNormalize(make_vec_env(ENV), norm_obs_keys=["joints"])
    stock = PPO("MultiInputPolicy", env, n_steps=min(steps, 512), n_epochs=4, seed=0).learn(steps)
    stock.save(out / "stock.zip")
    env.save(out / "stock.pkl")


def convert(out):
    model = from_stock(
        out / "stock.zip",
        gym.make(ENV),
        vec_normalize=out / "stock.pkl",
        action_scale="auto",
        std_source="head",
        std_bounds=(0.001, 50),
    )
    model.policy.set_std(0.3)  # the same share of every joint's range
    (out / "converted" / ENV).mkdir(parents=True, exist_ok=True)
    model.save(out / "converted" / "model.zip")
    model.get_vec_normalize_env().save(out / "converted" / ENV / "vecnormalize.pkl")  # the rewards' statistics


def fine_tune(out, steps):
    config = Path(__file__).with_name("camera_arm.yml")
    flags = f"--algo gauss_ppo --env {ENV} --gym-packages examples.camera_arm --seed 0 -n {steps} --resume"
    sb3_gauss("train", *flags.split(), "-conf", config, "-i", out / "converted" / "model.zip", "-f", out / "logs")
    return out / "logs" / "gauss_ppo" / f"{ENV}_1" / f"{ENV}.zip"


def run_episode(policy_file):
    """All that the robot needs: NumPy and ONNX Runtime. Return each observation with its action."""
    session, env, steps = onnxruntime.InferenceSession(policy_file), gym.make(ENV), []
    observation, done = env.reset(seed=0)[0], False
    while not done:
        (actions,) = session.run(["action"], {key: value[np.newaxis] for key, value in observation.items()})
        steps.append((observation, actions[0]))
        observation, _, _, done, _ = env.step(actions[0])
    return steps


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--steps", type=int, default=20_000, help="for the stock run, and again for fine-tuning")
    args = parser.parse_args(argv)
    args.out.mkdir(parents=True, exist_ok=True)
    train_stock(args.out, args.steps)
    convert(args.out)
    archive = fine_tune(args.out, args.steps)
    sb3_gauss("export", archive, "--out", args.out / "arm.onnx")
    print("The last action of an episode:", run_episode(args.out / "arm.onnx")[-1][1])


if __name__ == "__main__":
    main()
