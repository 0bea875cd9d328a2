import pytest

from tests.support.explore import PATIENCE_MS, chromium, exploring
from tests.tools.explore.untidy import write_untidy


# Playwright keeps an event loop running on this thread, so it must stop before other tests run.
@pytest.fixture(scope="package")
def browser():
    with chromium() as started:
        yield started


@pytest.fixture(scope="package")
def window(browser):
    context = browser.new_context(viewport={"width": 1366, "height": 768}, reduced_motion="reduce")
    context.set_default_timeout(PATIENCE_MS)
    return context


@pytest.fixture
def page(window):
    """A new tab. The test fails if a script throws, or if the page breaks its security policy."""
    problems = []
    tab = window.new_page()
    tab.on("pageerror", lambda error: problems.append(str(error)))
    tab.on("console", lambda line: "Security Policy" in line.text and problems.append(line.text))
    yield tab
    tab.close()
    assert not problems


@pytest.fixture(scope="package")
def untidy(tmp_path_factory):
    """The app on the mixture of `write_untidy`, with its background check done. Do not edit it."""
    with exploring(write_untidy(tmp_path_factory.mktemp("untidy"))) as app:
        app.finish_check()
        yield app
