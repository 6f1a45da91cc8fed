"""Say where each layer will run, and why, and predict the cycles. It does not simulate."""

from __future__ import annotations

import argparse

from host import files
from host.cli import options, reports, terminal


def configure(parser: argparse.ArgumentParser) -> None:
    options.add_model(parser)
    options.add_batch(parser, "1")
    parser.add_argument(
        "--own-input",
        action="store_true",
        help="plan for the model's own input, and not for pixels",
    )
    options.add_report(parser)


def execute(args: argparse.Namespace) -> int:
    from host import compiler

    files.check_outputs([args.report], [args.model])
    model = options.load_model(args)
    network = model.network(pixels=not args.own_input)
    report = compiler.predict(network, model.config, args.samples or 1)
    terminal.say("", *reports.layer_table(report, "predicted cycles"), "")
    if reasons := reports.host_reasons(report):
        terminal.say(*reasons, "")
    terminal.say(
        reports.host_share(report),
        reports.memory(report),
        f"Predicted for {reports.timing(report)}",
        reports.ARM_CAVEAT,
    )
    if args.report:
        files.write_json(args.report, report)
    return 0
