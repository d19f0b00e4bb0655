"""A mask of tags as a classifier for a service."""

from typing import Any

from clipsel.api.masks import Classifier
from clipsel.api.tags.requests import check_settings
from clipsel.items import Batch, Item
from clipsel.predict.tags import Tagger
from clipsel.settings import Settings
from clipsel.tag_mask import TagMask


class TagClassifier(Classifier):
    """Its `classes` are the tags, and `predict` gives a TagAnswer for each item."""

    def __init__(self, mask: TagMask, settings: Settings) -> None:
        check_settings(settings)
        self._open(mask, settings)
        self._tagger = Tagger(mask, settings.min_probability)
        self.shares = self._tagger.shares

    def _check(self, item: Item) -> None:
        self._tagger.check([item])

    def _answers(self, batch: Batch) -> list[Any]:
        return self._tagger.answers(batch)
