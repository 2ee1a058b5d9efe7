import os
import shutil

import pytest
from hypothesis import settings

from tests.fixtures.inputs import MARKUP

os.environ.setdefault("TRANSFORMERS_VERBOSITY", "error")
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def shared():
    from tests.fixtures.parser_scores import SHARED

    if not SHARED.is_dir():
        pytest.skip("the public test data in ../shared is absent")
    return SHARED


@pytest.fixture
def pipe():
    from tests.fixtures import tiny

    return tiny.sd()


@pytest.fixture(scope="session")
def builtin():
    from bentwood import load_pipeline

    pipe = load_pipeline("builtin", device="cpu")
    pipe.set_progress_bar_config(disable=True)
    return pipe


@pytest.fixture
def cli(capsys, monkeypatch, tmp_path):
    from bentwood.cli.app import run
    from bentwood.cli.startup import prepare_process

    monkeypatch.chdir(tmp_path)

    def call(*args, code=0):
        prepare_process()
        capsys.readouterr()
        status = run(list(map(str, args)))
        printed = capsys.readouterr()
        assert status == code, printed.err
        return printed.out.splitlines(), printed.err

    return call


@pytest.fixture
def generator():
    from tests.fixtures import small

    return small.generator()


@pytest.fixture(scope="session")
def clip(tmp_path_factory):
    from tests.fixtures import small

    return small.save_critic(tmp_path_factory.mktemp("clip"), "CLIP")


@pytest.fixture(scope="session")
def evaluated(builtin, clip, tmp_path_factory):
    """An evaluation's folder, with pairs that are fixed, and one that is left alone."""
    from bentwood import evaluate
    from bentwood.evaluation.sets import prompt_set
    from bentwood.models.card import builtin_card

    prompts = [*prompt_set("triples", builtin_card())[:6], MARKUP, "a red cat"]
    options = {"methods": ["guided"], "critic": clip, "curve": 1, "num_inference_steps": 8}
    return evaluate(builtin, prompts, tmp_path_factory.mktemp("eval"), **options).report.parent


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    if not (chromium := shutil.which("chromium")):
        pytest.skip("chromium is not on the PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.fixture
def page(browser):
    with browser.new_context() as context:
        yield context.new_page()


@pytest.fixture
def hub(monkeypatch, tmp_path):
    from tests.fixtures.hub import mock_hub

    with mock_hub(tmp_path, monkeypatch) as hub:
        yield hub
