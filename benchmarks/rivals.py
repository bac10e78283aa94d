"""The benchmark's models, written for each peer. They come from the `benchmark` extra."""

import importlib
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import special, stats


@dataclass(frozen=True)
class Case:
    """`mean(xp, parameters, design)` and `sd(mean)` work on NumPy, PyTorch and JAX arrays.

    Parameters are standard normal, or uniform on (0, 1).
    """

    dimension: int
    uniform: bool
    design: list[float]
    mean: Callable[[Any, list[Any], Any], Any]
    sd: Callable[[Any], Any]
    probe: int  # inner draws at which plain nesting has a bias that can be measured
    grid_ratio: float  # grid points for a reading, over those for a parameter


@dataclass(frozen=True)
class Counts:
    """Binomial readings. `steps(xp, parameters, earlier)` gives the next one's trials and chance.

    The first parameter is standard normal, and any second is gamma with shape 2 and rate 1/2.
    """

    dimension: int
    most: list[int]
    steps: Callable[[Any, list[Any], list[Any]], tuple[Any, Any]]
    probe: int = 8


def _discounting(xp: Any, z: list[Any], earlier: list[Any]) -> tuple[Any, Any]:
    erf = xp.erf if hasattr(xp, "erf") else importlib.import_module("jax.scipy.special").erf
    margin = (100 / (1 + 50 * xp.exp(-4.5 + 0.5 * z[0])) - 70) / z[1]
    return 1, 0.5 + 0.49 * erf(margin / math.sqrt(2))


def _infections(xp: Any, z: list[Any], earlier: list[Any]) -> tuple[Any, Any]:
    healthy, span = (10 - earlier[0], 2.134) if earlier else (10, 0.544)
    return healthy, 1 - xp.exp(-xp.exp(z[0]) * span)


DISCOUNTING = Counts(2, [1], _discounting)
DEATH = Counts(1, [10, 10], _infections, probe=32)
# Each group's mean stands for its five readings.
AB_TEST = Case(
    2,
    False,
    [0, 1],
    lambda xp, z, d: (1 - d) * 10 * z[0] + d * z[1] / 0.55,
    lambda _: 5**-0.5,
    2048,
    1.5,
)


def _concentration(xp: Any, z: list[Any], t: Any) -> Any:
    ka, ke, volume = (
        median * xp.exp(0.05**0.5 * normal) for median, normal in zip((1, 0.1, 20), z, strict=True)
    )
    return 400 / volume * ka / (ka - ke) * (xp.exp(-ke * t) - xp.exp(-ka * t))


def pharmacokinetics(times: list[float], sd: float | None = None) -> Case:
    return Case(
        3,
        False,
        times,
        _concentration,
        lambda mean: sd or (0.01 * mean**2 + 0.1) ** 0.5,
        512 if len(times) > 3 else 128,
        1.5,
    )


NONLINEAR = Case(
    1,
    True,
    [1.0],
    lambda xp, z, d: z[0] ** 3 * d**2 + z[0] * xp.exp(-abs(0.2 - d)),
    lambda mean: 0.01,
    256,
    1.5,
)


def _pyro_model(case: Case) -> Callable[[Any], Any]:
    import pyro
    import torch
    from pyro import distributions

    pyro.enable_validation(False)
    zeros = torch.zeros(case.dimension)
    prior = (distributions.Uniform if case.uniform else distributions.Normal)(
        zeros, zeros + 1
    ).to_event(1)

    def model(design: Any) -> Any:
        with pyro.plate_stack("draws", design.shape[:-1]):
            mean = case.mean(torch, pyro.sample("z", prior).split(1, -1), design)
            return pyro.sample("y", distributions.Normal(mean, case.sd(mean)).to_event(1))

    return model


def pyro_nmc(case: Case, n_outer: int, n_inner: int) -> float:
    import torch
    from pyro.contrib.oed.eig import nmc_eig

    with torch.no_grad():
        return float(
            nmc_eig(
                _pyro_model(case),
                torch.tensor(case.design).float(),
                ["y"],
                ["z"],
                N=n_outer,
                M=n_inner,
            )
        )


