// Show each file, converted if the browser cannot decode it, or else say why it is not shown.

function explain(figure, why) {
  figure.querySelector("img, audio, video").hidden = true;
  figure.querySelector(".unshown").textContent = `Not shown: ${why}`;
}

// Resolves to whether the player has something to show. A browser that cannot decode a video's
// picture plays its sound with no error, so the picture's width is checked too.
function decodes(player) {
  if (player.matches("img")) return player.decode().then(() => true, () => false);
  return new Promise((resolve) => {
    const settle = () => resolve(!player.error && player.videoWidth !== 0);
    if (player.error || player.readyState) settle();
    player.onloadedmetadata = player.onerror = settle;
  });
}

// `convertedAddress` gives the address of a converted copy, or throws the reason that there is none.
export async function show(figure, convertedAddress) {
  const player = figure.querySelector("img, audio, video");
  const status = figure.querySelector(".unshown");
  if (!(await decodes(player))) {
    player.hidden = true;
    status.textContent = "Converting it for this browser…";
    player.src = await convertedAddress();
    if (!(await decodes(player))) throw Object.assign(new Error("this browser cannot decode the file."), { undecodable: true });
    figure.querySelector("figcaption").prepend(Object.assign(document.createElement("i"), { textContent: "Converted copy" }));
  }
  player.hidden = false;
  status.textContent = "";
}

export async function refusal(reply) {
  return Object.assign(new Error(await reply.text()), { undecodable: reply.status === 422 });
}

// Resolves to whether the file is still there. One that cannot be decoded is, and can be labelled.
export function outcome(figure, showing) {
  return showing.then(() => true, (error) => {
    explain(figure, error.message);
    return Boolean(error.undecodable);
  });
}

export function showLocalFile(figure) {
  const address = `${figure.querySelector("[src]").getAttribute("src")}?converted`;
  return outcome(figure, show(figure, async () => {
    const reply = await fetch(address, { headers: { Range: "bytes=0-0" } });
    if (!reply.ok) throw await refusal(reply);
    return address;
  }));
}
