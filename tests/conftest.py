import os

import pytest
from hypothesis import settings

os.environ.setdefault("TRANSFORMERS_VERBOSITY", "error")
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def shared():
    from tests.parser_scores import SHARED

    if not SHARED.is_dir():
        pytest.skip("the public test data in ../shared is absent")
    return SHARED


@pytest.fixture
def pipe():
    from tests import tiny

    return tiny.sd()


@pytest.fixture(scope="session")
def builtin():
    from bentwood import load_pipeline

    pipe = load_pipeline("builtin", device="cpu")
    pipe.set_progress_bar_config(disable=True)
    return pipe
