"""RL environments with the robot's own loop: held commands, late and noisy sensors, estimators.

Importing the package registers its Gymnasium ids. It loads neither JAX nor torch.
"""

import importlib
from typing import TYPE_CHECKING, Any

from holdstep.envs.making import make
from holdstep.envs.registration import register, register_builtins
from holdstep.physics.dynamics import Dynamics
from holdstep.signals import parts
from holdstep.signals.camera import Camera
from holdstep.signals.commands import Link
from holdstep.signals.profile import Profile
from holdstep.signals.random import Rng
from holdstep.signals.sensor import Sensor
from holdstep.tasks.base import Task
from holdstep.tasks.view import View

if TYPE_CHECKING:
    from holdstep.deploy.runtime import Runtime
    from holdstep.envs.functional import make_functional
    from holdstep.envs.rsl_rl import make_rsl_rl
    from holdstep.envs.sb3 import make_sb3
    from holdstep.evaluation.auditing import audit
    from holdstep.evaluation.comparing import compare
    from holdstep.evaluation.evaluating import evaluate
    from holdstep.exporting.exports import export
    from holdstep.identification.identifying import identify

__version__ = "0.2.0"
__all__ = [
    "Camera",
    "Dynamics",
    "Link",
    "Profile",
    "Rng",
    "Runtime",
    "Sensor",
    "Task",
    "View",
    "audit",
    "compare",
    "evaluate",
    "export",
    "identify",
    "make",
    "make_functional",
    "make_rsl_rl",
    "make_sb3",
    "parts",
    "register",
]

_ON_DEMAND = {
    "make_functional": "envs.functional",
    "make_rsl_rl": "envs.rsl_rl",
    "make_sb3": "envs.sb3",
    "compare": "evaluation.comparing",
    "audit": "evaluation.auditing",
    "evaluate": "evaluation.evaluating",
    "export": "exporting.exports",
    "identify": "identification.identifying",
    "Runtime": "deploy.runtime",
}


def __getattr__(name: str) -> Any:
    if name in ("wrappers", "control", "estimators"):
        return importlib.import_module(f"holdstep.{name}")
    if name in _ON_DEMAND:
        return getattr(importlib.import_module(f"holdstep.{_ON_DEMAND[name]}"), name)
    raise AttributeError(f"module 'holdstep' has no attribute {name!r}")


register_builtins()
