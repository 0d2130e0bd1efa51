"""Refusing a batch that cannot fit, before any of it is allocated."""

import psutil

from holdstep.loop.tick import Tick

_COPIES = 4  # the old state, the new one, the pools' rows and what is handed out


def bytes_per_env(tick: Tick) -> int:
    """An estimate of the peak memory that each env adds."""
    blueprint = tick.blueprint
    engine = tick.engine
    model = blueprint.model
    clock = blueprint.clock
    estimator = blueprint.estimator
    physics = engine.xfrc.stop + clock.substeps * (engine.space.size + model.nsensordata)
    if blueprint.backend in ("mjx", "warp"):  # they hold all of MjData for every env
        physics += model.nv * (model.nv + 4 * model.ngeom) + 100 * model.nbody
    numbers = (
        physics
        + 2 * tick.perception.size
        + tick.commands.slots * model.nu
        + blueprint.config.qderiv * model.nv**2
    )
    for channel in blueprint.channels:
        numbers += 8 * channel.space.size  # a block of random draws
        sensor = channel.sensor
        packets = (sensor.longest_delay + clock.dt) * max(sensor.rate_hz or 0, 1 / clock.dt)
        numbers += int(packets * (channel.space.size + 2))
    numbers += estimator.footprint(tick.setup, physics)
    return _COPIES * (4 if blueprint.is_on_device else 8) * numbers


def check_fits(tick: Tick, num_envs: int) -> None:
    limit = psutil.virtual_memory().total
    where = "this machine"
    if tick.blueprint.is_on_device:
        import jax

        if stats := jax.local_devices()[0].memory_stats():
            limit = stats["bytes_limit"]
            where = "the device"
    each = bytes_per_env(tick)
    if each * num_envs > limit:
        raise ValueError(
            f"num_envs={num_envs:,} needs about {each * num_envs / 2**30:,.1f} GiB of memory, and "
            f"{where} has {limit / 2**30:.1f} GiB. Use at most {limit // each:,} envs."
        )
