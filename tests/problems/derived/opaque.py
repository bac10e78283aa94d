import numpy as np


class Cumulative:
    def simulate(self, params, design, rng):
        return rng.normal(np.cumsum(params["w"], axis=1), design["s"])

    def log_prob(self, y, params, design):
        residual = (y - np.cumsum(params["w"], axis=1)) / design["s"]
        return -0.5 * (residual**2).sum(axis=1)
