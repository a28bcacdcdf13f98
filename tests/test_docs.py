import re
import subprocess
import sys

import pytest

from tests.support import manual


def test_the_example_in_the_readme_runs():
    manual.check_readme_example(sys.executable)


@pytest.mark.parametrize(
    "page", [*filter(manual.program, manual.PAGES)], ids=lambda page: page.name
)
def test_the_examples_of_a_page_run_and_print_what_it_shows(page, request):
    if page.name == "logs.md":  # FakeCluster serves no logs.
        environment = manual.log_environment(request.getfixturevalue("real"))
    else:
        environment = manual.environment()
    with environment as env:
        command = [sys.executable, "-c", manual.program(page)]
        result = subprocess.run(command, env=env, capture_output=True, text=True, timeout=90)
    assert result.returncode == 0, result.stderr
    if shown := manual.blocks(page, "output"):
        assert result.stdout == "".join(shown)


@pytest.mark.parametrize("page", [*manual.ROOT.glob("*.md"), *manual.PAGES], ids=lambda p: p.name)
def test_every_link_leads_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text().lower(), re.MULTILINE)
            assert anchor in [heading.replace(" ", "-") for heading in headings], (path, anchor)
