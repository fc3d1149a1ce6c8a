"""How every page is drawn, in Chromium."""

from pathlib import Path

import pytest

from mantlet.controls.pins.review import PinReviewer, ServerOffer
from mantlet.controls.pins.rows import PinGroup
from mantlet.engine import caller_state
from mantlet.model import Caller
from tests.admin.console.test_browser import QUIET
from tests.admin.console.test_pages import decision, hold
from tests.support.programs import require

FAULTS = Path(__file__).with_name("layout.js").read_text()
LONG = "w" * 150
LEFT_EDGES = """([selector, characters]) => [...characters].map((character) => {
  const texts = document.createTreeWalker(document.querySelector(selector), NodeFilter.SHOW_TEXT);
  while (!texts.nextNode().data.includes(character));
  const range = new Range(), at = texts.currentNode.data.indexOf(character);
  range.setStart(texts.currentNode, at), range.setEnd(texts.currentNode, at + 1);
  return range.getBoundingClientRect().left;
})"""


@pytest.mark.slow
async def test_every_page_is_readable_in_light_and_dark_and_on_a_phone(visit, store, log, tmp_path):
    from playwright.async_api import async_playwright

    refused = {"outcome": "deny", "rule": "path.outside_root", "message": LONG}
    await log.append("decision", decision(LONG, **refused, arguments={"path": "/אב גד/הו 12"}))
    await log.append("decision", decision("send", id=(await hold(store)).id, outcome="hold"))
    await store.write(lambda tx: caller_state.change(tx, Caller(LONG, LONG), lambda _: None))
    for verb in ("Reads", "Sends"):
        tools = {LONG: {"name": LONG, "description": f"{verb} a file."}}
        offer = ServerOffer(PinGroup("scope", "s", "tool"), tools, True)
        await PinReviewer(store, log, ["s"]).withheld(offer)
    visitor = await visit()
    home, paths = visitor.origin + visitor.home, ("", "approvals", "tools", "callers", "audit")
    name, _, value = visitor.cookie.partition("=")

    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(
            executable_path=require("chromium"),
            args=QUIET,
            env={"HOME": str(tmp_path), "PATH": "/usr/bin:/bin"},
        )
        page = await browser.new_page()
        await page.context.add_cookies([{"name": name, "value": value, "url": home}])
        for path in (*paths, "entry?at=2.local", "entry?at=1.local"):
            await page.goto(home + path)
            await page.keyboard.press("Tab")
            for scheme, width in (("light", 360), ("dark", 1200)):
                await page.emulate_media(color_scheme=scheme)
                await page.set_viewport_size({"width": width, "height": 640})
                assert await page.evaluate(FAULTS) == [], (path, width)

        # Each phrase reads from the right, and the phrases and the number keep their places.
        edges = await page.evaluate(LEFT_EDGES, [".evidence", "דגבאוה12"])
        assert edges == sorted(set(edges))
        await browser.close()
