"""An env's id and keywords, and the one rule for how new keywords change a stored set."""

from dataclasses import dataclass, field, replace
from typing import Any

from holdstep.envs.registration import full_id, holdstep_ids, registered_keywords
from holdstep.loop.blueprint import Blueprint
from holdstep.loop.config import LOOP_EFFECTS, MODEL_KEYWORDS, Config, as_noise
from holdstep.loop.plain import as_estimator

NO_EFFECTS = dict.fromkeys(LOOP_EFFECTS, 0.0)
_RATES = {"control_hz", "physics_hz", "substeps"}
# Keywords that say the same thing, so that a new one of a group puts the others aside.
_RIVALS = (set(MODEL_KEYWORDS), {"episode_seconds", "max_episode_steps"})


@dataclass(frozen=True)
class EnvSetup:
    env_id: str
    keywords: dict[str, Any] = field(default_factory=dict)
    # A stored setup always names its estimator. This says what chose it: "keyword", "profile" or
    # "implied".
    estimator_from: str = "keyword"
    record: dict[str, Any] | None = None  # of the task's hooks, when it was stored

    @property
    def is_foreign(self) -> bool:
        return full_id(self.env_id) not in holdstep_ids()

    def config(self) -> Config:
        return Config.from_keywords(**(registered_keywords(self.env_id) | self.keywords))

    def blueprint(self) -> Blueprint:
        """On `cpu`, for what does not depend on the backend."""
        return Blueprint(self.config().replace(backend="cpu"))

    def with_keywords(self, **keywords: Any) -> EnvSetup:
        """These keywords in place of those of the same names, and no other change."""
        return replace(self, keywords=self.keywords | keywords)

    def changed(self, **new: Any) -> EnvSetup:
        """A stored setup under a user's new keywords. docs/training.md states the rule."""
        kept = dict(self.keywords)
        for rivals in _RIVALS:
            if rivals & new.keys():
                kept = {name: value for name, value in kept.items() if name not in rivals}
        if _RATES & new.keys():
            kept |= self._rates_beside(new)
        replaced = {"sensors", *LOOP_EFFECTS} if "sensors" in new else set()
        replaced |= {"model"} if new.keys() & MODEL_KEYWORDS else set()
        if "sensors" in new:
            kept |= NO_EFFECTS
        if kept.get("assume"):
            kept["assume"] = {k: v for k, v in kept["assume"].items() if k not in replaced}
        if isinstance(new.get("assume"), str) and new["assume"] == "stored":
            new["assume"] = self._belief(with_model="model" in replaced)
            new.setdefault("estimator", self.keywords["estimator"])
        if "estimator" in new and kept.get("lookahead"):
            kept["lookahead"] = None
        if isinstance(new.get("curriculum"), dict):
            new["curriculum"] = (kept.get("curriculum") or {}) | new["curriculum"]
        setup = replace(self, keywords=kept | new)
        if "estimator" in new:
            return replace(setup, estimator_from="keyword")
        return setup if self._keeps_estimator(setup, new) else setup._with_implied_estimator()

    def _with_implied_estimator(self) -> EnvSetup:
        lookahead = None if self.keywords.get("lookahead") is not False else False
        return self.with_keywords(estimator=None, lookahead=lookahead)

    def _belief(self, with_model: bool) -> dict[str, Any]:
        """All that the estimator of this setup is told, as an `assume`."""
        blueprint = self.blueprint()
        config = blueprint.belief.config
        assume = {name: getattr(config, name) for name in LOOP_EFFECTS}
        assume["sensors"] = "ideal" if config.sensors == "ideal" else blueprint.belief.profile
        if "model" in (blueprint.config.assume or {}):
            assume["model"] = config.model
        elif with_model:
            assume["model"] = blueprint.task.locate(
                getattr(blueprint.task, "mjcf", blueprint.model)
            )
        return assume

    def _rates_beside(self, new: dict[str, Any]) -> dict[str, Any]:
        """The policy keeps its control rate, and the physics its own, unless `new` sets them."""
        clock = self.blueprint().clock
        by_substeps = "substeps" in new
        return {
            "control_hz": None if by_substeps and "physics_hz" in new else 1 / clock.dt,
            "physics_hz": None if by_substeps else 1 / clock.timestep,
            "substeps": None,
        }

    def _keeps_estimator(self, changed: EnvSetup, new: dict[str, Any]) -> bool:
        own = as_estimator(self.keywords["estimator"])
        if "sensors" not in new:
            noisy = any(as_noise(new.get("sensor_noise", 0)).values())
            late = "sensor_delay" in new and changed.config().sensor_delay
            return not (own.is_truth and (noisy or late))
        if named := changed.blueprint().profile.estimator:
            return type(as_estimator(named)) is type(own)  # with the parameters that it had
        if own.is_truth or own.passes_readings_on() or self.estimator_from == "implied":
            return False
        return not (self.estimator_from == "profile" and new["sensors"] == "ideal")
