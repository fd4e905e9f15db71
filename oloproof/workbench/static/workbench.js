// Keyboard shortcuts, enlarged images, and the check that nobody labels what they cannot see.

import { showCollected } from "./collected.js";
import { showLocalFile } from "./media.js";

addEventListener("keydown", (event) => {
  const modified = event.ctrlKey || event.metaKey || event.altKey;
  const seeking = event.key.startsWith("Arrow") && event.target.closest("audio, video");
  const typing = event.target.closest("input:not([type=number]), select");
  // A key that is held down must not label cases that nobody has looked at.
  if (modified || seeking || typing || event.repeat) return;
  if (event.key === "Enter" && event.target.matches(".file img")) event.target.click();
  const key = event.key.length === 1 ? event.key.toLowerCase() : event.key;
  document.querySelector(`[data-key="${CSS.escape(key)}"]`)?.click();
});

// A player's own buttons swallow every key, so the focus goes back to the player after a click.
for (const name of ["play", "pause", "seeked", "volumechange"]) {
  addEventListener(name, ({ target }) => {
    if (target !== document.activeElement || !target.matches(":hover")) return;
    target.blur();
    target.focus({ preventScroll: true });
  }, true);
}

// A second key, pressed before the next case is shown, would relabel the one still on screen.
let submitted = false;
addEventListener("pageshow", () => (submitted = false));
addEventListener("submit", (event) => {
  if (submitted && event.target.method === "post") event.preventDefault();
  submitted = true;
});

addEventListener("click", ({ target }) => {
  if (!target.matches(".file img")) return;
  if (document.fullscreenElement) document.exitFullscreen();
  else target.requestFullscreen();
});

// A list that is still being worked out reloads itself, so the focus goes back to where it was.
const place = (link) => `${location.href} ${link.href}`;
addEventListener("pagehide", () => sessionStorage.setItem("focus", place(document.activeElement)));
[...document.querySelectorAll(".run")].find((link) => place(link) === sessionStorage.getItem("focus"))?.focus({ preventScroll: true });

const localFiles = [...document.querySelectorAll(".file:has([src])")].map(showLocalFile);
const seen = (await Promise.all([showCollected(), ...localFiles])).every(Boolean);
const answers = document.querySelector("#answers:not([data-refused])");
if (answers) {
  answers.disabled = !seen;
  document.getElementById("unseen").hidden = seen;
  answers.querySelector("input")?.focus({ preventScroll: true });
}
