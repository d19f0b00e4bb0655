"""How many true items are turned away as unrelated, and how many items of another kind."""

import logging
import re
import tempfile
from pathlib import Path

import numpy as np

import clipsel
from benchmarks import common
from clipsel.settings import DEFAULT_MODEL

# Model-written requests that belong to no banking intent, in the style of those that do.
FRAMES = """How do I {}?|Can you help me {}?|I need to {}.|Is it possible to {}?|Why can't I {}?
I would like to {}, what should I do?|What is the best way to {}?
I tried to {} but it did not work."""
ERRANDS = """book a table for tonight|reset my wifi router|return these shoes
renew my gym membership
cook brown rice|change a flat tyre|find a dentist near me|cancel my flight|set an alarm for six
get rid of ants|train my puppy|print on both sides|move my doctor's appointment|learn the guitar
track my parcel|defrost a chicken|join the video call|get a library book|fix a leaking tap
water my orchid|install the new game|order a pizza|get to the airport|sleep better|clean my oven
pair my headphones|enrol my son at school|check tomorrow's weather|rent a bike|share my playlist
remove a wine stain|upgrade my hotel room|recycle old batteries|write a cover letter
stop my laptop overheating|buy concert seats|lower my blood pressure|paint a ceiling
translate a menu|back up my photos"""


def everyday_requests(model):
    frames, errands = (re.split("[|\n]", each) for each in (FRAMES, ERRANDS))
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "requests.txt")
        path.write_text("\n".join(frame.format(errand) for frame in frames for errand in errands))
        return clipsel.embed(path, model=model).batch.vectors


def turned_away(rows, **grounds):
    answers = clipsel.compare(rows, **grounds).answers
    return 100 * np.mean([each.answer == "unrelated" for each in answers])


def trial(classes, count, examples, others, seed):
    """With no examples, the classes' names are the label words."""
    logging.disable()
    names = np.random.default_rng(seed).permutation(list(classes)).tolist()
    parts = common.split({c: classes[c] for c in names[:count]}, examples, seed)
    if not parts:
        return None
    train, test, _ = parts
    if examples:
        grounds = {"mask": clipsel.score(train, k=16, seed=seed).mask}
    else:
        labels = [name.replace("_", " ") for name in train]
        grounds = {"labels": labels, "modality": "image", "model": DEFAULT_MODEL}
    left_out = [classes[name] for name in names[count:]]
    if left_out:
        others = others | {"its other classes": np.concatenate(left_out)[::5]}
    found = {"true items": test} | others
    return {name: turned_away(rows, **grounds) for name, rows in found.items()}


def main():
    parser = common.data_parser(__doc__)
    parser.add_argument("--unlike", nargs="+", type=Path, required=True, help="of other kinds")
    parser.add_argument("--classes", type=int, default=2, help="how many the mask has")
    parser.add_argument("--examples", type=int, nargs="+", default=[4, 8, 32, 90])
    parser.add_argument("--requests", action="store_true", help="add everyday requests to those")
    parser.add_argument("--model")
    arguments = parser.parse_args()
    rows = []
    unlike = {
        path: clipsel.embed(path, max_per_class=1000, model=arguments.model).batch.vectors
        for path in arguments.unlike
    }
    if arguments.requests:
        unlike[Path("requests")] = everyday_requests(arguments.model)
    for folder in arguments.folders:
        classes = common.load_classes(folder, model=arguments.model)
        others = {
            p.name: rows[:: 1 + len(rows) // 500] for p, rows in unlike.items() if p != folder
        }
        for examples in arguments.examples:
            cases = [
                (classes, arguments.classes, examples, others, s) for s in range(arguments.splits)
            ]
            found = common.run_trials(trial, cases)
            if found:
                figures = {name: f"{np.mean(values):.1f}" for name, values in found.items()}
                rows.append({"set": folder.name, "examples": examples} | figures)
    common.print_table("Turned away, in %", rows)


if __name__ == "__main__":
    main()
