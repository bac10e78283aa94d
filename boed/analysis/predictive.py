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


def single_readings(
    experiment: Experiment, design: Design, draws: Draws, seed: Seed, chances: bool = False
) -> dict[str, Array]:
    """Each observation without its repeats, `(*shape, draws)`. `chances` replaces yes or no."""
    scope = Scope(
        experiment.model, {name: lift(v) for name, v in design.items()}, draws.z, draws.state
    )
    readings = {}
    for name in experiment.model.observations:
        law, generator = scope.law(name), seed.spawn(name).generator()
        # One noise for all elements keeps the bands smooth, and changes no margin.
        shape = (*law.noise_shape, *draws.shape)
        noise = np.broadcast_to(
            generator.standard_normal(shape if law.vector else draws.shape), shape
        )
        value = law.simulate(noise, generator)
        if name in experiment.model.used:
            whole = scope.distribution(name)
            scope.values[name] = whole.simulate(
                generator.standard_normal((*whole.noise_shape, *draws.shape)), generator
            )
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
    try:
        if chosen.ndim:
            found = single_readings(experiment, {**design, variable.name: grid}, draws, seed, True)
            found = {
                n: v.reshape(-1, *v.shape[-2:])[0]
                for n, v in found.items()
                if v.shape[-2:-1] == grid.shape
            }
        else:
            each = [
                single_readings(
                    experiment, {**design, variable.name: np.asarray(x)}, draws, seed, True
                )
                for x in grid
            ]
            found = {
                n: np.stack([own[n].ravel() for own in each])
                for n, v in each[0].items()
                if v.size == draws.shape[1] and all(n in own for own in each)
            }
    except (BoedError, ValueError):  # the model needs this variable's own length, or is undefined
        return grid, {}
    return grid, {
        n: v for n, v in found.items() if np.ptp(v, axis=0).any() and np.isfinite(v).mean() > 0.9
    }


def simulated_data(experiment: Experiment, seed: Seed) -> list[Simulated]:
    problem, slow = experiment.problem, experiment.setup.slow
    draws = belief_draws(
        experiment,
        seed,
        (
            64
            if slow
            else 256
            if experiment.cost_per_run > 5e3 or experiment.readings > 2000
            else 1024
        ),
    )
    panels: dict[str, tuple[str | None, Array, Array]] = {}
    for name, values in single_readings(experiment, experiment.design, draws, seed, True).items():
        values = values.reshape(-1, values.shape[-1])[:60]
        panels[name] = None, np.arange(len(values)), values
    for variable in sorted(problem.variables.values(), key=lambda v: -len(v.shape)):
        ranged = variable.choices is None and variable.total is None and len(variable.shape) <= 1
        if (
            ranged
            and (variable.shape or not slow)
            and any(own[0] is None for own in panels.values())
        ):
            grid, found = _along(experiment, variable, draws, seed)
            panels |= {
                n: (variable.name, grid, v)
                for n, v in found.items()
                if n in panels and panels[n][0] is None
            }
    simulated = []
    for name, (along, positions, values) in list(panels.items())[:6]:
        usable = np.isfinite(values).all(axis=1)
        if usable.any():
            marks = np.ravel(experiment.design[along]).tolist() if along else []
            bands = np.quantile(values[usable], _LEVELS, axis=1).tolist()
            unit = problem.units.get(name, "")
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
