import numpy as np

from hpcstruct.core.shuffle import PIECES_PER_WINDOW, Windows, shuffled

OFFSETS = np.cumsum([0, *np.random.default_rng(0).integers(1, 40, 50_000)])


def test_a_corpus_within_one_window_is_shuffled_whole():
    for window in (0, OFFSETS[-1]):
        np.testing.assert_array_equal(Windows(OFFSETS, window).order(3, 2), shuffled(50_000, 3, 2))


def test_each_window_has_few_runs_and_the_mixture_of_the_whole():
    windows = Windows(OFFSETS, 100_000)
    order = windows.order(0, 1)
    np.testing.assert_array_equal(np.sort(order), np.arange(50_000))
    sizes = np.diff(windows.cuts)[windows.pieces(0, 1)].sum(axis=1)
    for examples in np.split(order, np.cumsum(sizes)[:-1]):
        assert np.count_nonzero(np.diff(np.sort(examples)) > 1) < PIECES_PER_WINDOW
        tenths = np.bincount(examples[:1000] // 5000) / 1000
        assert abs(tenths - 0.1).max() < 0.04
    later = windows.order(0, 2)[: sizes[0]]
    assert len(np.intersect1d(later, order[: sizes[0]])) < 0.25 * sizes[0]
