import shutil

import pytest

import jaxhpo as hp

sync_api = pytest.importorskip("playwright.sync_api")
BROWSER = next(
    filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None
)
pytestmark = pytest.mark.skipif(BROWSER is None, reason="there is no Chromium on the PATH")


@pytest.fixture(scope="module")
def visit(tmp_path_factory):
    """Return a function that opens a report, offline, and checks that it loaded cleanly."""
    with sync_api.sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=BROWSER)

        def opened(result, **options):
            file = hp.report.save(result, tmp_path_factory.mktemp("page") / "a.html", **options)
            page, requests, complaints = browser.new_page(offline=True), [], []
            page.on("request", lambda request: requests.append(request.url))
            page.on("console", lambda message: complaints.append(message.text))
            page.on("pageerror", lambda error: complaints.append(error.message))
            page.goto(file.as_uri())
            assert [url for url in requests if not url.startswith("data:")] == [file.as_uri()]
            assert not complaints and page.evaluate("window.ran") is None
            assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
            return page

        yield opened
        browser.close()


def column(page, index):
    return page.locator(f"#trials tbody td:nth-child({index + 1})").all_text_contents()


def test_page_has_every_part_and_sorts(visit, mixed, final, hostile):
    page = visit(mixed, final=final, title=hostile)
    plots = ["importance", "progress", "rounds", "parameters", "parallel", "curves", "confusion"]
    for name in *plots, "time":
        assert page.locator(f"#{name} img").is_visible()
    assert page.locator("img").count() == 8
    assert page.locator("h1").text_content() == hostile.replace("\x1b", "\\x1b")
    assert page.locator(".lead b").text_content() == "0.75"
    assert column(page, 0)[0] == str(mixed.best.number)
    assert column(page, 2).count("pending") == 20

    for name in "lr", "momentum":
        has = [trial for trial in mixed.trials if name in trial.config]
        ascending = [str(t.number) for t in sorted(has, key=lambda trial: trial.config[name])]
        for expected in ascending, ascending[::-1]:
            page.get_by_role("button", name=name).click()
            assert column(page, 0)[: len(has)] == expected

    page.set_viewport_size({"width": 380, "height": 800})
    assert page.evaluate("document.documentElement.scrollWidth") <= 380


def test_loaded_study_shows_stopped_trials_and_reasons(visit, halved, hostile):
    page = visit(halved)
    assert column(page, 2).count("stopped") == halved.counts["stopped"] > 0
    assert hostile[:-1] in page.locator("#failures").text_content()
    assert page.locator("#curves img").is_visible()


def test_study_without_trials_says_so(visit):
    page = visit(hp.Study(hp.Space(x=hp.Float(0, 1)), direction="minimize", budget=5).result)
    assert "No trial has a score yet." in page.locator("#progress").text_content()
