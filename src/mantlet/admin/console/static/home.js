// Leads from the one-time link's door to this browser's session, if it has one.
// No cookie can do that, since other loopback servers would get it. Storage is kept for each port.
"use strict";

async function leaveTheDoor(door) {
  const home = localStorage.getItem("home");
  if (!home) return;
  door.hidden = true;
  const answer = await fetch(home, { method: "HEAD", headers: { "Mantlet-Live": "1" } }).catch(() => null);
  if (answer && answer.status !== 401) return location.replace(home);
  localStorage.removeItem("home");
  door.hidden = false;
}

{
  const door = document.getElementById("link-door");
  const [home] = location.pathname.match(/^\/[0-9a-f]{32}\//) ?? [];
  // A link that waits for its button may lead to a page of its own.
  if (door && !door.querySelector("input").value) leaveTheDoor(door);
  else if (home && !door) localStorage.setItem("home", home);
}
