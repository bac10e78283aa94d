"""Write answers.json: the true EIG of each scenario here, by closed form or quadrature."""

from pathlib import Path

import numpy as np
from scipy import signal, special, stats

Y = np.linspace(-12, 12, 480_001)
STEP = Y[1] - Y[0]
NORMAL = stats.norm.pdf(Y)


def entropy(density, step=STEP):
    return special.entr(np.maximum(density, 0)).sum() * step


def blurred(density, noise):
    """Information in a value of this density plus this noise."""
    kernel = np.diff(noise.cdf(np.append(Y, Y[-1] + STEP) - STEP / 2))
    return entropy(signal.fftconvolve(density, kernel, "same")) - noise.entropy()


def gaussian(prior, readings, noise, goal):
    readings, goal = np.array(readings, float), np.array(goal, float)
    joint = np.vstack([goal, readings])
    covariance = joint @ prior @ joint.T + np.diag([0] * len(goal) + [noise**2] * len(readings))
    k = len(goal)
    blocks = covariance[:k, :k], covariance[k:, k:], covariance
    return np.dot([np.linalg.slogdet(block)[1] for block in blocks], [0.5, 0.5, -0.5])


def about_a():
    """Targets that are functions of a, for y = a + noise."""
    sd = np.hypot(0.3, 0.3)
    marginal, noise = stats.norm(0, np.hypot(1, sd)), stats.norm(0, sd)

    def side(edge, sign):
        chance = stats.norm.cdf(sign * edge)
        below = stats.norm.cdf(sign * (edge - Y / (1 + sd**2)) * np.hypot(1, sd) / sd)
        return chance * entropy(marginal.pdf(Y) * below / chance)

    sizes, y = np.arange(0.005, 7, 0.01), Y[::100]
    mirrored = [entropy((noise.pdf(y - a) + noise.pdf(y + a)) / 2, 100 * STEP) for a in sizes]
    return {
        "squared_target": marginal.entropy() - 0.02 * stats.norm.pdf(sizes) @ mirrored,
        "threshold_target": marginal.entropy() - side(0.5, 1) - side(0.5, -1),
        "clipped_target": marginal.entropy() - side(0, 1) - noise.entropy() / 2,
    }


def funnel():
    spread, radius = np.arange(0.001, 7, 0.002), np.arange(0.002, 45, 0.004)
    weight, variance = 0.002 * stats.halfnorm.pdf(spread), spread**2 + 0.3**2
    density = np.exp(-(radius[:, None] ** 2) / 2 / variance) @ (
        weight / (2 * np.pi * variance) ** 4
    )
    whole = 0.004 * np.pi**4 / 3 * radius**7 @ special.entr(density)
    return {
        "funnel": whole - 8 * stats.norm(0, 0.3).entropy(),
        "funnel_spread": whole - 4 * weight @ np.log(2 * np.pi * np.e * variance),
    }


def ring(sd=0.005):
    y = np.arange(-0.1, 80, 2e-4)
    return entropy(stats.exponnorm.pdf(y, 2 / sd, scale=sd), 2e-4) - stats.norm(0, sd).entropy()


def censored(sd=0.01):
    above = entropy(stats.norm.pdf(Y[Y > STEP / 2] - STEP / 2, 0, np.hypot(1, sd))) + special.entr(
        0.5
    )
    seen = stats.norm.cdf(Y / sd)
    partial = seen * stats.norm(0, sd).entropy() - Y / sd * stats.norm.pdf(Y / sd) / 2
    return above - STEP * NORMAL @ (partial + special.entr(1 - seen))


def discrete(weights, table):
    return entropy(weights @ table, 1) - weights @ special.entr(table).sum(axis=1)


def two_levels(chance, gap, sd):
    density = (1 - chance) * stats.norm.pdf(Y, 0, sd) + chance * stats.norm.pdf(Y, gap, sd)
    return entropy(density) - stats.norm(0, sd).entropy()


