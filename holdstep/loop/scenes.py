"""The cameras' part of the tick: which pose of the scene each one has delivered."""

from holdstep.loop.state import EnvState
from holdstep.physics.arrays import Array
from holdstep.physics.engine import Advance, Engine
from holdstep.signals.channel import Channel
from holdstep.signals.clock import Clock
from holdstep.signals.random import Purpose
from holdstep.signals.sensing import Readings, Sensing, SensingState


class Scenes:
    def __init__(self, engine: Engine, channels: tuple[Channel, ...], clock: Clock) -> None:
        self._engine = engine
        self._sensing = Sensing(engine.flow, channels, clock, Purpose.CAMERAS)
        self.traces_state = self._sensing.traces_sensordata

    def _pose(self, sim: Array) -> Array:
        engine = self._engine
        return engine.xp.concatenate([sim[:, engine.qpos], sim[:, engine.mocap]], axis=1)

    def start(self, state: EnvState) -> EnvState:
        pose = self._pose(state.sim)
        return _showing(state, *self._sensing.init(state.keys, pose, pose))

    def update(self, state: EnvState, run: Advance, acting: Array) -> EnvState:
        """`state` is at the end of `run`, in which the command `acting` acted."""
        model = self._engine.model
        xp = self._engine.xp
        poses = self._pose(run.sim)[:, None]
        if self.traces_state and run.states is not None:
            mocap = poses[..., model.nq :].repeat(run.states.shape[1], axis=1)
            if acting.ndim == 3 and acting.shape[2] > model.nu:
                mocap = acting[..., model.nu :]
            poses = xp.concatenate([run.states[..., : model.nq], mocap], axis=2)
        assert state.cameras is not None
        delivered = self._sensing.update(state.cameras, state.keys, state.ticks, poses, poses)
        return _showing(state, *delivered)


def _showing(state: EnvState, cameras: SensingState, packets: Readings) -> EnvState:
    outputs = state.outputs._replace(
        scenes={name: got.latest for name, got in packets.items()},
        age=state.outputs.age | {name: got.latest_age for name, got in packets.items()},
    )
    return state._replace(cameras=cameras, outputs=outputs)
