"""The page as a whole, in a real browser: its first screen, its looks, and who can reach it."""

import asyncio
import socket
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlsplit

import numpy as np
import pytest
from playwright.sync_api import expect

from tests.fixtures.browsing import FIRST_VIEWS, Visit

pytestmark = pytest.mark.slow

# WCAG's ratio for each piece of text, against the first colour behind it.
LOW_CONTRAST = """() => {
  const numbers = (colour) => colour.match(/[\\d.]+/g).map(Number);
  const linear = (v) => (v <= 10 ? v / 255 / 12.92 : ((v / 255 + 0.055) / 1.055) ** 2.4);
  const light = ([r, g, b]) => 0.2126 * linear(r) + 0.7152 * linear(g) + 0.0722 * linear(b) + 0.05;
  const ground = (e) => {
    const colour = numbers(getComputedStyle(e).backgroundColor);
    return colour[3] < 1 ? ground(e.parentElement) : colour;
  };
  const hasText = (e) => e.value || [...e.childNodes].some((n) => n.nodeType == 3 && n.data.trim());
  const all = [...document.querySelectorAll(".app *:not([type=range], [type=radio], progress)")];
  const texts = all.filter((e) => e.checkVisibility({ visibilityProperty: true }) && hasText(e));
  const ratio = (e) => light(numbers(getComputedStyle(e).color)) / light(ground(e));
  const low = texts.filter((e) => Math.max(ratio(e), 1 / ratio(e)) < 4.5);
  return [texts.length, low.map((e) => e.outerHTML.slice(0, 200))];
}"""


def test_it_opens_with_a_result_and_asks_no_other_host(page, address):
    asked = []
    page.on("request", lambda request: asked.append(request.url))
    visit = Visit(page, address)
    assert visit.pixels("guide", "Plain").shape == (64, 64, 3)
    assert not np.array_equal(visit.pixels("guide", "Plain"), visit.pixels("guide", "Guided"))
    expect(page.locator(".legend li")).to_have_count(3)
    for tab in FIRST_VIEWS:
        visit.tab(tab)
    assert {urlsplit(url).hostname for url in asked} <= {"127.0.0.1", None}


@pytest.mark.parametrize("theme", ["light", "dark"])
def test_every_tab_fits_a_phone_and_can_be_read(page, address, theme):
    page.set_viewport_size({"width": 390, "height": 740})
    page.emulate_media(color_scheme=theme)
    visit = Visit(page, address)
    assert page.evaluate("document.body.classList.contains('dark')") == (theme == "dark")
    for part in ("header p", ".about", "img[alt=Guided]", "#guide .saves"):
        expect(page.locator(part).first).to_be_in_viewport(ratio=1)
    for tab in (*FIRST_VIEWS, "Work"):
        visit.tab(tab)
        assert page.evaluate("document.documentElement.scrollWidth") == 390
        page.wait_for_function("!document.getAnimations().some((a) => a.playState == 'running')")
        count, low = page.evaluate(LOW_CONTRAST)
        assert count > 8
        assert low == []


@pytest.mark.parametrize("is_ours", [True, False])
def test_no_queue_polls_beside_the_models(is_ours):
    import gradio as gr

    from bentwood.studio.widgets import UnqueuedBlocks

    async def tasks_begun():
        blocks = (UnqueuedBlocks if is_ours else gr.Blocks)(analytics_enabled=False)
        assert "run_startup_events" in vars(gr.Blocks)
        blocks.run_startup_events()
        return len(asyncio.all_tasks()) - 1

    with ThreadPoolExecutor(1) as thread:  # Playwright's event loop runs in this one
        assert (thread.submit(asyncio.run, tasks_begun()).result() == 0) == is_ours


def test_it_serves_only_its_own_output_and_only_here(visit, page, address, home):
    source = visit.source("guide", "Guided")
    assert page.request.get(source).ok
    for file in (home / "private.txt", next(home.glob("out/studio/work/*/*.png"))):
        assert page.request.get(f"{address}gradio_api/file={file}").status == 403
    files = source[: source.index("/work/")]
    assert page.request.get(f"{files}/..%2F..%2Fprivate.txt").status == 404
    for path in ("", "studio/news"):
        assert page.request.get(address + path, headers={"Host": "studio.example"}).status == 400
    with socket.socket() as other:  # only a listener on every address would be in its way
        other.bind(("127.0.0.2", urlsplit(address).port))
