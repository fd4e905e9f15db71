// Keyboard shortcuts, enlarged images, and a reason in place of any file that will not load.

addEventListener("keydown", (event) => {
  const modified = event.ctrlKey || event.metaKey || event.altKey;
  const seeking = event.key.startsWith("Arrow") && event.target.closest("audio, video");
  // A key that is held down must not label cases that nobody has looked at.
  if (modified || seeking || event.repeat || event.target.closest("input, select")) return;
  const key = event.key.length === 1 ? event.key.toLowerCase() : event.key;
  document.querySelector(`[data-key="${CSS.escape(key)}"]`)?.click();
});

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

function explain(figure, why) {
  figure.querySelector("img, audio, video").hidden = true;
  figure.querySelector(".unshown").textContent = `Not shown: ${why}`;
}

async function explainFailure(player) {
  let why = "this browser cannot decode the file.";
  if (player.src.startsWith("http")) {
    const reply = await fetch(player.src, { headers: { Range: "bytes=0-0" } });
    if (reply.status === 409) why = await reply.text();
  }
  explain(player.closest("figure"), why);
}

for (const player of document.querySelectorAll(".file :is(img, audio, video)")) {
  player.addEventListener("error", () => explainFailure(player));
  if (player.error || (player.src && player.complete && !player.naturalWidth)) explainFailure(player);
}
