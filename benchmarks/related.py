"""Whether score and drift stay honest when each photo comes in several views."""

import io

import numpy as np
from PIL import Image, ImageEnhance, ImageOps

import clipsel
from benchmarks import common

PHOTOS = 60
SCORED_PHOTOS = 15
ALPHA = 0.01
PLACEHOLDER_SHARE = 0.05


def cropped(picture, random):
    share = random.uniform(0.75, 0.95)
    left, top = random.uniform(0, 1 - share, 2) * picture.size
    return picture.crop((left, top, left + share * picture.width, top + share * picture.height))


def frames(picture, random):
    """Four frames of one scene: cropped, turned, lit and perhaps mirrored."""
    turned = [cropped(picture, random).rotate(random.uniform(-6, 6)) for _ in range(4)]
    lit = [ImageEnhance.Brightness(each).enhance(random.uniform(0.85, 1.15)) for each in turned]
    return [ImageOps.mirror(each) if random.random() < 0.5 else each for each in lit]


def exports(picture, random):
    """The photo, its mirror image, a crop and a smaller, coarser JPEG."""
    resaved = io.BytesIO()
    picture.reduce(2).save(resaved, "JPEG", quality=60)
    return [picture, ImageOps.mirror(picture), cropped(picture, random), resaved.getvalue()]


def embedded_views(folder, make):
    """{class: [photos, 4, D]}"""
    random = np.random.default_rng(0)
    found = {}
    for own in sorted(path for path in folder.iterdir() if path.is_dir()):
        photos = [Image.open(path).convert("RGB") for path in sorted(own.iterdir())[:PHOTOS]]
        views = [view for photo in photos for view in make(photo, random)]
        found[own.name] = clipsel.embed(views).batch.vectors.reshape(len(photos), 4, -1)
    return found


def flat(scenes):
    return scenes.reshape(-1, scenes.shape[-1])


def meaningless_trial(scenes, seed):
    chosen = np.random.default_rng(seed).permutation(scenes)[: 2 * SCORED_PHOTOS]
    [found] = clipsel.score(flat(chosen[::2]), flat(chosen[1::2]), seed=seed).overall
    return {
        "meaningless labels: reported": 100 * found.fitted.accuracy,
        "verdicts of skill": 100 * found.has_skill,
        "groups for each photo, %": 100 * found.groups / len(chosen),
    }


def true_trial(question, seed):
    random = np.random.default_rng(seed)
    shuffled = {name: random.permutation(scenes) for name, scenes in question.items()}
    scored = clipsel.score({c: flat(s[: len(s) // 2]) for c, s in shuffled.items()}, seed=seed)
    test, truth = common.stacked(flat(s[len(s) // 2 :]) for s in shuffled.values())
    return {
        "true labels: reported": 100 * scored.overall[0].fitted.accuracy,
        "on unseen photos": common.accuracy(truth, common.answers(scored.mask, test)[0]),
    }


def drift_trial(scenes, seed):
    random = np.random.default_rng(seed)
    by_photo = np.array_split(random.permutation(scenes), 2)
    pool = scenes[:, 0].copy()
    pool[random.random(len(pool)) < PLACEHOLDER_SHARE] = -pool[0]
    halves = {
        "false alarms: split by photo": map(flat, by_photo),
        "split by view": np.array_split(random.permutation(flat(scenes)), 2),
        "with placeholders": np.array_split(random.permutation(pool), 2),
    }
    return {
        name: 100 * clipsel.drift(*two, alpha=ALPHA, seed=seed).drift
        for name, two in halves.items()
    }


def main():
    arguments = common.data_parser(__doc__).parse_args()
    rows = []
    seeds = range(arguments.splits)
    for make in (frames, exports):
        views = {
            c: v for folder in arguments.folders for c, v in embedded_views(folder, make).items()
        }
        questions = [{name: views[name] for name in pair.split("/")} for pair in arguments.pairs]
        pool = np.concatenate(list(views.values()))
        own = [scenes for scenes in views.values() for _ in seeds]
        found = common.run_trials(meaningless_trial, [(each, n) for n, each in enumerate(own)])
        found |= common.run_trials(true_trial, [(q, s) for q in questions for s in seeds])
        found |= common.run_trials(drift_trial, [(pool, s) for s in range(20 * arguments.splits)])
        rows.append({"views": make.__name__} | {n: f"{np.mean(v):.1f}" for n, v in found.items()})
    common.print_table("In %", rows)


if __name__ == "__main__":
    main()
