// Fetches pages, and brings the one on screen up to date.

import { morph } from "./morph.js";
import { localise } from "./time.js";

export class SignedOut extends Error {}

export async function request(url, options = {}) {
  const response = await fetch(url, { ...options, headers: { "X-Requested-With": "fetch" } });
  if (response.redirected && new URL(response.url).pathname.endsWith("/login")) {
    throw new SignedOut();
  }
  return response;
}

export async function parse(response) {
  const page = new DOMParser().parseFromString(await response.text(), "text/html");
  localise(page);
  return page;
}

let latest = 0;

export async function refresh() {
  const ticket = ++latest;
  const response = await request(location.href);
  // While the store or a proxy is in trouble, the last good page is worth more than an error.
  if (response.status >= 500) throw new Error(response.statusText);
  const page = await parse(response);
  if (ticket !== latest) return;
  document.title = page.title;
  morph(document.querySelector("main"), page.querySelector("main"));
  document.dispatchEvent(new Event("refreshed"));
}

export function toast(text, kind = "good") {
  const note = Object.assign(document.createElement("p"), { textContent: text });
  note.className = `toast ${kind}`;
  const toasts = document.querySelector("#toasts");
  toasts.append(note);
  // Whatever was shown last is on top, even of a dialog.
  toasts.togglePopover(false);
  toasts.togglePopover(true);
  setTimeout(() => note.remove(), kind === "good" ? 3500 : 9000);
}

export function report(error) {
  const text =
    error instanceof SignedOut
      ? "You have been signed out. Sign in from another tab and reload this page."
      : "The server does not answer. Try again in a moment.";
  toast(text, "bad");
}
