// Keeps a page current. Every page works without it.
"use strict";

const PAUSE_MS = 2000;
const byId = (id) => document.getElementById(id);

// After a decision the next card moves up, and must not catch the second half of a double click.
function ignoreDoubleClick() {
  if (!document.querySelector("main > .notice")) return;
  const buttons = document.querySelectorAll("article button");
  buttons.forEach((button) => (button.disabled = true));
  setTimeout(() => buttons.forEach((button) => (button.disabled = false)), 600);
}

// A region's `data-live` is "text" if it has nothing to click, "links" if it has no form, and
// otherwise a stamp of what its forms decide on. Returns whether the region is now current.
function update(region, fresh) {
  const kind = region.dataset.live;
  const isStamped = kind !== "text" && kind !== "links";
  if (isStamped ? kind === fresh.dataset.live : region.isEqualNode(fresh)) return true;
  const selection = getSelection();
  if (!selection.isCollapsed && selection.containsNode(region, true)) return kind === "text";
  if (kind !== "text" && region.matches(":hover, :focus-within, :has(form)")) return false;
  region.replaceWith(fresh);
  return true;
}

async function refresh() {
  const response = await fetch(location.href, { headers: { "Mantlet-Live": "1" } });
  if (response.status === 401) throw new Error("signed out");
  const page = new DOMParser().parseFromString(await response.text(), "text/html");
  let isCurrent = response.status < 500;
  for (const region of document.querySelectorAll("[data-live]")) {
    const fresh = page.getElementById(region.id);
    if (fresh && region.isConnected && !update(region, fresh)) isCurrent = false;
  }
  byId("stale").hidden = isCurrent;
}

async function keepCurrent() {
  const started = performance.now();
  if (!document.hidden) {
    byId("lost").hidden = await refresh().then(() => true, () => false);
  }
  setTimeout(keepCurrent, PAUSE_MS + 4 * (performance.now() - started));
}

ignoreDoubleClick();
if (document.querySelector("main [data-live]")) setTimeout(keepCurrent, PAUSE_MS / 2);
