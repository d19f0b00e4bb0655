"""An encoder for items of any modality, in any order."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from clipsel.encoders.contents import Content, content_of
from clipsel.encoders.encoder import Encoded, Encoder, Outcomes
from clipsel.errors import Unreadable
from clipsel.items import Item, Modality
from clipsel.log import Log


@dataclass(frozen=True)
class ItemEncoder:
    encoder: Encoder

    def encode(self, items: Sequence[Item], log: Log) -> list[Encoded | str]:
        """Each item's vector, or why it has none."""
        found: Outcomes = {}
        contents: dict[Modality, dict[int, Content]] = defaultdict(dict)
        for place, item in enumerate(items):
            try:
                contents[item.modality][place] = content_of(item)
            except Unreadable as error:
                found[place] = str(error)
        log.advance("Embedding", len(found))
        for modality, own in contents.items():
            places = list(own)
            for outcomes in self.encoder.encode(modality, list(own.values())):
                found |= {places[index]: outcome for index, outcome in outcomes.items()}
                log.advance("Embedding", len(outcomes))
        return [found[place] for place in range(len(items))]
