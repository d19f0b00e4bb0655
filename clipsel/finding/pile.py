"""A pile's vectors: kept in a file, and compared after whitening."""

from collections.abc import Iterator, Sequence
from typing import IO, TypeAlias

import numpy as np
from numpy.typing import NDArray

from clipsel.items import Flags, Indices, Vectors, content_keys
from clipsel.predict.label_next import COPY_COSINE

Floats: TypeAlias = NDArray[np.floating]

_BLOCK_ROWS = 2048  # 4 MB at 512 dimensions, so a block stays in the processor's cache
_BAND_COLUMNS = 128  # narrower bands skip more zeros, but make smaller products
_COVARIANCE_ROWS = 20_000  # some 40 rows for each of 512 dimensions
_SHRINKAGE = 0.75  # toward a sphere, as full whitening would blow up the noise in weak directions
_WORD_TEMPERATURE = 50.0  # half of CLIP's own, so that several rivals count and not only the best
_SYNONYM_COSINE = 0.9  # a background text that is this near to the words is no rival to them


class Pile:
    """Unit rows in a file, so that memory does not follow their number. Examples come last."""

    def __init__(self, file: IO[bytes], size: int, examples: Vectors) -> None:
        file.write(examples.tobytes())
        file.flush()
        self.size = size
        self._file = file
        self._shape = size + len(examples), examples.shape[1]

        keys = np.concatenate([content_keys(block) for _, block in self.blocks()])
        _, first, key_numbers = np.unique(keys, return_index=True, return_inverse=True)
        self.original: Indices = first[key_numbers]  # each row's first exact copy
        self.distinct: Indices = np.sort(first[first < size])
        self.examples: Indices = np.unique(self.original[size:])

        sample = self.take(spread(self.distinct, _COVARIANCE_ROWS))
        self._mean = sample.mean(axis=0)
        sample -= self._mean
        self._whitening = _whitening_of(sample)
        squares = np.concatenate([self._squared_lengths(block) for _, block in self.blocks()])
        self._lengths = np.sqrt(squares).clip(min=1e-6)[:, None]

    def take(self, rows: Sequence[int] | Indices) -> Vectors:
        blocks = self.blocks(np.asarray(rows, np.intp))
        return np.concatenate([block for _, block in blocks])

    def blocks(self, rows: Indices | None = None) -> Iterator[tuple[Indices | slice, Vectors]]:
        """Yield some or all rows in blocks. Each is mapped anew, which lets go of the last one."""
        count = self._shape[0] if rows is None else len(rows)
        for start in range(0, max(count, 1), _BLOCK_ROWS):  # no rows make one empty block
            span = slice(start, start + _BLOCK_ROWS)
            places = span if rows is None else rows[span]
            mapped = np.memmap(self._file, np.float32, mode="r", shape=self._shape)
            yield places, np.asarray(mapped[places])

    def directions(self, rows: Indices) -> Vectors:
        """Return these rows centred, whitened and scaled to unit length."""
        centred = self.take(rows) - self._mean
        return np.asarray(centred @ self._whitening / self._lengths[rows])

    def cosines(self, directions: Vectors, rows: Indices | None = None) -> Iterator[Vectors]:
        """Yield the cosines [rows, directions] of whitened rows, a block at a time."""
        axes = self._whitening @ directions.T
        offsets = self._mean @ axes
        for places, block in self.blocks(rows):
            yield (block @ axes - offsets) / self._lengths[places]

    def near_copies(self, rows: Indices) -> Flags:
        """Flag these rows, and all that are almost the same as one of them."""
        blocks = self.cosines(self.directions(rows))
        near = np.concatenate([(block > COPY_COSINE).any(axis=1) for block in blocks])
        near[self.original[rows]] = True
        return near

    def word_log_odds(self, word: Vectors, background: Vectors | None) -> Floats:
        """Return what a text's vector [D] adds to each row. Pictures need `background` [B, D]."""
        word = word / np.linalg.norm(word)
        # Texts lie apart from pictures, so among pictures a text is centred on other texts.
        centre = self._mean if background is None else background.mean(axis=0)
        direction = (word - centre) @ self._whitening
        cosines = np.concatenate(list(self.cosines(direction[None])))
        scores = self.standardised(cosines[:, 0])
        if background is not None:
            rivals = background[background @ word < _SYNONYM_COSINE]
            gaps = _WORD_TEMPERATURE * (rivals - word).T  # [D, B]
            odds_against = [np.exp(block @ gaps).sum(axis=1) for _, block in self.blocks()]
            log_odds_against = np.log(np.concatenate(odds_against) + 1e-30)
            scores -= 2 * self.standardised(log_odds_against)
        return scores / 3

    def standardised(self, scores: Floats) -> Floats:
        """Express scores in standard deviations above the mean of the distinct rows."""
        distinct = scores[self.distinct].astype(float)
        deviation = distinct.std() or 1
        return np.asarray((scores - distinct.mean()) / deviation)

    def _squared_lengths(self, rows: Vectors) -> Vectors:
        """The whitening is triangular, so a band of its columns needs only the leading rows."""
        centred = rows - self._mean
        squares = np.zeros(len(rows), np.float32)
        for start in range(0, rows.shape[1], _BAND_COLUMNS):
            end = start + _BAND_COLUMNS
            band = centred[:, :end] @ self._whitening[:end, start:end]
            squares += np.vecdot(band, band)
        return squares


def spread(rows: Indices, most: int) -> Indices:
    """Return at most this many of the rows, evenly spaced."""
    count = min(most, len(rows))
    return rows.take(np.linspace(0, len(rows) - 1, count, dtype=np.intp))


def _whitening_of(centred: Vectors) -> Vectors:
    """Return the upper triangular matrix [D, D] that whitens these rows [N, D] in part."""
    covariance = centred.T @ centred / len(centred)
    variance = covariance.diagonal().mean() or 1
    sphere = np.eye(len(covariance)) * variance
    root = np.linalg.cholesky((1 - _SHRINKAGE) * covariance + _SHRINKAGE * sphere)
    return np.linalg.inv(root).T.astype(np.float32)
