"""Solving a ridge regression on texts' words from their sums.

Each word's mean and variance are known exactly, but covariances only between buckets. A bucket's
covariances are shared among its words in proportion to their variances: of all scatter matrices
that fit the sums, that one assumes least. By Woodbury's identity, the system for all the words is
then one of the size of the buckets.
"""

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from everlearn.classify.counts import Amounts, Table
from everlearn.classify.text_code import OWNER
from everlearn.classify.word_sums import ROW_SHIFT, STEPS, WordSums, bucket_of
from everlearn.classify.word_weights import WordWeights
from everlearn.core.ridge import Matrix, solve_penalised

# A word's weight is expected to be larger if it is rare, as TF-IDF has it, and if it keeps to few
# labels. Each was the best of a few values on splits of R8's and AG News' training texts.
_PENALTY, _RARITY_POWER, _SKEW_POWER, _LEAST_SKEW = 0.4, 1.5, 0.6, 0.01
_COLUMNS_AT_ONCE = 256
_TINY = 1e-9


def solve(sums: WordSums, totals: Amounts, multi_label: bool) -> WordWeights:
    """With `multi_label`, label 0 is that of all texts. Costs one Cholesky factorisation."""
    firsts, squares = sums.values()
    starts, labels = firsts.starts(), firsts.labels
    words = np.repeat(np.arange(len(starts)), np.diff(starts, append=len(labels)))
    # The groups are the labels that hold each text once.
    groups = np.arange(1 if multi_label else len(totals))
    count, grouped = totals[groups].sum(), labels < len(groups)
    cell_means = firsts.amounts / totals[labels]
    means = sparse.csr_array((cell_means, (words, labels)), (len(starts), len(totals)))
    centre = means[:, groups] @ totals[groups] / count
    square = np.bincount(words, squares * grouped, len(starts)) + _TINY
    between = np.bincount(words, firsts.amounts * cell_means * grouped, len(starts))
    variance = np.maximum(square - between, _TINY)
    prior = _prior(firsts, words, totals, (centre * count) ** 2 / square, count)
    diagonal = variance + _PENALTY * (prior @ square / count) / prior

    used, buckets = np.unique(bucket_of(firsts.cells[starts], sums.buckets), return_inverse=True)
    pooling = sparse.csr_array(
        (np.ones(len(starts)), (buckets, np.arange(len(starts)))), (len(used), len(starts))
    )
    pooled = pooling @ variance
    shares = variance / pooled[buckets] / diagonal
    gains = pooling @ (shares**2 * diagonal)
    scaled = sparse.diags_array(shares) @ means
    targets = (pooling @ scaled).toarray() - (pooling @ (shares * centre))[:, None]
    spread = (pooling @ means[:, groups]).toarray() * np.sqrt(totals[groups])
    scatter, penalty = _scatter(sums, used, spread), np.maximum(1 / gains - pooled, 1e-3)
    plain = targets / gains[:, None]
    bucket_rows = np.zeros((sums.buckets, len(totals)), np.float32)
    if len(used):
        solved = solve_penalised(scatter, penalty, plain.astype(np.float32))
        bucket_rows[used] = plain - solved / gains[:, None]

    rows, common = bucket_rows[used].astype(np.float64), centre / diagonal
    crossed, own = means.T @ common, centre @ common
    at_centre = crossed - own - (pooling @ (shares * centre)) @ rows
    if multi_label:
        lengths = np.bincount(labels, cell_means**2 / diagonal[words], len(totals))
        mixing = totals[None]
        heights = (lengths - 2 * crossed + own - (targets * rows).sum(axis=0)) * totals
        intercepts = totals / count - at_centre * totals
    else:
        overlaps = (means.T @ (sparse.diags_array(1 / diagonal) @ means)).toarray()
        overlaps += own - crossed - crossed[:, None] - targets.T @ rows
        # This adds the scatter between labels, which is known exactly, to that within them.
        mixing = np.linalg.inv(overlaps + np.diag(1 / totals))
        heights = np.einsum("ij,ji->i", overlaps, mixing)
        intercepts = totals / count - at_centre @ mixing
    return WordWeights(
        firsts.cells,
        (cell_means / diagonal[words]).astype(np.float32),
        np.array([common, shares], np.float32),
        bucket_rows,
        mixing,
        intercepts,
        np.clip(heights + totals / count, 1e-3, 1),
    )


def _prior(
    sums: Table, words: NDArray[np.int64], totals: Amounts, texts: Amounts, count: float
) -> Amounts:
    """The variance expected of each word's weights, given about how many `texts` it is in."""
    rarity = 1 + np.log((1 + count) / (1 + np.minimum(texts, count)))
    roots = np.sqrt(totals)
    shares = sums.amounts / roots[sums.labels]
    shares /= np.bincount(words, shares)[words]
    divergence = shares * np.log(shares * roots.sum() / roots[sums.labels])
    skew = np.bincount(words, divergence, len(texts)) * (texts / (texts + 1)) ** 2
    return rarity**_RARITY_POWER * (np.maximum(skew, 0) + _LEAST_SKEW) ** _SKEW_POWER


def _scatter(sums: WordSums, used: NDArray[np.int32], spread: Matrix) -> NDArray[np.float32]:
    """The upper triangle of the used buckets' scatter around their groups' means.

    Single precision halves the solve, but the subtraction needs double, a few rows at a time.
    """
    cells, amounts = sums.products.table()
    scatter = np.zeros((len(used), len(used)), np.float32, order="F")
    for start in range(0, len(used), _COLUMNS_AT_ONCE):
        part = slice(start, start + _COLUMNS_AT_ONCE)
        first, last = used[part][[0, -1]].astype(np.uint64)
        span = slice(*cells.searchsorted([first << ROW_SHIFT, last << ROW_SHIFT | OWNER]))
        raw = np.zeros((int(last - first) + 1, sums.buckets))
        rows, columns = (cells[span] >> ROW_SHIFT) - first, cells[span] & OWNER
        raw[rows.view(np.int64), columns.view(np.int64)] = amounts[span] / STEPS**2
        block = raw[used[part] - int(first)].take(used[start:], axis=1)
        scatter[part, start:] = block - spread[part] @ spread[start:].T
    return scatter