def pyro_nmc_counts(case: Counts, n_outer: int, n_inner: int) -> float:
    import pyro
    import torch
    from pyro import distributions
    from pyro.contrib.oed.eig import nmc_eig

    pyro.enable_validation(False)
    priors = [distributions.Normal(0.0, 1.0), distributions.Gamma(2.0, 0.5)][: case.dimension]
    parameters = [f"z{k}" for k in range(case.dimension)]
    readings = [f"y{k}" for k in range(len(case.most))]

    def model(design: Any) -> None:
        # No plate: a reading that uses an earlier one has more batch axes than the design.
        laws = (prior.expand(design.shape[:-1]) for prior in priors)
        z, seen = list(map(pyro.sample, parameters, laws)), []
        for name, most in zip(readings, case.most, strict=True):
            trials, chance = case.steps(torch, z, seen)
            law = distributions.Binomial(trials, chance)
            seen.append(pyro.sample(name, distributions.Bernoulli(chance) if most == 1 else law))

    with torch.no_grad():
        return float(nmc_eig(model, torch.zeros(1), readings, parameters, N=n_outer, M=n_inner))


def pyro_vnmc(case: Case, steps: int) -> Callable[[int, int], float]:
    """Train a Gaussian guide whose mean starts at a regression on the readings."""
    import pyro
    import torch
    from pyro import distributions, poutine
    from pyro.contrib.oed.eig import vnmc_eig

    pyro.clear_param_store()
    model, design = _pyro_model(case), torch.tensor(case.design).float()
    trace = poutine.trace(model).get_trace(design.expand(4096, -1))

    def features(y: Any) -> Any:
        return torch.cat([y / 10, (y.abs() + 1).log(), torch.ones_like(y[..., :1])], -1)

    known, z = features(trace.nodes["y"]["value"]).double(), trace.nodes["z"]["value"].double()
    weights = torch.linalg.lstsq(known, z).solution
    root = torch.linalg.cholesky((z - known @ weights).T.cov()).float()

    def guide(readings: dict, design: Any, *labels: Any) -> None:
        inputs = features(readings["y"][:1])
        mean = (
            inputs @ weights.float()
            + inputs @ pyro.param("shift", 0 * weights.float()) @ root.T / 4
        )
        shape = pyro.param(
            "shape", torch.eye(case.dimension), constraint=distributions.constraints.lower_cholesky
        )
        size = (
            (inputs @ pyro.param("size", torch.zeros(inputs.shape[-1], 1)) / 4)
            .exp()
            .expand(mean.shape)
        )
        noise = distributions.MultivariateNormal(
            torch.zeros(case.dimension), scale_tril=root @ shape
        ).expand(design.shape[:-1])
        pyro.sample(
            "z",
            distributions.TransformedDistribution(
                noise, distributions.transforms.AffineTransform(mean, size, event_dim=1)
            ),
        )

    optimiser = pyro.optim.Adam({"lr": 0.01})
    vnmc_eig(model, design, ["y"], ["z"], (128, 1), steps, guide, optimiser)

    def batch(n_outer: int, n_inner: int) -> float:
        with torch.no_grad():
            return float(
                vnmc_eig(model, design, ["y"], ["z"], (n_outer, n_inner), 0, guide, optimiser)
            )

    return batch


