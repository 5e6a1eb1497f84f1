"""The ``rate-torch`` command. Each command imports torch only when it runs, so that --help is quick."""

import typer

from rate_torch.cli.demo import demo

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
app.command()(demo)


@app.callback()
def main() -> None:
    """Find out which inputs matter to a Bayesian model, by RATE."""
