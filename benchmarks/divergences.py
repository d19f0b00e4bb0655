"""RDD against empirical and closed-form KL on normal samples; and the kernels' speed."""

import argparse
import timeit

import numpy as np
from matplotlib.figure import Figure
from sklearn.feature_selection import f_classif

from benchmarks.common import print_table
from clipsel.metrics import Moments, empirical_kl, mean_kl, rdd

DRAWS = 10_000
STEPS = 45
MEANS = np.linspace(-2.2, 2.2, STEPS)
VARIANCES = np.geomspace(0.1, 10, STEPS)
# The first normal is the standard one. These are the second one's (mean, variance).
SWEEPS = {
    "variance 1": (MEANS, 1),
    "variance 3": (MEANS, 3),
    "mean 0": (0, VARIANCES),
    "mean 1": (1, VARIANCES),
}


def sample_rdd(first, second):
    return rdd(*Moments.of(first).against(Moments.of(second)))


def numpy_rdd(first, second):
    spread1, spread2 = first.std(0), second.std(0)
    divariance = ((first.mean(0) - second.mean(0)) ** 2 + spread1**2 + spread2**2) / 2
    return 2 * (np.sqrt(divariance / (spread1 * spread2)) - 1)


def sweeps(random, plot):
    figure = Figure((10, 2.7), layout="constrained")
    rows = []
    for axes, (name, (mean, variance)) in zip(figure.subplots(1, 4), SWEEPS.items(), strict=True):
        first = random.normal(size=(DRAWS, STEPS))
        second = random.normal(mean, np.sqrt(variance), (DRAWS, STEPS))
        empirical = empirical_kl(first, second)
        curves = {"RDD": sample_rdd(first, second), "closed-form KL": mean_kl(0, mean, 1, variance)}
        rows.append(
            {"sweep": name} | {n: f"{(v - empirical).abs().mean():.2f}" for n, v in curves.items()}
        )
        for label, values in (curves | {"empirical KL": empirical}).items():
            axes.plot(mean if np.ndim(mean) else variance, values, label=label)
        axes.set(
            title=name,
            xlabel="mean" if np.ndim(mean) else "variance",
            xscale="linear" if np.ndim(mean) else "log",
        )
    axes.legend(fontsize=8, frameon=False)
    print_table("Mean absolute error against empirical KL", rows)
    if plot:
        figure.savefig(plot, dpi=100)


def speeds(random):
    small = random.normal(size=(2, DRAWS, 512))
    large = random.standard_normal((2, 100_000, 512), np.float32)
    labels = np.repeat([0, 1], 100_000)
    cases = {
        "RDD, 2 x 10,000 x 512 float64": lambda: sample_rdd(*small),
        "empirical KL, the same": lambda: empirical_kl(*small),
        "RDD, 200,000 x 512 float32": lambda: sample_rdd(*large),
        "plain numpy, the same": lambda: numpy_rdd(*large),
        "f_classif, the same": lambda: f_classif(large.reshape(-1, 512), labels),
    }
    rows = [
        {"case": n, "ms": f"{1000 * np.median(timeit.repeat(f, number=1, repeat=9)):.1f}"}
        for n, f in cases.items()
    ]
    print_table("In process", rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--plot", help="a picture file to write")
    sweeps(np.random.default_rng(0), parser.parse_args().plot)
    speeds(np.random.default_rng(0))
