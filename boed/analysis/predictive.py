"""Bands of simulated readings, along the design variable that they follow where there is one."""

import numpy as np

from boed.analysis.learning import belief_draws
from boed.arrays import Array, lift, own_shape
from boed.distributions.discrete import Binomial
from boed.errors import BoedError
from boed.evidence.draws import Draws
from boed.evidence.experiment import Experiment
from boed.model.graph import Scope
from boed.model.variables import Design, Variable
from boed.results import Simulated
from boed.sampling import Seed

_LEVELS = (0.05, 0.25, 0.5, 0.75, 0.95)
_POSITIONS = 61
_MOST_ELEMENTS = 2**21  # of the readings, over all the draws


def single_readings(
    experiment: Experiment, design: Design, draws: Draws, seed: Seed, chances: bool = False
) -> dict[str, Array]:
    """Each observation without its repeats, `(*shape, draws)`. `chances` replaces yes or no."""
    inputs = {name: lift(value) for name, value in design.items()}
    scope = Scope(experiment.model, inputs, draws.z, draws.state)
    readings = {}
    for name in experiment.model.observations:
        law, generator = scope.law(name), seed.spawn(name).generator()
        # One noise for all elements keeps the bands smooth, and changes no margin.
        shape = (*law.noise_shape, *draws.shape)
        noise = generator.standard_normal(shape if law.vector else draws.shape)
        value = law.simulate(np.broadcast_to(noise, shape), generator)
        if name in experiment.model.used:
            whole = scope.distribution(name)
            noise = generator.standard_normal((*whole.noise_shape, *draws.shape))
            scope.values[name] = whole.simulate(noise, generator)
        if chances and isinstance(law, Binomial) and (law.n == 1).all():
            name, value = f"chance of {name}", law.p
        readings[name] = np.broadcast_to(value, (*own_shape(value), *draws.shape))[..., 0, :]
    return readings


def _grid(variable: Variable, chosen: Array) -> Array:
    ends = min(variable.low.min(), chosen.min()), max(variable.high.max(), chosen.max())
    grid = (np.geomspace if variable.log and ends[0] > 0 else np.linspace)(*ends, _POSITIONS)
    return np.unique(grid.round()) if variable.integer else grid


def _along(
    experiment: Experiment, variable: Variable, draws: Draws, seed: Seed
) -> tuple[Array, dict[str, Array]]:
    """Readings over a variable's whole range, `(positions, draws)`, for those that follow it."""
    design, chosen = experiment.design, experiment.design[variable.name]
    grid = _grid(variable, chosen)

    def readings_at(value: Array) -> dict[str, Array]:
        moved = {**design, variable.name: np.asarray(value)}
        return single_readings(experiment, moved, draws, seed, chances=True)

    try:
        if chosen.ndim:
            found = {
                name: values.reshape(-1, *values.shape[-2:])[0]
                for name, values in readings_at(grid).items()
                if values.shape[-2:-1] == grid.shape
            }
        else:
            first = readings_at(grid[0])
            single = [name for name, values in first.items() if values.size == draws.shape[1]]
            each = [
                {name: values for name, values in readings_at(value).items() if name in single}
                for value in (grid if single else ())
            ]
            found = {
                name: np.stack([readings[name].ravel() for readings in each])
                for name in single
                if all(name in readings for readings in each)
            }
    except (BoedError, ValueError):  # the model needs this variable's own length, or is undefined
        return grid, {}
    return grid, {
        name: values
        for name, values in found.items()
        if np.ptp(values, axis=0).any() and np.isfinite(values).mean() > 0.9
    }


def _panels(experiment: Experiment, seed: Seed) -> dict[str, tuple[str | None, Array, Array]]:
    """For each observation: the variable that it follows if any, positions, and readings there."""
    slow = experiment.setup.slow
    costly = experiment.cost_per_run > 5e3 or experiment.readings > 2000
    count = min(
        64 if slow else 256 if costly else 1024, _MOST_ELEMENTS // (experiment.readings or 1)
    )
    draws = belief_draws(experiment, seed, max(count, 32))
    panels: dict[str, tuple[str | None, Array, Array]] = {}
    readings = single_readings(experiment, experiment.design, draws, seed, chances=True)
    for name, values in readings.items():
        values = values.reshape(-1, values.shape[-1])[:60]
        panels[name] = None, np.arange(len(values)), values
    unplaced = set(panels)
    for variable in sorted(experiment.problem.variables.values(), key=lambda v: -len(v.shape)):
        ranged = variable.choices is None and variable.total is None and len(variable.shape) <= 1
        if unplaced and ranged and (variable.shape or not slow):
            grid, found = _along(experiment, variable, draws, seed)
            panels |= {name: (variable.name, grid, found[name]) for name in unplaced & {*found}}
            unplaced -= {*found}
    return panels


def simulated_data(experiment: Experiment, seed: Seed) -> list[Simulated]:
    simulated = []
    for name, (along, positions, values) in list(_panels(experiment, seed).items())[:6]:
        usable = np.isfinite(values).all(axis=1)
        if usable.any():
            marks = np.ravel(experiment.design[along]).tolist() if along else []
            bands = np.quantile(values[usable], _LEVELS, axis=1).tolist()
            unit = experiment.problem.units.get(name, "")
            simulated.append(
                Simulated(
                    name=name,
                    unit=unit,
                    along=along,
                    positions=positions[usable].tolist(),
                    bands=bands,
                    marks=marks,
                )
            )
    return simulated
