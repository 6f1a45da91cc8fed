"""Run a model on pictures or arrays, and show the classes and the cycles."""

from __future__ import annotations

import argparse
import contextlib
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from numpy.typing import NDArray

from host import files
from host.cli import options, reports, terminal
from host.errors import XnoriteError
from host.target.report import add_reports

if TYPE_CHECKING:
    from host.api.model import LoadedModel
    from host.inputs import Samples
    from host.inputs.labels import Labels


def configure(parser: argparse.ArgumentParser) -> None:
    options.add_model(parser)
    options.add_inputs(parser)
    options.add_device(parser)
    add_results(parser)
    parser.add_argument(
        "--jobs",
        metavar="N",
        type=options.at_least(1, 256),
        default=1,
        help="processes (default: 1)",
    )
    options.add_save_replay(parser)
    labels = parser.add_argument_group("labels", "Each FILE is text, CSV, JSON or .npy.")
    labels.add_argument(
        "--labels",
        metavar="FILE",
        type=Path,
        action="append",
        default=[],
        help="class names or true labels, whichever it holds; repeat it to give both",
    )
    labels.add_argument("--class-names", metavar="FILE", type=Path, help="a name for each class")
    labels.add_argument(
        "--true-labels", metavar="FILE", type=Path, help="each sample's class, for the accuracy"
    )


def add_results(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--top",
        metavar="K",
        type=options.at_least(0),
        default=3,
        help="classes shown for each sample; 0 lists no samples (default: 3)",
    )
    parser.add_argument(
        "-o",
        "--output",
        metavar="Y.npy",
        type=Path,
        help="write the model's output; a .npz file gets an array for each output",
    )
    options.add_report(parser)


def check_outputs(args: argparse.Namespace, inputs: Iterable[Path]) -> None:
    files.check_outputs([args.output, args.report, args.save_replay], inputs)


def execute(args: argparse.Namespace) -> int:
    from host.inputs import labels
    from host.tasks.classes import Classifier

    if args.jobs > 1 and args.device == "board":
        raise XnoriteError("--jobs is for sim and numpy; the board has one accelerator")
    model = options.load_model(args)
    if args.output and len(model.outputs) > 1 and not files.is_archive(args.output):
        names = ", ".join(repr(output.name) for output in model.outputs)
        raise XnoriteError(
            f"the model has the outputs {names}, and {args.output} could hold only one; "
            "give --output a name that ends in .npz"
        )
    samples = options.open_samples(args, model)
    label_files = [*args.labels, *filter(None, [args.class_names, args.true_labels])]
    check_outputs(args, [args.model, *samples.files, *label_files])

    classifier = Classifier.of(model, samples)
    if classifier is None and label_files:
        raise XnoriteError("labels need a model whose only output is one score for each class")
    known = classifier and labels.read(
        samples,
        classifier.classes,
        terminal.notice,
        args.labels,
        args.class_names,
        args.true_labels,
    )
    classify(args, model, samples, known)
    return 0


def classify(
    args: argparse.Namespace, model: LoadedModel, samples: Samples, labels: Labels | None
) -> None:
    """Runs every sample, prints each as it comes, and then the totals."""
    from host.tasks.classes import Classifier
    from host.tools import batches

    classifier = Classifier.of(model, samples)
    job = batches.Job(model, args.device, args.save_replay)
    report, done, right = {}, 0, 0
    with contextlib.ExitStack() as stack:
        progress = stack.enter_context(terminal.Progress(f"Running on {args.device}", len(samples)))
        append = stack.enter_context(files.growing_arrays(args.output, len(samples)))
        results = batches.run(job, samples, progress, args.jobs)
        for result in stack.enter_context(contextlib.closing(results)):
            append(result.outputs)
            report = add_reports(report, result.report)
            lines = [""] * (done == 0)
            for index, y in enumerate(result.output, done):
                if classifier and labels:
                    ranking = classifier.rank(y, max(args.top, 1))
                    text = _ranking(ranking, labels, index)
                    right += bool(labels.truth) and labels.truth[index] == ranking[0][0]
                else:
                    text = _summaries(result.outputs, index - done)
                lines.append(f"{samples.name(index)}: {text}")
            done += len(result.output)
            if args.top and not terminal.say(*lines) and not (args.output or args.report):
                return
        if labels and labels.truth:
            report["accuracy"] = right / done
        if args.report:
            files.write_json(args.report, report)

    timed = args.device != "numpy"
    terminal.say("", *reports.layer_table(report, "cycles" if timed else None), "")
    terminal.say(reports.host_share(report))
    if timed:
        terminal.say(f"On {args.device}, {reports.timing(report)}", reports.ARM_CAVEAT)
    else:
        terminal.say(f"On numpy, which counts no cycles: {terminal.count(done, 'sample')}.")
    if "accuracy" in report:
        terminal.say(f"Accuracy: {report['accuracy']:.2%} ({right} of {done}).")


def _summaries(outputs: dict[str, NDArray[Any]], sample: int) -> str:
    label = "{}: " if len(outputs) > 1 else ""
    return "; ".join(label.format(name) + _summary(y[sample]) for name, y in outputs.items())


def _summary(y: NDArray[Any]) -> str:
    if y.size == 1:
        return f"{y.item():.6g}"
    return f"{'x'.join(map(str, y.shape))} {y.dtype}, {y.min():.6g} to {y.max():.6g}"


def _ranking(ranking: list[tuple[int, float | None]], labels: Labels, sample: int) -> str:
    text = ", ".join(
        labels.name(index) + ("" if score is None else f" ({score:.4g})")
        for index, score in ranking
    )
    if labels.truth and labels.truth[sample] != ranking[0][0]:
        text += f"; the true label is {labels.name(labels.truth[sample])}"
    return text
