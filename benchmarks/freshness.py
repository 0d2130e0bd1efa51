"""How far the ports' fresh derived fields are from Gymnasium's, which are one substep old."""

from argparse import Namespace

import gymnasium as gym
import numpy as np

from benchmarks.common import run_sections, table

PORTS = {
    "Ant": {"cfrc_ext": slice(27, None)},
    "Humanoid": {
        "cinert": slice(45, 175),
        "cvel": slice(175, 253),
        "qfrc_actuator": slice(253, 270),
        "cfrc_ext": slice(270, None),
    },
    "HumanoidStandup": {
        "cinert": slice(45, 175),
        "cvel": slice(175, 253),
        "cfrc_ext": slice(270, None),
    },
    "InvertedDoublePendulum": {"qfrc_constraint": slice(8, None)},
    "Pusher": {"body positions": slice(14, None)},
    "Reacher": {"fingertip": slice(8, None)},
}


def differences(args: Namespace) -> None:
    """the largest difference in a tick, over 1,000 random ones: median and worst"""
    rows = []
    for task, fields in PORTS.items():
        peer = gym.make(f"{task}-v5")
        env = gym.make(f"holdstep:holdstep/{task}-v0")
        peer.action_space.seed(0)
        data = peer.unwrapped.data
        done = True
        gaps = []
        for seed in range(1000):
            if done:
                peer.reset(seed=seed)
                env.reset(options={"qpos": data.qpos, "qvel": data.qvel})
            action = peer.action_space.sample().astype(float)
            theirs = peer.step(action)
            ours = env.step(action)
            gaps.append(
                [abs(theirs[0] - ours[0])[part].max() for part in fields.values()]
                + [abs(theirs[1] - ours[1])]
            )
            done = theirs[2] or theirs[3]
        for name, gap in zip([*fields, "reward"], np.transpose(gaps), strict=True):
            rows.append([task, name, f"{np.median(gap):.1g}", f"{gap.max():.1g}"])
    table(["task", "field", "median", "worst"], rows)


if __name__ == "__main__":
    run_sections(__doc__, [differences])
