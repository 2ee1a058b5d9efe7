"""One studio for all these tests, and one browser cache for each file."""

import shlex
from pathlib import Path

import pytest

from tests.fixtures.browsing import Visit, studio


@pytest.fixture(scope="package")
def home(tmp_path_factory):
    (folder := tmp_path_factory.mktemp("studio")).joinpath("private.txt").write_text("mine")
    return folder


@pytest.fixture(scope="package")
def address(home, clip):
    with studio(home, "--critic", clip, "--steps=8", "--out", home / "out") as served:
        yield served


@pytest.fixture(scope="module")
def context(browser):
    with browser.new_context() as context:
        yield context


@pytest.fixture
def page(context):
    """No test may leave an error in the page's scripts or in a handler."""
    page, faults = context.new_page(), []
    page.on("pageerror", lambda error: faults.append(error))
    page.on("response", lambda response: response.status >= 500 and faults.append(response.url))
    yield page
    for each in context.pages:
        each.close()
    assert faults == []


@pytest.fixture
def visit(page, address):
    return Visit(page, address)


@pytest.fixture
def remade(cli):
    """Run the command under a result; the first file that it writes."""

    def run(visit, name):
        program, *arguments = shlex.split(visit.command(name))
        assert program == "bentwood"
        return Path(cli(*arguments)[0][0])

    return run
