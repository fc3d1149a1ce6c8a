// What is wrong with how the page is drawn, as a list of sentences.
() => {
  const faults = [];
  const name = (element) => `<${element.localName}> ${element.textContent.trim().slice(0, 30)}`;
  const channels = (colour) => colour.match(/[\d.]+/g).map(Number);
  const luminance = (colour) =>
    [0.2126, 0.7152, 0.0722].reduce((sum, weight, n) => {
      const value = channels(colour)[n] / 255;
      return sum + weight * (value <= 0.04045 ? value / 12.92 : ((value + 0.055) / 1.055) ** 2.4);
    }, 0.05);
  const background = (element) => {
    const colour = getComputedStyle(element).backgroundColor;
    return channels(colour)[3] === 0 ? background(element.parentElement) : colour;
  };
  const shown = (selector) =>
    [...document.querySelectorAll(selector)].filter(
      (element) => element.checkVisibility() && !element.closest(".unseen, .skip"),
    );

  document.querySelectorAll("details").forEach((details) => (details.open = true));
  const root = document.documentElement;
  if (root.scrollWidth > root.clientWidth) faults.push("the page scrolls sideways");

  for (const element of shown("body *")) {
    if (![...element.childNodes].some((node) => node.nodeValue?.trim())) continue;
    const [one, other] = [getComputedStyle(element).color, background(element)].map(luminance);
    if (Math.max(one / other, other / one) < 4.5) faults.push(`${name(element)} is too faint`);
  }
  for (const field of shown("input")) {
    if (field.offsetWidth < 140) faults.push(`the field ${field.name} is too narrow`);
  }

  // In a row of the log, the ring is drawn around the whole row.
  document.querySelectorAll("footer .notice").forEach((banner) => (banner.hidden = false));
  for (const control of shown("main :is(a, button, input, select, summary)")) {
    control.focus();
    const drawn = control.closest(".log .time") ? "::after" : null;
    if (getComputedStyle(control, drawn).outlineStyle === "none") {
      faults.push(`${name(control)} has no focus ring`);
    }
  }
  scrollTo(0, root.scrollHeight);
  const lastButton = shown("main :is(button, .button)").at(-1);
  if (lastButton?.getBoundingClientRect().bottom > shown("footer")[0].getBoundingClientRect().top) {
    faults.push("a banner covers the last button");
  }
  return [...new Set(faults)];
}