def pyapprox(case: Case, n_outer: int, n_inner: int, seed: int) -> float:
    """With scrambled Sobol points; its NumPy backend uses Numba."""
    from pyapprox.expdesign.likelihood import GaussianOEDInnerLoopLikelihood
    from pyapprox.expdesign.objective import KLOEDObjective
    from pyapprox.util.backends.numpy import NumpyBkd
    from scipy.stats import qmc

    generator, design, backend = (
        np.random.default_rng(seed),
        np.array(case.design)[:, None],
        NumpyBkd(),
    )
    outer, inner = (
        qmc.Sobol(case.dimension + extra, rng=generator).random(n).T + 2**-31
        for extra, n in ((len(design), n_outer), (0, n_inner))
    )
    means = [
        case.mean(np, list(points if case.uniform else special.ndtri(points)), design)
        for points in (outer[: case.dimension], inner)
    ]
    likelihood = GaussianOEDInnerLoopLikelihood(np.full(len(design), case.sd(None) ** 2), backend)
    noise, weights = (
        special.ndtri(outer[case.dimension :]),
        (np.full(n, 1 / n) for n in (n_outer, n_inner)),
    )
    objective = KLOEDObjective(likelihood, means[0], noise, means[1], *weights, backend)
    return -float(objective(np.ones((len(design), 1))).item())


def bayesdesign(case: Case, points: int, features: int) -> Callable[[int], float]:
    """On grids that reach 3.5 prior sds, and the readings that those could give."""
    import jax.numpy as jnp
    from bed.grid import Grid

    axis = (np.arange(points) + 0.5) / points if case.uniform else np.linspace(-3.5, 3.5, points)
    parameters = Grid(**{f"z{k}": axis for k in range(case.dimension)})
    generator = np.random.default_rng(0)
    draws = (generator.random if case.uniform else generator.standard_normal)(
        (case.dimension, 20_000)
    )
    means = case.mean(np, list(draws), np.array(case.design)[:, None])
    ends = np.quantile(generator.normal(means, case.sd(means)), [2e-4, 1 - 2e-4], axis=1).T
    readings = Grid(**{f"y{k}": np.linspace(*span, features) for k, span in enumerate(ends)})

    def likelihood(params: Any, seen: Any, designs: Any) -> Any:
        z, log = [getattr(params, f"z{k}") for k in range(case.dimension)], 0 * designs.only
        for k, setting in enumerate(case.design):
            mean = case.mean(jnp, z, jnp.asarray(setting))
            log = log - ((getattr(seen, f"y{k}") - mean) / case.sd(mean)) ** 2 / 2
        return jnp.exp(log) + 1e-300

    density = np.ones(points) if case.uniform else np.exp(-(axis**2) / 2)
    prior = math.prod(np.meshgrid(*[density] * case.dimension))
    return _designer(parameters, readings, likelihood, prior)


def bayesdesign_counts(case: Counts, points: int) -> Callable[[int], float]:
    """On a grid of the priors' quantiles."""
    import jax.numpy as jnp
    from bed.grid import Grid
    from jax.scipy.stats import binom

    levels, priors = (np.arange(points) + 0.5) / points, [stats.norm(), stats.gamma(2, scale=2)]
    parameters = Grid(**{f"z{k}": priors[k].ppf(levels) for k in range(case.dimension)})
    readings = Grid(**{f"y{k}": np.arange(most + 1.0) for k, most in enumerate(case.most)})

    def likelihood(params: Any, seen: Any, designs: Any) -> Any:
        z, chance = [getattr(params, f"z{k}") for k in range(case.dimension)], 1 + 0 * designs.only
        counts = [getattr(seen, f"y{k}") for k in range(len(case.most))]
        for k, count in enumerate(counts):
            chance = chance * binom.pmf(count, *case.steps(jnp, z, counts[:k]))
        return chance + 1e-300

    return _designer(parameters, readings, likelihood, np.ones([points] * case.dimension))


def _designer(
    parameters: Any, readings: Any, likelihood: Callable[..., Any], prior: Any
) -> Callable[[int], float]:
    """It needs at least two designs, so each call does the same one twice."""
    import jax.numpy as jnp
    from bed.design import ExperimentDesigner
    from bed.grid import Grid

    designer = ExperimentDesigner(parameters, readings, Grid(only=np.arange(2.0)), likelihood)

    def estimate(seed: int) -> float:
        designer.calculateEIG(jnp.asarray(prior / prior.sum()))
        return float(designer.EIG.ravel()[0]) * math.log(2)

    return estimate
