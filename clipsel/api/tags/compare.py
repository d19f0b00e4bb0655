"""clipsel compare, with a mask of tags."""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

from clipsel.api.copying import Copier
from clipsel.api.masks import answerable
from clipsel.api.tags.evaluate import space_for
from clipsel.api.tags.requests import check_settings
from clipsel.errors import InputError
from clipsel.files import StrPath
from clipsel.items import Skip
from clipsel.log import Progress
from clipsel.predict.tags import Tagger
from clipsel.render.wording import some
from clipsel.sources.dataset import Dataset
from clipsel.tag_mask import TagMask
from clipsel.tag_results import TagAnswer, TagComparison

_UNTAGGED = "untagged"


def compare_tags(
    asked: Dataset,
    mask: TagMask,
    copier: Copier | None,
    report: StrPath | None,
    on_answers: Callable[[list[Any]], None] | None,
    on_unanswered: Callable[[Skip], None] | None,
    progress: Progress | None,
) -> TagComparison:
    settings = asked.settings
    check_settings(settings)
    tagger = Tagger(mask, settings.min_probability)
    untagged = _free_name(_UNTAGGED, tagger.tags)
    if settings.expect not in (None, untagged, *tagger.tags):
        listed = some(tagger.tags, most=20)
        raise InputError(f"--expect {settings.expect} is not {untagged}, nor a tag: {listed}")
    asked = answerable(asked, [mask.modality])
    space = space_for(asked, mask, settings, progress)
    log = space.log
    log.on_skip = on_unanswered
    if report is not None:
        from clipsel.api.tags.reports import TagSheet, write_tag_report  # slow to import

        sheet = TagSheet()

    answers: list[TagAnswer] = []
    hand_over = on_answers or answers.extend
    tally = Counter(dict.fromkeys(tagger.tags, 0))
    count = 0
    for batch in space.read(asked):
        found = tagger.answers(batch)
        count += len(found)
        for item, answer in zip(batch.items, found, strict=True):
            said = answer.tags or [untagged]
            tally.update(said)
            if copier is not None:
                copier.copy_to_each(item, said)
        if report is not None:
            sheet.add(batch.items, found)
        hand_over(found)
    if copier is not None:
        copier.finish()

    unanswered = [skip for skip in log.skipped if not skip.harmless]
    if not count:
        why = unanswered[0] if unanswered else "none was found"
        raise InputError(f"no query could be answered. {why}")
    failed_gates = []
    if settings.expect is not None and tally[settings.expect] < count:
        others = count - tally[settings.expect]
        failed_gates.append(f"{others} of {count} answers are not '{settings.expect}'")
    result = TagComparison(
        classes=tagger.tags,
        rule=settings.rule,
        basis="mask",
        answers=answers,
        tally={tag: tally[tag] for tag in tagger.tags},
        shares=tagger.shares,
        counts=None,
        rare=[],
        shifted=False,
        label_next=[],
        skipped=log.skipped,
        unanswered=unanswered,
        truncated=log.truncated,
        failed_gates=failed_gates,
        cuts=dict(zip(tagger.tags, tagger.cuts.tolist(), strict=True)),
        count=count,
        untagged=tally[untagged],
    )
    if report is not None:
        write_tag_report(report, "compare", result=result, sheet=sheet)
    return result


def _free_name(name: str, taken: Sequence[str]) -> str:
    while name in taken:
        name = f"({name})"
    return name
