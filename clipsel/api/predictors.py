"""Answering without a mask file: from examples, or from label words alone."""

from collections.abc import Mapping

from clipsel.api.labels import background_vectors, word_vectors
from clipsel.api.space import Space
from clipsel.items import Modality
from clipsel.predict.answers import Predictors
from clipsel.predict.novelty import Background
from clipsel.predict.predictor import Predictor
from clipsel.results.comparison import Basis
from clipsel.sources.dataset import Dataset


def predictors_by_words(words: Mapping[str, str], space: Space) -> Predictors:
    """Only a picture can be unrelated: CLIP finds nearly any two texts alike."""
    classes, phrases = list(words), list(words.values())
    for_pictures = word_vectors(phrases, "image", space)
    background = None
    if not space.settings.force_choice:
        background = Background(for_pictures, background_vectors(space))
    return {
        "image": Predictor.of_centres(classes, "image", for_pictures, background),
        "text": Predictor.of_centres(classes, "text", word_vectors(phrases, "text", space), None),
        "vector": Predictor.of_centres(classes, "vector", for_pictures, None),
    }


def predictors_by_examples(
    dataset: Dataset, words: Mapping[str, str], space: Space
) -> tuple[Predictors, Basis]:
    from clipsel.api.examples import can_hold_out, read_samples  # these import torch
    from clipsel.fit.contest import choose_selector
    from clipsel.fit.fitting import fit, fit_few

    settings, predictors = space.settings, dict[Modality, Predictor]()
    basis: Basis = "mask"
    for sample in read_samples(dataset, words, 1, space, space.log):
        examples = sample.examples
        if can_hold_out(sample):
            mask, _ = fit(
                examples, choose_selector(examples, settings), settings.metric, space.model
            )
            predictors[examples.modality] = Predictor.of_mask(mask, examples.modality)
        else:
            predictors[examples.modality], basis = fit_few(examples), "few examples"
    return predictors, basis
