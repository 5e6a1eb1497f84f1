"""Running the code on a page of the manual, in the current folder."""

import re

from tests.commands import run


def run_page(page):
    """Return the names that its Python blocks share. Its ``rate-torch`` commands run only if it is a tutorial."""
    names = {}
    for kind, block in re.findall(r"```(python|sh)\n(.*?)```", page.read_text(), re.DOTALL):
        if kind == "python":
            exec(compile(block, str(page), "exec"), names)
        elif page.name.startswith("tutorial") and block.startswith("rate-torch"):
            run(block.removeprefix("rate-torch"))
    return names
