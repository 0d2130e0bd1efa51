"""Draws the pictures in docs/images: `python docs/pictures.py [RUN]`, with a run of G1Joystick."""

import sys
from pathlib import Path

import gymnasium as gym
from matplotlib.figure import Figure

import holdstep
from holdstep.storage.runs import Run

TASKS = [
    "CartPoleSwingUp",
    "Go1Joystick",
    "G1Joystick",
    "SO101Push",
    "Quadrotor",
    "ServoArm",
    "TendonFinger",
    "FourBar",
    "FlexCarry",
]


def gallery() -> Figure:
    """Each task after a few random actions, with a ghost that is 80 ms late."""
    figure = Figure(figsize=(12, 4.1), layout="constrained")
    plots = figure.subplots(2, 5).ravel()
    for axes, task in zip(plots, ["CartPole", *TASKS], strict=True):
        env = gym.make(
            f"holdstep:holdstep/{task}-v0",
            sensor_delay=0.08,
            render_mode="rgb_array",
            width=400,
            height=300,
        )
        env.reset(seed=3)
        env.action_space.seed(1)
        action = env.action_space.sample() * (0.02 if task == "Quadrotor" else 0.6)
        for _ in range(12):
            env.step(action)
        axes.imshow(env.render())
        axes.set_title(task)
        axes.set_axis_off()
        env.close()
    return figure


def strip(run: str) -> Figure:
    """One policy with its sensors 120 ms late, on their readings and through an estimator."""
    policy = Run.open(run).load()[1]
    loops = {"no estimator": {}, "leg_odometry": {"sensors": "realistic"}}
    figure = Figure(figsize=(12, 4.4), layout="constrained")
    for plots, (name, loop) in zip(figure.subplots(2, 7), loops.items(), strict=True):
        shown = {"render_mode": "rgb_array", "width": 250, "height": 300}
        env = holdstep.make("G1Joystick", command=(0.6, 0, 0), sensor_delay=0.12, **loop, **shown)
        obs, _ = env.reset(seed=0)
        has_fallen = False
        for k, axes in enumerate(plots):
            for _ in range(10 * bool(k)):
                if not has_fallen:
                    obs, _, has_fallen, *_ = env.step(policy(obs[None])[0])
            axes.imshow(env.render())
            axes.set(title="fallen" if has_fallen else f"{0.2 * k:.1f} s", xticks=[], yticks=[])
        plots[0].set_ylabel(name, fontsize=13)
        env.close()
    return figure


if __name__ == "__main__":
    images = Path(__file__).with_name("images")
    gallery().savefig(images / "tasks.jpg", dpi=100)
    for run in sys.argv[1:]:
        strip(run).savefig(images / "g1.jpg", dpi=90)
