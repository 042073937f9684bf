import pytest

from tests.support import require
from tests.views.browser import chromium, chromium_path


@pytest.fixture(scope="module")
def browser():
    require(chromium_path(), "Chromium is not on the PATH")
    with chromium() as launched:
        yield launched
