"""The ``rate-torch`` command. Each command imports torch only when it runs, so that --help is quick."""

import typer

from rate_torch.cli import demo, fit, network, score, variance
from rate_torch.cli.terminal import reported

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
for command in (demo.demo, fit.fit, score.score, network.network, variance.variance):
    app.command()(reported(command))


@app.callback()
def main() -> None:
    """Find out which inputs matter to a Bayesian model, by RATE."""
