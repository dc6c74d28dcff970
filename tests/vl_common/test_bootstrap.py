import pytest
from scipy.stats import binomtest

from vl_common.bootstrap import MIN_IMAGES, as_one_family, clustered_interval, holm, paired_difference


def test_repeating_rows_within_an_image_does_not_narrow_the_interval():
    values = [0, 1] * 20
    once = clustered_interval(values, range(40))
    assert once.low < once.mean == 0.5 < once.high
    assert clustered_interval(values * 5, list(range(40)) * 5) == once


@pytest.mark.parametrize("hits", [0, 1, 15, 30])
def test_independent_hits_get_the_exact_binomial_interval(hits):
    exact = binomtest(hits, 30).proportion_ci(method="exact")
    found = clustered_interval([1] * hits + [0] * (30 - hits), range(30), resamples=8000)
    assert (found.low, found.high) == pytest.approx(exact, abs=0.01)


def test_too_few_images_give_a_mean_and_no_interval():
    values, images = [0, 1] * 50, [number % (MIN_IMAGES - 1) for number in range(100)]
    assert clustered_interval(values, images).stored() == {"mean": 0.5, "low": None, "high": None}
    assert paired_difference(values, images).p is None
    assert not paired_difference([1] * 100, images).is_clear


@pytest.mark.parametrize("wins", [0, 2, 8, 20])
def test_a_p_value_agrees_with_its_interval(wins):
    gaps = [1] * wins + [0] * (40 - wins)
    gap = paired_difference(gaps, range(40), bounds=(-1, 1))
    assert gap.interval == clustered_interval(gaps, range(40), bounds=(-1, 1))
    assert (gap.p < 0.05) == (gap.interval.low > 0) == gap.beats == gap.swapped().is_beaten == (wins >= 8)


@pytest.mark.parametrize(("wins", "losses"), [(12, 0), (30, 0), (40, 5), (300, 150), (2, 60)])
def test_a_small_p_value_is_the_sign_tests_however_few_the_draws(wins, losses):
    gaps = [1] * wins + [-1] * losses + [0] * 20
    exact = binomtest(wins, wins + losses).pvalue
    assert paired_difference(gaps, range(len(gaps)), bounds=(-1, 1)).p == pytest.approx(exact, rel=0.1, abs=0)


def test_a_steady_difference_in_similarity_has_a_small_p_value_above_zero():
    gaps = [0.2 + number / 1000 for number in range(30)]
    assert paired_difference(gaps, range(30)).p == 2**-29


def test_all_against_none_is_significant_among_thirty_models():
    p = paired_difference([100] * 20, range(20), bounds=(-100, 100)).p
    assert holm([p, *[1.0] * 434])[0] < 0.01


def test_holms_adjustment_skips_missing_p_values():
    assert holm([0.04, 0.01, None, 0.03]) == pytest.approx([0.06, 0.03, None, 0.06])


def test_a_narrow_win_alone_is_no_win_among_many_comparisons():
    narrow = paired_difference([1] * 8 + [0] * 32, range(40), bounds=(-1, 1))
    level = paired_difference([0] * 40, range(40), bounds=(-1, 1))
    assert narrow.beats and narrow.interval.low > 0
    assert not as_one_family([narrow, *[level] * 20])[0].beats
