"""Running a command, and reading what it wrote."""

import shlex

import pandas as pd
from typer.testing import CliRunner

from rate_torch.cli import app


def run(command, code=0):
    done = CliRunner().invoke(app, shlex.split(command), catch_exceptions=False)
    assert done.exit_code == code, done.output
    return done


def ranking(folder="out"):
    return pd.read_csv(f"{folder}/importance.csv")


def report(folder="out"):
    with open(f"{folder}/report.html", encoding="utf-8") as file:
        return file.read()
