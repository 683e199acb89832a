// Refreshes the page when the server says that something it shows may have changed.

import { SignedOut, refresh } from "./page.js";

const RETRY_MS = 3000;
const LABELS = { live: "Live", offline: "Reconnecting…", out: "Signed out" };

const lamp = document.querySelector("#lamp");
const main = document.querySelector("main");
let source, listeningTo, retry;
let busy = false;
let behind = false;

function signal(state) {
  lamp.dataset.state = state;
  lamp.textContent = LABELS[state];
}

// One refresh at a time, however many changes come in meanwhile.
async function catchUp() {
  behind = true;
  if (busy) return;
  busy = true;
  try {
    while (behind && !document.hidden) {
      behind = false;
      await refresh();
    }
    signal("live");
  } catch (error) {
    hangUp();
    signal(error instanceof SignedOut ? "out" : "offline");
    retry = setTimeout(catchUp, error instanceof SignedOut ? 5 * RETRY_MS : RETRY_MS);
  } finally {
    busy = false;
  }
}

function hangUp() {
  clearTimeout(retry);
  source?.close();
  source = listeningTo = undefined;
}

// A browser allows six connections to a host, so hidden tabs must not hold one.
function listen() {
  const url = document.hidden ? undefined : main.dataset.events;
  if (url === listeningTo) return;
  hangUp();
  if (!url) return;
  listeningTo = url;
  source = new EventSource(`${url}&seen=${main.dataset.revision}`);
  source.onopen = () => signal("live");
  source.onmessage = catchUp;
  source.onerror = () => {
    hangUp();
    retry = setTimeout(catchUp, RETRY_MS);
    signal("offline");
  };
}

document.addEventListener("visibilitychange", listen);
document.addEventListener("refreshed", listen);
addEventListener("pagehide", hangUp);
addEventListener("pageshow", listen);