def categories(alpha, n):
    """E log p(y | shares) - log p(y), in which each category's count is beta-binomial."""
    k, total = np.arange(n + 1), sum(alpha)
    information = (
        special.gammaln(total + n) - special.gammaln(total) - n * special.digamma(total + 1)
    )
    for a in alpha:
        expected = stats.betabinom.pmf(k, n, a, total - a) @ special.gammaln(k + a)
        information += n * a / total * special.digamma(a + 1) + special.gammaln(a) - expected
    return information


def circle(sd):
    radius = Y[Y > 0]
    density = (
        np.exp(-((radius - 1) ** 2) / 2 / sd**2) * special.i0e(radius / sd**2) / (2 * np.pi * sd**2)
    )
    return STEP * 2 * np.pi * radius @ special.entr(density) - 2 * stats.norm(0, sd).entropy()


def answers():
    counts, rates = (
        np.arange(150),
        stats.gamma.ppf((np.arange(400_000) + 0.5) / 400_000, 0.5, scale=2),
    )
    slab = 0.7 * stats.norm.pdf(Y, 0, 0.02) + 0.3 * stats.norm.pdf(Y, 0, np.hypot(1, 0.02))
    correlated = np.array([[1, 0.5, 0.3], [0.5, 1, 0.6], [0.3, 0.6, 1]])
    past = np.arange(21)[:, None]
    far = np.linspace(-400, 400, 1_600_001)
    outliers = signal.fftconvolve(
        stats.t.pdf(far, 3, scale=0.05), stats.norm.pdf(far) * 5e-4, "same"
    )
    return {
        **about_a(),
        **funnel(),
        "one_subject": gaussian(1 + 0.25 * np.eye(3), np.diag([0.2, 1, 1]), 0.3, [[1, 0, 0]]),
        "two_ratios": gaussian(
            0.25 * np.eye(3), [[1, 0, 0], [1, 1, 0], [0, 0, 1]], 0.1, [[1, -1, 0], [0, 1, -1]]
        ),
        "correlated_element": gaussian(correlated, [[1, 0, 0], [0, 1, 1]], 0.3, [[0, 0, 1]]),
        "ring": ring(),
        "tilted_box": 3 * blurred(NORMAL, stats.uniform(-0.02, 0.04)),
        "tilted_censoring": 3 * censored(),
        "many_outliers": 6 * (entropy(outliers, 5e-4) - stats.t(3, scale=0.05).entropy()),
        "many_kinks": 6 * blurred(NORMAL, stats.laplace(0, 0.05)),
        "unknown_count": (
            discrete(stats.poisson.pmf(counts, 40), stats.binom.pmf(counts, counts[:, None], 0.9))
            + np.log1p(1e4) / 2
        ),
        "spike_and_slab": 3 * (entropy(slab) - stats.norm(0, 0.02).entropy()),
        "many_switches": 14 * two_levels(0.5, 1, 0.3),
        "far_threshold": two_levels(stats.norm.sf(3.2), 5, 1),
        "rare_count": discrete(
            np.full(len(rates), 1 / len(rates)),
            stats.poisson.pmf(counts[:8], 0.003 * rates[:, None]),
        ),
        "many_categories": categories([2, 1, 3, 0.7], 3000),
        "thirty_factors": gaussian(np.eye(30), np.tri(30), 0.3, np.eye(30)),
        "aliased_phases": 3 * circle(0.05),
        "next_trial": discrete(
            stats.betabinom.pmf(past[:, 0], 20, 2, 3),
            stats.betabinom.pmf(np.arange(6), 5, 2 + past, 23 - past),
        ),
        "opaque": gaussian(np.eye(5), np.tri(5), 0.05, np.eye(5)),
    }


if __name__ == "__main__":
    lines = [f'  "{name}": {{"only": {value:.7g}}}' for name, value in sorted(answers().items())]
    text = "{\n" + ",\n".join(lines) + "\n}\n"
    Path(__file__).with_name("answers.json").write_text(text)
