import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from pytest import approx
from scipy import integrate, linalg, stats

from clipsel import metrics
from clipsel.metrics import CLOSED_FORMS, Moments

means = st.floats(-50, 50)
variances = st.floats(0.01, 100)
normals = st.tuples(means, means, variances, variances)


@pytest.mark.parametrize(
    ("moments", "expected"),
    [
        ((0, 1, 1, 1), 0.4494897),
        ((0, 0, 1, 4), 0.2360680),
        ((0, 1, 1, 3), 0.4028114),
        ((0, 2.2, 1, 1), 1.6986484),
    ],
)
def test_rdd_has_the_listed_values(moments, expected):
    assert float(metrics.rdd(*moments)) == approx(expected, abs=1e-7)


def test_divariance_is_half_the_mean_squared_cross_difference():
    random = np.random.default_rng(0)
    x, y = random.normal(size=(7, 3)), random.normal(2, 3, size=(11, 3))
    found = metrics.divariance(*Moments.of(x).against(Moments.of(y)))
    assert found.numpy() == approx(((x[:, None] - y) ** 2 / 2).mean((0, 1)))


def test_kl_and_frechet_match_scipy():
    p, q = stats.norm(0.3, 1.2), stats.norm(-1, 2)
    integral = integrate.quad(lambda x: p.pdf(x) * (p.logpdf(x) - q.logpdf(x)), -30, 30)[0]
    assert float(metrics.kl(0.3, -1, 1.44, 4)) == approx(integral)
    trace = 1.44 + 4 - 2 * linalg.sqrtm([[1.44 * 4]])[0, 0]
    assert float(metrics.frechet_distance(0.3, -1, 1.44, 4)) == approx(1.3**2 + trace)


def test_discrete_metrics_match_scipy_over_leading_axes():
    p, q = np.random.default_rng(0).dirichlet(np.ones(5), size=(2, 3, 4))
    p[0, 0] = [0, 0, 0.5, 0.5, 0]
    assert metrics.entropy(p).numpy() == approx(stats.entropy(p, axis=-1))
    assert metrics.discrete_kl(p, q).numpy() == approx(stats.entropy(p, q, axis=-1))
    assert metrics.cross_entropy(p, q).numpy() == approx(-(p * np.log(q)).sum(-1))


def test_empirical_kl_matches_numpy_histograms():
    random = np.random.default_rng(0)
    x, y = random.normal(size=900), random.normal(1, 2, size=700)
    edges = np.histogram_bin_edges(np.concatenate([x, y]), 100)
    p, q = (np.histogram(each, edges)[0] / len(each) for each in (x, y))
    p, q = p[(p > 0) & (q > 0)], q[(p > 0) & (q > 0)]
    assert float(metrics.empirical_kl(x[:, None], y[:, None])) == approx(
        ((p - q) * np.log(p / q)).sum() / 2
    )


@given(normals)
def test_symmetry_sign_and_identities(normal):
    m1, m2, v1, v2 = normal
    for name, metric in CLOSED_FORMS.items():
        assert metric(*normal) >= 0
        assert name == "kl" or float(metric(*normal)) == approx(float(metric(m2, m1, v2, v1)))
    total = float(metrics.divariance(*normal))
    root = (v1 * v2) ** 0.5
    assert float(metrics.frechet_distance(*normal)) == approx(2 * (total - root), abs=1e-9)
    assert float(metrics.frechet_divergence(*normal)) == approx(total / root - 1, abs=1e-9)
    assert float(metrics.mean_kl(*normal)) == approx(
        total / (2 * v1) + total / (2 * v2) - 1, abs=1e-9
    )
    assert float(metrics.dampening(total / root, 1)) == approx(total / root - 1, abs=1e-9)


@given(normals, means, st.sampled_from([1e-9, 0.3, 7, 1e9]))
def test_rdd_ignores_shift_and_scale(normal, shift, scale):
    m1, m2, v1, v2 = normal
    moved = metrics.rdd((m1 + shift) * scale, (m2 + shift) * scale, v1 * scale**2, v2 * scale**2)
    assert float(moved) == approx(float(metrics.rdd(*normal)), rel=1e-6, abs=1e-9)


@given(arrays(np.float64, (2, 4, 3), elements=st.floats(allow_nan=False, allow_infinity=False)))
def test_rdd_is_finite_for_any_finite_rows(rows):
    assert metrics.rdd(*Moments.of(rows[0]).against(Moments.of(rows[1]))).isfinite().all()
    assert metrics.empirical_kl(*rows).isfinite().all()


@given(arrays(np.float64, (12, 3), elements=means), st.integers(0, 12))
def test_merged_moments_equal_whole_ones(rows, cut):
    merged = Moments.of(rows[:cut]).merge(Moments.of(rows[cut:]))
    assert merged.mean.numpy() == approx(rows.mean(0), abs=1e-9)
    assert merged.variance.numpy() == approx(rows.var(0), abs=1e-9)


@pytest.mark.parametrize("scale", [1, 1e-25, 1e25])
def test_chunked_moments_survive_a_large_offset(scale):
    rows = (np.random.default_rng(0).normal(1000, 0.1, (20_000, 64)) * scale).astype(np.float32)
    found = Moments.of(rows)
    assert found.variance.dtype == torch.float64
    assert found.variance.numpy() == approx(rows.var(0, dtype=np.float64), rel=1e-5, abs=0)
